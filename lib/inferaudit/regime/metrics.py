"""Saved server metrics beside the results. They say why requests queued where no log does."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferaudit.findings import Findings
from inferaudit.runs.loading.logs import folders_of, name_key
from inferaudit.runs.run import Run
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.telemetry.metrics.read import MetricsFile, inputs_of, read_metrics
from inferaudit.telemetry.metrics.servers import server_in_metrics
from inferaudit.telemetry.servers import LoggedServer, without_verdict


@dataclass
class SampledServers:
    servers: list[tuple[LoggedServer, list[int]]] = field(default_factory=list)
    """Each with the indexes of the runs that it explains."""
    skipped: dict[str, str] = field(default_factory=dict)


def read_beside_runs(
    runner: Runner, files: Mapping[File, MetricsFile], runs: Sequence[Run], findings: Findings
) -> SampledServers:
    """Diagnose each saved server with the limits of its runs, since no metric holds them. Damage only warns."""
    sampled = SampledServers()
    if not files:
        return sampled
    runs_by_folder = defaultdict(list)
    for index, run in enumerate(runs):
        for folder in folders_of(run):
            runs_by_folder[folder].append(index)
    # Where a folder has several configs, each file is matched by its name, so files are not joined.
    mixed = {folder for folder, indexes in runs_by_folder.items() if len(_limits(runs, indexes)) > 1}
    inputs = inputs_of(
        {
            file: replace(kind, group=(name_key(file.name),)) if os.path.dirname(file.path) in mixed else kind
            for file, kind in files.items()
        }
    )
    served = [_served(joined_files[0][0], runs_by_folder, mixed, runs) for joined_files in inputs]
    limits = [next(iter(_limits(runs, indexes)), (None, None)) for indexes in served]
    results = read_metrics(runner, list(zip(inputs, limits, strict=True)), server_in_metrics)
    for reads, indexes in zip(results, served, strict=True):
        unexplained = [index for index in indexes if not ((log := runs[index].server) and log.queueing)]
        for read in reads:
            server, server_findings = read.result
            read.findings.merge(server_findings)
            findings.merge(read.findings.as_warnings())
            if server:
                sampled.servers.append(
                    (without_verdict(server) if read.findings.error_codes() else server, unexplained)
                )
            else:
                sampled.skipped |= dict.fromkeys(read.paths, "server metrics with no sample of a server under load")
    return sampled


def _limits(runs: Sequence[Run], indexes: list[int]) -> set[tuple[int | None, int | None]]:
    return {(runs[index].mns, runs[index].mbbt) for index in indexes}


def _served(file: File, runs_by_folder: Mapping[str, list[int]], mixed: set[str], runs: Sequence[Run]) -> list[int]:
    """Return the indexes of the runs that a metrics file covers, or none if their limits differ."""
    indexes = runs_by_folder.get(folder := os.path.dirname(file.path), [])
    if folder in mixed:
        paths = ((index, runs[index].path) for index in indexes)
        key = name_key(file.name)
        indexes = [
            index for index, path in paths if key and key in (name_key(path), name_key(f"{os.path.dirname(path)}."))
        ]
    return indexes if len(_limits(runs, indexes)) == 1 else []
