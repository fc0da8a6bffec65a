"""The servers that logs describe: their settings, why their requests queued, and whether they failed to start."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from inferaudit.engines.limits import MBBT_ARGUMENTS, MNS_ARGUMENTS
from inferaudit.findings import Findings
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import scan
from inferaudit.runtime.storage import File
from inferaudit.split import grouped
from inferaudit.telemetry.causes import observe
from inferaudit.telemetry.logs.events import EVENT_LINES
from inferaudit.telemetry.logs.outcomes import StartOutcome, scan_outcomes
from inferaudit.telemetry.logs.read import EngineLog, judge_engines, read_logs
from inferaudit.telemetry.logs.settings import Settings
from inferaudit.telemetry.logs.startup import ServerStart
from inferaudit.telemetry.queueing import assess, check_limits, seconds_of
from inferaudit.telemetry.rollups import NO_PREFILL, SAMPLE, EngineSetup, Rollups

_STEADY_HITS = 0.3
"""The most by which the prefix hit shares of a log's quarters may differ."""


@dataclass(frozen=True)
class Queueing:
    """The figures of the rank that queued most, except for the peaks, which are over all ranks."""

    verdict: str
    """The same verdict as `diagnose` gives."""
    evidence: Literal["partial", "sampled"]
    observations: int
    queued_fraction: float | None
    peak_running: int | None
    peak_waiting: int | None
    peak_kv_usage: float | None


@dataclass(frozen=True)
class LoggedServer:
    """One start of one server. Its ranks are pooled, and so are workers that started with the same settings."""

    path: str
    line: int
    """Where it starts."""
    engine: Literal["vllm", "sglang"]
    model: str | None
    mns: int | None
    mbbt: int | None
    """The values of the flags, which the engine may then lower. None if the log does not state them."""
    settings: Settings
    """Other performance settings that the log states, under the engine's own names."""
    queueing: Queueing | None
    """None if there are no scheduler lines."""
    failed_to_start: str | None
    """A short reason in our words, never the log's. None if it started."""
    failure_line: int | None
    setup: EngineSetup = field(default_factory=EngineSetup)
    """Its arguments and version, the size of its KV cache, and the limits that applied."""
    prefix_hit_share: float | None = None
    """Of prompt tokens, over the whole log. None if it does not say, or if the share was not steady."""


@dataclass(frozen=True)
class LoggedRank:
    """The scheduler lines of one rank in one start. `start` is 0 if they come before any start-up line."""

    start: int
    first_line: int
    engine: Literal["vllm", "sglang"]
    queueing: Queueing
    findings: Findings
    prefix_hit_share: float | None = None


def read_server_logs(runner: Runner, files: Sequence[File]) -> tuple[list[LoggedServer], Findings]:
    """Read files of the kind `log`. One without server lines gives nothing.

    A damaged log gives error findings, and the verdict `unknown`.
    """
    findings, files = Findings(), [replace(file, growing=True) for file in files]
    logs = read_logs(runner, files)
    outcomes = scan(runner, "Reading start-ups", files, EVENT_LINES, scan_outcomes, contexts=logs.starts).summaries
    outcomes = defaultdict(StartOutcome, outcomes)
    ranks_of: dict[str, list[LoggedRank]] = defaultdict(list)
    for path, ranks in judge_engines(runner, logs, judge_rank):
        ranks_of[path] += ranks

    servers = []
    for file in files:
        ranks = ranks_of.pop(file.path, [])
        logged = _servers_of(file.path, logs.starts[file.path], ranks, outcomes)
        damage = Findings()
        # A damaged archive may hide its server lines.
        relevant = [logs.damage, logs.holes] if logged or file.codec else []
        for by_path in [*relevant, logs.unreadable_lines] if logged else relevant:
            if file.path in by_path:
                damage.merge(by_path[file.path])
        servers += [without_verdict(server) for server in logged] if damage.error_codes() else logged
        for more in (damage, *(rank.findings for rank in ranks)):
            findings.merge(more)
    return servers, findings


def judge_rank(log: EngineLog) -> list[LoggedRank]:
    ranks = []
    for start, setup, rollups in log.starts:
        assessment = assess(rollups, observe(rollups, seconds_of(rollups)), int(rollups.kind.min()), setup)
        queueing = Queueing(
            verdict=assessment.verdict,
            evidence="sampled" if assessment.kind == SAMPLE else "partial",
            observations=assessment.observations,
            queued_fraction=assessment.queued_fraction,
            peak_running=assessment.peak_running,
            peak_waiting=assessment.peak_waiting,
            peak_kv_usage=assessment.peak_kv_usage,
        )
        findings = check_limits(log.path, rollups, setup)
        ranks.append(
            LoggedRank(start, int(rollups.line[0]), setup.engine, queueing, findings, _steady_hit_share(rollups))
        )
    return ranks


def _steady_hit_share(rollups: Rollups) -> float | None:
    """Return the prefix hit share, or None if it varies. A log may span several runs, and no mean fits them all."""
    rows = np.flatnonzero((rollups.lookups > 0) & ~rollups.passed(NO_PREFILL))
    if not len(rows):
        return None
    quarters = [
        rollups.hits[quarter].sum() / rollups.lookups[quarter].sum()
        for quarter in np.array_split(rows, min(4, len(rows)))
    ]
    is_steady = max(quarters) - min(quarters) <= _STEADY_HITS
    return float(rollups.hits[rows].sum() / rollups.lookups[rows].sum()) if is_steady else None


def _pooled_hit_share(ranks: list[LoggedRank]) -> float | None:
    shares = [rank.prefix_hit_share for rank in ranks if rank.prefix_hit_share is not None]
    return sum(shares) / len(shares) if shares else None


def _servers_of(
    path: str, starts: list[ServerStart], ranks: list[LoggedRank], outcomes: dict[tuple[str, int], StartOutcome]
) -> list[LoggedServer]:
    if not starts and not ranks:
        setup = EngineSetup(engine="sglang" if outcomes[path, 0].names_sglang else "vllm")
        server = _server(path, 1, setup, outcomes[path, 0], scheduled=False)
        return [server] if server.failed_to_start else []

    ranks_of = grouped(ranks, lambda rank: (rank.start, rank.engine))
    # Workers are pooled when they agree in everything, and have started equally often.
    pools: dict[Hashable, tuple[LoggedServer, list[LoggedRank]]] = {}
    starts_so_far: Counter[str] = Counter()
    for start in starts:
        members = ranks_of.pop((start.line, start.setup.engine), [])
        server = _server(path, start.line, start.setup, outcomes[path, start.line], scheduled=bool(members))
        starts_so_far[start.worker] += 1
        config = (server.engine, server.model, server.mns, server.mbbt, frozenset(server.settings.items()))
        pools.setdefault((starts_so_far[start.worker], config, server.failed_to_start), (server, []))[1].extend(members)
    for key, members in ranks_of.items():  # their start-up lines are not in this file
        line = min(rank.first_line for rank in members)
        pools[key] = _server(path, line, EngineSetup(engine=members[0].engine), StartOutcome(), scheduled=True), members
    servers = (
        replace(server, queueing=pooled(members), prefix_hit_share=_pooled_hit_share(members))
        for server, members in pools.values()
    )
    return sorted(servers, key=lambda server: server.line)


def _server(path: str, line: int, setup: EngineSetup, outcome: StartOutcome, scheduled: bool) -> LoggedServer:
    settings = outcome.stated_settings()
    mns, mbbt = (_limit(settings.pop(names[setup.engine][0], None)) for names in (MNS_ARGUMENTS, MBBT_ARGUMENTS))
    failure = outcome.failure(scheduled)
    reason, failure_line = (failure.reason, failure.line) if failure else (None, None)
    return LoggedServer(path, line, setup.engine, setup.model, mns, mbbt, settings, None, reason, failure_line, setup)


def _limit(value: object) -> int | None:
    return value if type(value) is int and value > 0 else None


def pooled(ranks: list[LoggedRank]) -> Queueing | None:
    if not ranks:
        return None
    by_rank = [rank.queueing for rank in ranks]
    worst = max(by_rank, key=lambda queueing: -1 if queueing.queued_fraction is None else queueing.queued_fraction)
    for name in ("peak_running", "peak_waiting", "peak_kv_usage"):
        if peaks := [peak for queueing in by_rank if (peak := getattr(queueing, name)) is not None]:
            worst = replace(worst, **{name: max(peaks)})
    return replace(worst, verdict="unknown") if any(rank.findings.error_codes() for rank in ranks) else worst


def without_verdict(server: LoggedServer) -> LoggedServer:
    return replace(server, queueing=replace(server.queueing, verdict="unknown")) if server.queueing else server
