"""The server that metrics describe, in the form that a log gives."""

from __future__ import annotations

from dataclasses import replace

from inferaudit.findings import Findings
from inferaudit.telemetry.metrics.engines import by_engine
from inferaudit.telemetry.metrics.samples import samples_of
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.servers import LoggedServer, judge_rank, pooled


def server_in_metrics(
    path: str, series: list[TimeSeries], mns: int | None, mbbt: int | None
) -> tuple[LoggedServer | None, Findings]:
    """Pool the engines as the ranks of one server. There is none if no sample shows a request."""
    ranks, findings = [], Findings()
    for engine in by_engine(series):
        if (samples := samples_of(path, engine, mns, mbbt)) and not samples.idle:
            (rank,) = judge_rank(samples.log)
            if not samples.allows(rank.queueing.verdict):
                rank = replace(rank, queueing=replace(rank.queueing, verdict="unknown"))
            findings.merge(rank.findings)
            ranks.append(rank)
    if not ranks:
        return None, findings
    return LoggedServer(path, 1, ranks[0].engine, None, mns, mbbt, {}, pooled(ranks), None, None), findings
