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
    """No metric holds the limits, so each input is judged with those of its runs. Damage gives only warnings."""
    found = SampledServers()
    if not files:
        return found
    near = defaultdict(list)
    for index, run in enumerate(runs):
        for folder in folders_of(run):
            near[folder].append(index)
    # Where a folder has several configs, each file is matched by its name, so files are not joined.
    mixed = {folder for folder, own in near.items() if len(_limits(runs, own)) > 1}
    inputs = inputs_of(
        {
            file: replace(kind, group=(name_key(file.name),)) if os.path.dirname(file.path) in mixed else kind
            for file, kind in files.items()
        }
    )
    served = [_served(own[0][0], near, mixed, runs) for own in inputs]
    limits = [next(iter(_limits(runs, own)), (None, None)) for own in served]
    results = read_metrics(runner, list(zip(inputs, limits, strict=True)), server_in_metrics)
    for reads, own in zip(results, served, strict=True):
        unexplained = [index for index in own if not ((log := runs[index].server) and log.queueing)]
        for read in reads:
            server, more = read.result
            read.findings.merge(more)
            findings.merge(read.findings.as_warnings())
            if server:
                found.servers.append((without_verdict(server) if read.findings.error_codes() else server, unexplained))
            else:
                found.skipped |= dict.fromkeys(read.paths, "server metrics with no sample of a server under load")
    return found


def _limits(runs: Sequence[Run], indexes: list[int]) -> set[tuple[int | None, int | None]]:
    return {(runs[index].mns, runs[index].mbbt) for index in indexes}


def _served(file: File, near: Mapping[str, list[int]], mixed: set[str], runs: Sequence[Run]) -> list[int]:
    own = near.get(folder := os.path.dirname(file.path), [])
    if folder in mixed:
        paths = ((index, runs[index].path) for index in own)
        key = name_key(file.name)
        own = [index for index, path in paths if key and key in (name_key(path), name_key(f"{os.path.dirname(path)}."))]
    return own if len(_limits(runs, own)) == 1 else []
