"""Acceptance from end to end."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from inferaudit.acceptance import judge
from inferaudit.acceptance.report import AcceptanceReport, Comparison, Dump, Gate
from inferaudit.acceptance.scan import chain_length, scan_dump
from inferaudit.acceptance.stretch import Arm, Settings, Spacing, Stretch, summarise
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import cut
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.tasks import Task, keyed_task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Paths, jsonl_files, names

EDGES = (0, 512, 2048, 8192, 16384, 32768, 65536)
MIN_TARGET_AGREEMENT = 0.5


@dataclass
class _Dump:
    file: File
    role: Any
    tally: Tally
    last_pos: int = -1
    parts: dict[int, list[tuple[Partition, int]]] = field(default_factory=lambda: defaultdict(list))
    """By stretch, with the lines before each."""
    spacing: list[Spacing] = field(default_factory=list)


Document = dict[str, _Dump]


@entry_point
def measure_acceptance(
    paths: Paths,
    *,
    baseline: Paths = (),
    gate: Paths = (),
    buckets: Sequence[int] | None = None,
    draft_cost: float | None = None,
    execution: Execution | None = None,
) -> AcceptanceReport:
    """Acceptance by context depth from teacher-forced dumps, against a baseline arm and a gate dump if given.

    `buckets` are the edges. Damaged dumps make `valid` false. Raises InputError or RunFailed when there can be no
    report.
    """
    edges = tuple(dict.fromkeys([0, *buckets])) if buckets else EDGES
    if list(edges) != sorted(edges) or edges[-1] >= 2**63 or len(edges) > 1000:
        raise InputError("--buckets takes up to 1,000 positions in rising order, such as 512,2048,8192")
    if draft_cost is not None and not 0 <= draft_cost < math.inf:
        raise InputError("--draft-cost is the cost of a draft step over that of a target step, such as 0.1")
    arms = {"dump": paths, "baseline": baseline, "gate": gate}
    files = {role: _dump_files(given) for role, given in arms.items() if role == "dump" or names(given)}
    findings = Findings()
    with start(execution) as runner:
        documents = _documents(
            {role: _by_document(without_copies(runner, own, findings)) for role, own in files.items()}
        )
        dumps = [dump for document in documents for dump in document.values()]
        k = chain_length([dump.file for dump in dumps if dump.role == "dump"])
        settings = Settings(k, edges, blocks=64 if len(documents) < 200 else 1)
        _scan(runner, documents, k)
        stretches = _summarise(runner, documents, settings)

    for _, stretch in stretches:
        findings.merge(stretch.findings)
    for dump in dumps:
        findings.merge(dump.tally.damage())
        if not dump.tally.read:
            findings.error("no_rows", "the dump has no rows", dump.file.path, 1)
        if not dump.tally.rejected:
            judge.check_stride(dump.file.path, dump.spacing, findings)
    valid = all(code.startswith("gate_") for code in findings.error_codes())
    figures = _figures(stretches, dumps, settings, draft_cost, findings) if valid else {}
    listed = [
        Dump(
            path=dump.file.path,
            role=dump.role,
            records_read=dump.tally.read,
            records_accepted=dump.tally.accepted,
            records_rejected=dump.tally.rejected,
        )
        for dump in dumps
    ]
    return AcceptanceReport(
        k=k,
        valid=valid,
        **figures,
        draft_cost=draft_cost,
        files=listed,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _dump_files(paths: Paths) -> list[File]:
    if not (files := jsonl_files(paths, "drafts")):
        raise InputError(f"{', '.join(names(paths)[:3]) or 'DUMP'}: no .jsonl dump")
    return files


def _by_document(files: list[File]) -> dict[str, File]:
    """A document is named by its path under the folder that the files share."""
    folders = [os.path.normpath(f"/{os.path.dirname(file.uri).lstrip('/')}") for file in files]
    shared, documents = len(os.path.commonpath(folders)), dict[str, File]()
    for folder, file in zip(folders, files, strict=True):
        if (other := documents.setdefault(f"{folder[shared:]}/{file.name}", file)) is not file:
            raise InputError(f"{file.path} and {other.path} differ, but name one document. Keep the right one.")
    return documents


def _documents(arms: dict[str, dict[str, File]]) -> list[Document]:
    own = arms.pop("dump")
    documents = {name: {"dump": _Dump(file, "dump", Tally(file.path))} for name, file in own.items()}
    for role, files in arms.items():
        if len(own) == len(files) == 1:
            files = dict(zip(own, files.values(), strict=True))
        if not (files.keys() <= own.keys() if role == "gate" else files.keys() & own.keys()):
            stray = next(file for name, file in files.items() if name not in own)
            raise InputError(f"--{role} {stray.path} pairs with no dump. With several files, documents pair by name.")
        for name, file in files.items():
            documents.setdefault(name, {})[role] = _Dump(file, role, Tally(file.path))
    return [documents[name] for name in sorted(documents)]


def _scan(runner: Runner, documents: list[Document], k: int) -> None:
    plans = [
        (dump, cut(dump.file, runner.shard_size), "gate" in document and role != "baseline")
        for document in documents
        for role, dump in document.items()
    ]
    tasks = [Task(s.label, scan_dump, (s, k, with_ids), s.size) for _, shards, with_ids in plans for s in shards]
    results = iter(runner.map_keyed("Reading dumps", tasks))
    for dump, shards, _ in plans:
        for held in islice(results, len(shards)):
            for stretch, part in held.inputs.items():
                dump.parts[stretch].append((part, dump.tally.lines))
            dump.tally.merge(held.summary.tally)
            dump.last_pos = max(dump.last_pos, held.summary.last_pos)


def _summarise(runner: Runner, documents: list[Document], settings: Settings) -> list[tuple[int, Stretch]]:
    """Each stretch, with its document's number."""
    owners, tasks = [], []
    for number, document in enumerate(documents):
        until = min(document["gate"].last_pos, document["dump"].last_pos) if "gate" in document else None
        for stretch in sorted({stretch for dump in document.values() for stretch in dump.parts}):
            present = [dump for dump in document.values() if stretch in dump.parts]
            arms = [Arm(d.role, d.file.path, tuple(lines for _, lines in d.parts[stretch])) for d in present]
            parts = [part for dump in present for part, _ in dump.parts[stretch]]
            tasks.append(keyed_task(present[0].file.path, summarise, parts, arms, settings, until))
            owners.append(number)
    stretches = list(zip(owners, runner.map("Summarising", tasks), strict=True))
    for number, summary in stretches:
        for role, spacing in summary.spacing.items():
            documents[number][role].spacing.append(spacing)
            documents[number][role].tally.rejected += summary.repeats[role]
    return stretches


def _figures(
    stretches: list[tuple[int, Stretch]],
    dumps: list[_Dump],
    settings: Settings,
    draft_cost: float | None,
    findings: Findings,
) -> dict[str, Any]:
    k, gate, comparison = settings.k, None, None
    clusters = judge.clusters_of([(number, stretch.blocks) for number, stretch in stretches], 2 * k, settings)
    overall, *buckets = (judge.bucket_of(own, k, draft_cost) for own in clusters)
    if any(dump.role == "gate" for dump in dumps):
        counts = {
            key: sum(s.gate[key] for _, s in stretches)
            for key in ("rows", "positions_diff", "targets_diff", "slots_diff")
        }
        passed, slots = not counts["positions_diff"] and not counts["targets_diff"], k * counts["rows"]
        gate = Gate(
            passed=passed, **counts, slots_all=slots, noise_floor=counts["slots_diff"] / slots if passed else None
        )
    if baselines := [dump for dump in dumps if dump.role == "baseline"]:
        path = baselines[0].file.path
        if not any(stretch.pairs for _, stretch in stretches):
            raise InputError(f"--baseline {path} shares no position with the dump. Replay both at one stride.")
        pairs = judge.clusters_of([(number, stretch.pairs) for number, stretch in stretches], 4, settings)
        whole, *by_depth = (judge.difference_of(own, k, gate.noise_floor if gate else None) for own in pairs)
        unpaired = overall.n - whole.n, sum(dump.tally.accepted for dump in baselines) - whole.n
        comparison = Comparison(
            overall=whole, buckets=by_depth, unpaired_rows=unpaired[0], unpaired_baseline_rows=unpaired[1]
        )
        if any(unpaired):
            findings.warn(
                "unpaired_rows", "{:,} rows, and {:,} of the baseline, have no partner".format(*unpaired), path
            )
        if whole.target_agreement < MIN_TARGET_AGREEMENT:
            message = (
                f"only {whole.target_agreement:.0%} of targets agree: the arms cannot share a corpus and tokenizer"
            )
            findings.warn("targets_disagree", message, path)
    return {"buckets": buckets, "overall": overall, "gate": gate, "comparison": comparison}
