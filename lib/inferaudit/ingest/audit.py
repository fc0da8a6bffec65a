"""An ingest from end to end: load the runs, compare them with the store's, and commit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from inferaudit.errors import InputError, RunFailed
from inferaudit.findings import Findings
from inferaudit.ingest import gaps
from inferaudit.ingest.account import Account
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.judge import judge
from inferaudit.ingest.report import IngestReport
from inferaudit.ingest.rows import Accepted
from inferaudit.ingest.scan import read_new
from inferaudit.ingest.target import Target
from inferaudit.models import settings
from inferaudit.results.formats.known import DOCUMENT_FORMATS
from inferaudit.results.sources import Limits
from inferaudit.runs.loading.copies import REPEATS_SAVED
from inferaudit.runs.loading.files import gather
from inferaudit.runs.loading.inputs import find_inputs
from inferaudit.runs.options import Options
from inferaudit.runs.stored import PARSER_VERSION
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, destinations
from inferaudit.runtime.storage.inputs import PathName, Paths
from inferaudit.store import repair, write
from inferaudit.store.read import Snapshot, snapshot
from inferaudit.store.tables import COMMIT
from inferaudit.traces.read import FORMATS as TRACE_FORMATS

FORMATS = (*TRACE_FORMATS, "aiperf", *DOCUMENT_FORMATS)
_TRY_COLUMNS = "For a format of your own, name one file to see which --column flags would read it."


@entry_point
def ingest_files(
    paths: Paths,
    store: PathName | None = None,
    *,
    kv_tokens: int | None = None,
    run_id: str | None = None,
    inputs: PathName | None = None,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    label: Mapping[str, str] | None = None,
    label_from: str | Sequence[str] | None = None,
    labels_file: PathName | None = None,
    allow_keys: Sequence[str] | str | None = None,
    limits: Mapping[str, int | None] | None = None,
    execution: Execution | None = None,
) -> IngestReport:
    """Check and describe traces and benchmark results. With a store, add them to it in one commit.

    `kv_tokens` asks for the traces' hit rate in a prefix cache of that size. `limits` overrides fields of `Limits`.
    `columns`, `label`, `label_from` and `labels_file` are `--column`, `--label`, `--label-from` and `--labels`.
    `allow_keys` are keys of the results to store as they are, and not as digests.
    A damaged file is rejected while the others go in. Raises InputError or RunFailed, and then adds nothing.
    """
    wanted = _known_format(format)
    _check_flags(run_id, kv_tokens)
    if store is not None:
        destinations.claim_folder("--store", store, owned=("commits", "data"))
    dataset, within = _aiperf_inputs(inputs), settings(Limits, **(limits or {}))
    options = Options(
        keep="everything", limits=within, format=wanted, aiperf_inputs=dataset, name=run_id, folders_are_names=False
    )
    options = options.reading(columns, label, label_from, labels_file, allow_keys)
    account, committed = _ingest(paths, store, options, kv_tokens, execution)
    return IngestReport(
        store=None if store is None else os.fspath(store),
        commit_id=committed,
        files=[account.files[path] for path in sorted(account.files)],
        runs=sorted(account.added, key=lambda run: run.path),
        unchanged_traces=sorted(account.unchanged_traces, key=lambda run: run.path),
        kv_tokens=kv_tokens,
        columns=dict(columns or {}),
        findings=account.findings.listed(),
        finding_counts=account.findings.counts(),
    )


def _known_format(given: str | None) -> str | None:
    name = given and given.lower().replace("-", "_")
    if name is not None and name not in FORMATS:
        raise InputError(f"--format takes {', '.join(FORMATS)}, not {given!r}")
    return name


def _check_flags(run_id: str | None, kv_tokens: int | None) -> None:
    if run_id is not None and not (0 < len(run_id) <= 200 and run_id.isprintable()):
        raise InputError("--run-id takes 1 to 200 printable characters")
    if kv_tokens is not None and kv_tokens < 1:
        raise InputError(f"--kv-tokens takes a positive number of tokens, not {kv_tokens}")


def _aiperf_inputs(path: PathName | None) -> File | None:
    if path is None:
        return None
    if (file := storage.find(os.fspath(path))) is None:
        raise InputError(f"--inputs {path}: no such file")
    return file


def _ingest(
    paths: Paths, store: PathName | None, options: Options, kv_tokens: int | None, execution: Execution | None
) -> tuple[Account, str | None]:
    """Read the files and commit what is new. Return what became of each, and the commit's id if there is one."""
    account = Account()
    before, unreadable = _open(store, account.findings)
    target = Target(write.NoDraft() if store is None else write.begin(before.root), options, kv_tokens)
    accepted = Accepted(target.draft, options.name)
    store_folders = () if store is None else (f"{before.root}/data/", f"{before.root}/commits/")
    try:
        with start(execution) as runner:
            inputs = find_inputs(runner, paths, options, store_folders)
            if inputs.broken_links:
                raise InputError(f"{inputs.broken_links[0]}: {storage.broken_link(inputs.broken_links[0])}")
            existing = Existing(runner, before, options.name, options.has_reading_flags)
            readings = read_new(runner, inputs, existing, target)
            run_set = gather(runner, inputs, readings.of_results(), options)
        existing.withdraw_warm_ups(inputs.repeats, account.findings)
        judge(readings, existing, accepted, account)
        account.add_the_rest(inputs, run_set, {existing.paths[artifact] for artifact in existing.runs})
        _require_known_files(account)
        withdrawn = gaps.record(before, unreadable, existing, account, accepted)
        accepted.finish()
    except BaseException:
        with suppress(InputError, RunFailed):
            write.discard(target.draft)
        raise
    has_changes = store is not None and bool(accepted.listed or withdrawn)
    if has_changes:
        write.commit(target.draft, PARSER_VERSION, accepted.listed + withdrawn, accepted.contents)
    else:
        write.discard(target.draft)
    for commit_id in unreadable:
        repair.set_aside(before.root, commit_id)
    return account, target.draft.commit_id if has_changes else None


def _require_known_files(account: Account) -> None:
    if all(file.status == "skipped" and file.reason != REPEATS_SAVED for file in account.files.values()):
        known = f"a known format ({', '.join(FORMATS)})"
        raise InputError(f"None of the {len(account.files):,} files is a run in {known}. {_TRY_COLUMNS}")


def _open(store: PathName | None, findings: Findings) -> tuple[Snapshot, list[str]]:
    """Restore damaged commits. Return the store, and the ids of the commits that could not be restored."""
    if store is None:
        return Snapshot("", COMMIT.to_frame(), {}), []
    damaged: list[str] = []
    before = snapshot(store, damaged)
    for commit_id in damaged:
        restored = repair.restore_commit(before.root, commit_id)
        message = "was restored from its spare" if restored else "is set aside: ingest its inputs again"
        path = os.path.join(store, "commits", f"{commit_id}.parquet")
        findings.warn("damaged_store", f"this commit was damaged, and {message}", path)
    unreadable: list[str] = []
    return snapshot(store, unreadable) if damaged else before, unreadable
