"""Reads a store's requests: for an SLO, for the latency statistics that a summary lacks, and for replay."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from inferaudit.results import latencies, slo_counts
from inferaudit.results.slo import Slo
from inferaudit.runs.loading.build import SUCCESS_COLUMNS, successes_of
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run
from inferaudit.runs.slo import set_goodput
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.store.read import Listed, Snapshot

RunKey = tuple[str, str]
"""The ids of a commit and of a run."""
_KEY = ["commit_id", "run_id"]


class _Wanted(NamedTuple):
    key: RunKey
    statistics: list[str]
    completed: int | None


def add_from_requests(runner: Runner, store: Snapshot, runs: Sequence[Run], options: Options) -> None:
    by_key = {(run.commit_id, run.run_id): run for run in runs}
    if tasks := _whole_run_tasks(store, runs, options):
        for part in runner.map("Summarising requests", tasks):
            for key, (statistics, successes) in part.items():
                by_key[key].figures |= statistics
                by_key[key].requests = successes
    if runs and options.slo and options.slo.limits():
        totals = _count_requests(runner, store, runs, options.slo)
        for key, run in by_key.items():
            set_goodput(run, totals[key])


def _count_requests(runner: Runner, store: Snapshot, runs: Sequence[Run], slo: Slo) -> dict[RunKey, Counter[str]]:
    """Return each run's `slo_counts.counts`."""
    artifacts = {run.artifact_id for run in runs}
    files = [listed for listed in store.files("requests") if not artifacts.isdisjoint(listed.artifacts)]
    sizes = store.sizes([listed.uri for listed in files])
    tasks = [Task(listed.uri, _count, (listed, slo.limits()), sizes[listed.uri]) for listed in files]
    totals: defaultdict[RunKey, Counter[str]] = defaultdict(Counter)
    for of_file in runner.map("Judging requests", tasks):
        for key, counts in of_file.items():
            totals[key].update(counts)
    return totals


def _count(listed: Listed, limits: dict[str, float]) -> dict[RunKey, dict[str, int]]:
    slo = Slo.model_validate(limits)
    rows = listed.read([*_KEY, "phase", "success", "output_tokens", *(slo_counts.COLUMNS[name] for name in limits)])
    counts = slo_counts.measured_in_ms(rows, slo).group_by(_KEY).agg(slo_counts.counts(slo)).collect()
    return {(row.pop("commit_id"), row.pop("run_id")): row for row in counts.iter_rows(named=True)}


_OfRuns = dict[RunKey, tuple[dict[str, float], pl.DataFrame | None]]


def _whole_run_tasks(store: Snapshot, runs: Sequence[Run], options: Options) -> list[Task[_OfRuns]]:
    """Make tasks that each read all the files of their runs, since percentiles cannot be merged."""
    files: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    listed, keep = {file.uri: file for file in store.files("requests")}, options.keep == "successes"
    rows = store.current.filter(table_name="requests").select("commit_id", "artifact_id", "file").unique().sort("file")
    for commit, artifact, file in rows.iter_rows():
        files[commit, artifact].append(f"{store.root}/{file}")
    by_files: defaultdict[tuple[str, ...], list[tuple[Run, list[str]]]] = defaultdict(list)
    for run in runs:
        uris = files.get((run.commit_id, run.artifact_id))
        if uris and ((names := latencies.lacking(run.figures, options.slo)) or keep):
            by_files[tuple(uris)].append((run, names))
    tasks, sizes = [], store.sizes(sorted({uri for uris in by_files for uri in uris}))
    for its_uris, members in by_files.items():
        artifacts = tuple(sorted({run.artifact_id for run, _ in members}))
        parts = [replace(listed[uri], artifacts=artifacts) for uri in its_uris]
        wanted = [_Wanted((run.commit_id, run.run_id), names, run.summary.completed) for run, names in members]
        tasks.append(Task(its_uris[0], _summarise, (parts, wanted, keep), sum(sizes[uri] for uri in its_uris)))
    return tasks


def _summarise(parts: list[Listed], wanted: list[_Wanted], keep: bool) -> _OfRuns:
    pieces: defaultdict[tuple[object, ...], list[pl.DataFrame]] = defaultdict(list)
    for part in parts:
        rows = part.read([*_KEY, *(SUCCESS_COLUMNS if keep else latencies.REQUEST_COLUMNS)])
        for key, piece in rows.partition_by(_KEY, include_key=False, as_dict=True).items():
            pieces[key].append(piece)
    summaries: _OfRuns = {}
    for key, names, completed in (run for run in wanted if run.key in pieces):
        rows = pl.concat(pieces[key])
        summaries[key] = (
            latencies.from_requests(rows, names, completed),
            successes_of(rows, completed) if keep else None,
        )
    return summaries
