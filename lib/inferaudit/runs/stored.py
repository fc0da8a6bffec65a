"""A run as a row of a store, and the runs of a store."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from inferaudit.findings import Finding
from inferaudit.results import latencies
from inferaudit.results.checks import review
from inferaudit.results.parameters import model_name, named_value, screened
from inferaudit.results.parsed import Summary
from inferaudit.runs.loading.build import in_sglangs_words, rates_of, shows_speculation
from inferaudit.runs.loading.copies import is_printed_form, warn_of_copy
from inferaudit.runs.loading.files import rejected
from inferaudit.runs.loading.speculation import speculation_of
from inferaudit.runs.options import Options
from inferaudit.runs.report import Gap
from inferaudit.runs.run import Run, RunSet
from inferaudit.runs.settings import settle
from inferaudit.runs.stored_requests import add_from_requests
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import destinations
from inferaudit.store import earlier_releases
from inferaudit.store.read import Snapshot, snapshot
from inferaudit.store.tables import GAP_PREFIX
from inferaudit.telemetry.servers import LoggedServer

PARSER_VERSION = 6
"""Raise it when a reader's output changes: an ingest then reads again the files that an older one read."""
_PRIVACY_RULES = earlier_releases.PrivacyRules(model_name, screened, named_value)
_NESTED = ("parameters", "trace", "correlation")
_IN_CONTEXT = (
    "line",
    "origins",
    "repetition",
    "names_sglang",
    "described",
    "server_id",
    "guessed_columns",
    "stream_limits",
)
_GAP_CODES = ("rejected_file", "missing_run", "sweep_failure")


@cache
def _servers() -> TypeAdapter[LoggedServer]:
    return TypeAdapter(LoggedServer)


def row_of(run: Run) -> dict[str, Any]:
    """Return a run's row of the `runs` table."""
    summary = run.summary.model_dump(exclude={"trace": {"kv_tokens_hit_rate"}})
    return summary | {
        **{name: None if summary[name] is None else json.dumps(summary[name]) for name in _NESTED},
        **{name: getattr(run, name) for name in ("run_id", "artifact_id", "name", "path", "date")},
        "context": json.dumps({name: getattr(run, name) for name in _IN_CONTEXT}),
        "server": run.server and _servers().dump_json(run.server).decode(),
    }


def runs_of(store: Snapshot, rows: Iterable[Mapping[str, Any]]) -> list[Run]:
    """Build runs from rows that `row_of` made. They have neither figures nor findings yet."""
    commits = store.current.unique("commit_id").select("commit_id", "created_utc", "parser_version").rows()
    times = {commit: datetime.fromisoformat(created) for commit, created, _ in commits}
    parsers = {commit: parser for commit, _, parser in commits}
    runs = []
    for row in rows:
        fields = {name: row[name] for name in Summary.model_fields}
        fields |= {name: json.loads(row[name] or ("{}" if name == "parameters" else "null")) for name in _NESTED}
        fields = earlier_releases.as_stored_today(fields, parsers[row["commit_id"]], _PRIVACY_RULES)
        context = {"line": None, "names_sglang": in_sglangs_words(fields["parameters"])}
        runs.append(
            Run(
                **{name: row[name] for name in ("run_id", "artifact_id", "path", "name", "date", "commit_id")},
                **context | json.loads(row["context"] or "{}"),
                summary=Summary.model_validate(fields),
                content=store.content(row),
                ingested=times[row["commit_id"]],
                server=_server(row["server"]) if row["server"] else None,
            )
        )
    return runs


@lru_cache(maxsize=1024)
def _server(text: str) -> LoggedServer:
    return _servers().validate_json(text)


def load_store(runner: Runner, path: str, options: Options) -> RunSet:
    store, run_set = snapshot(path), RunSet(path)
    for copy, original in store.copies.items():
        run_set.copies.append((copy.path, original.path))
        if not is_printed_form(copy, original):
            warn_of_copy(copy.path, None, original.path, run_set.findings)
    rows = store.table("runs").sort("path", "commit_id", maintain_order=True)
    run_set.runs = runs_of(store, rows.filter(pl.col("trace").is_null()).iter_rows(named=True))
    run_set.traces = rows.height - len(run_set.runs)
    _add_findings(store, run_set)
    destinations.protect([*rows["path"], *(gap.path for gap in run_set.gaps)])
    _add_figures(store, run_set)
    add_from_requests(runner, store, run_set.runs, options)
    run_set.servers = list({id(run.server): run.server for run in run_set.runs if run.server}.values())
    settle(run_set.runs, run_set.findings)
    return run_set


def _add_findings(store: Snapshot, run_set: RunSet) -> None:
    """Give each run what `ingest` found in it, and the set its gaps."""
    runs = {(run.commit_id, run.run_id): run for run in run_set.runs}
    of_results = {(run.commit_id, run.artifact_id) for run in run_set.runs}
    commits = store.current.filter(table_name="findings").select("commit_id", "artifact_id", "name", "created_utc")
    rows = store.table("findings").join(commits.unique(), on=["commit_id", "artifact_id"], maintain_order="left")
    gaps: dict[tuple[str, str], Gap] = {}
    for row in rows.iter_rows(named=True):
        finding = Finding.model_validate({name: row[name] for name in Finding.model_fields})
        file = row["commit_id"], row["artifact_id"]
        if finding.code in _GAP_CODES:
            place = finding.model_dump(exclude={"severity"})
            gaps[file] = Gap(**place, name=row["name"], ingested=datetime.fromisoformat(row["created_utc"]))
            run_set.gaps.append(gaps[file])
        elif row["artifact_id"].startswith(GAP_PREFIX):
            if file in gaps:  # a gap's cause follows it
                gaps[file].cause = finding
                run_set.findings.add(finding)
        elif run := runs.get((row["commit_id"], row["run_id"])):
            run.findings.append(finding)
        elif file in of_results:
            run_set.findings.add(finding)


def _add_figures(store: Snapshot, run_set: RunSet) -> None:
    """Give each run its figures, and apply today's checks to the runs that were stored without them."""
    old = earlier_releases.partly_checked_commits(store.current)
    by_key = {(run.commit_id, run.run_id): run for run in run_set.runs}
    of_old_runs: defaultdict[Run, dict[str, float]] = defaultdict(dict)
    for run in run_set.runs:
        run.summary = review.with_exact_rates(run.summary)
        run.figures = rates_of(run.summary) | latencies.saved(run.summary, ())
    # Read a file at a time: this is the largest table after `requests`.
    for rows in store.parts("measurements", ("commit_id", "run_id", "name", "value_float")):
        for commit, run_id, names, values in (
            rows.drop_nulls().group_by("commit_id", "run_id").agg(pl.all()).iter_rows()
        ):
            if stored := by_key.get((commit, run_id)):
                measurements = dict(zip(names, values, strict=True))
                stored.figures |= latencies.saved(stored.summary, measurements.items())
                stored.is_speculative |= shows_speculation(measurements.items())
                stored.speculation = stored.speculation or speculation_of(measurements)
                if commit in old:
                    of_old_runs[stored] |= measurements
    _check_again([run for run in run_set.runs if run.commit_id in old], of_old_runs, run_set)


def _check_again(runs: Sequence[Run], measurements: Mapping[Run, Mapping[str, float]], run_set: RunSet) -> None:
    """Add the warnings that a run's summary gives, and turn a file that contradicts its requests into a gap."""
    damaged = set()
    for run in runs:
        for code, message in review.check_summary(run.summary, measurements[run]).items():
            if not run.has_finding(code):
                run.warn(code, message)
        # The measurements hold what the client stated, and the row what its requests gave.
        stated = {latencies.statistic_name(name) or "": value for name, value in measurements[run].items()}
        is_comparable = run.has_finding("summary_mismatch") and not run.has_finding("empty_completions")
        if is_comparable and (far := review.far_apart(stated, vars(run.summary), run.summary.completed or 0)):
            cause = Finding(code="summary_mismatch", severity="error", message=far, path=run.path)
            run_set.findings.add(cause)
            run_set.gaps.append(
                rejected(run.path, cause).model_copy(update={"name": run.name, "ingested": run.ingested})
            )
            damaged.add((run.commit_id, run.artifact_id))
    run_set.runs = [run for run in run_set.runs if (run.commit_id, run.artifact_id) not in damaged]
