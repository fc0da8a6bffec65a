"""Matching each client run to the step streams of the server that served it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from inferaudit.findings import Findings
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import Stream
from inferaudit.regime.scan import ScannedStream, StreamPlan, Window, scan_streams
from inferaudit.regime.window import Telemetry, window_task
from inferaudit.runtime.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_records import Header


@dataclass(frozen=True)
class ClientRun:
    """What the benchmark client saw."""

    path: str
    line: int
    mns: int | None
    mbbt: int | None
    duration_s: float
    input_tokens: int
    """The total, over the requests that succeeded."""
    output_tokens: int | None
    requests: int
    """Completed."""
    start_ns: list[int]
    """The first 256 requests' starts on the client's monotonic clock, in order. Empty for a summary."""
    prompt_tokens: list[int]
    """Those requests' prompt lengths."""
    order: tuple[int, str]
    """Sorts the runs of one config as they were run, as far as that is known."""


@dataclass
class Recorded:
    """What the server recorded of one run."""

    headers: list[Header]
    """One for each of the server's ranks. Empty when no one server matched."""
    streams: list[str]
    telemetry: Telemetry | None
    invariants: dict[str, bool]
    matched_by: Literal["clock", "tokens"] | None


@dataclass
class Matched:
    runs: list[Recorded]
    streams: list[Stream]
    sound: bool
    """Whether every stream that a run rests on is free of errors."""


@dataclass(frozen=True)
class Rank:
    header: Header
    stream: ScannedStream


def match_streams(
    runner: Runner,
    clients: Sequence[ClientRun],
    headers: Sequence[tuple[File, Header]],
    gates: Gates,
    findings: Findings,
) -> Matched:
    windows = [Window(min(client.start_ns, default=-(2**62)), client.duration_s) for client in clients]
    runs = list(zip(clients, windows, strict=True))
    plans = [
        StreamPlan(file, header.limits, tuple(dict.fromkeys(w for client, w in runs if _fits(header, client))))
        for file, header in headers
    ]
    ranks = [Rank(header, s) for (_, header), s in zip(headers, scan_streams(runner, plans), strict=True)]
    served = [(client, window, _server_of(client, window, ranks, findings)) for client, window in runs]
    tasks = [window_task(c.path, [r.stream for r in server], w, gates, True) for c, w, server in served]
    telemetry = runner.map("Summarising runs", tasks)
    recorded = [_check_run(*run, found, findings) for run, found in zip(served, telemetry, strict=True)]
    used = {path for run in recorded for path in run.streams}
    sound = True
    for tally in (rank.stream.scan.tally for rank in ranks):
        if tally.path not in used:
            findings.warn("stream_unused", "no run was matched to this stream", tally.path)
            findings.merge(tally.findings.as_warnings())
            continue
        findings.merge(tally.findings)
        sound &= not tally.findings.error_codes()
        if tally.cut_line:  # whether a window lost anything by it is checked for each run
            message = "the last line is cut, as happens when the sweep kills its server"
            findings.warn("cut_last_line", message, tally.path, tally.cut_line)
    return Matched(recorded, [r.stream.report(None, r.stream.order_invariants()) for r in ranks], sound)


def _fits(header: Header, client: ClientRun) -> bool:
    return client.mns in (None, header.mns) and client.mbbt in (None, header.mbbt)


def _server_of(client: ClientRun, window: Window, ranks: Sequence[Rank], findings: Findings) -> list[Rank]:
    fitting = [rank for rank in ranks if _fits(rank.header, client)]
    active = [rank for rank in fitting if rank.stream.parts.get(window)]
    if not active:
        if not fitting:
            why = "no stream's header has this run's limits: copy its server's stream into the run root"
        else:
            why = "no stream with this run's limits has steps in its window: copy the missing stream into the run "
            why += "root, and run the client on the server's host, since they must share a clock"
        findings.error("no_stream", why, client.path, client.line)
        return []
    # Streams without a server id are taken for one server while their ranks differ and their limits agree.
    servers = {(rank.header.server_id, rank.header.mns, rank.header.mbbt, rank.header.limits) for rank in active}
    if len(servers) > 1 or len({rank.header.dp_rank for rank in active}) < len(active):
        names = ", ".join(os.path.basename(rank.stream.plan.file.path) for rank in active)
        why = f"more than one server has steps in this run's window ({names}): move the others out of the run root"
        findings.error("two_servers", why, client.path, client.line)
        return []
    return active


def _check_run(
    client: ClientRun, window: Window, ranks: list[Rank], telemetry: Telemetry | None, findings: Findings
) -> Recorded:
    invariants = {"stream_matched": telemetry is not None}
    if telemetry:
        findings.merge(telemetry.findings)
        invariants["mechanism_summary"] = all(telemetry.mechanism.sanity.invariants.values())
        invariants["stream_outlasts_window"] = True
        for scan in (rank.stream.scan for rank in ranks):
            if scan.last and scan.last.submit_ns <= window.stop_ns() and not scan.last.idle:
                invariants["stream_outlasts_window"] = False
                message = f"the stream ends on a busy step within the window of {client.path}, so its tail was lost"
                line = scan.tally.cut_line or scan.last.line
                findings.error("stream_outlasts_window", message, scan.tally.path, line)
        seen = telemetry.mechanism.prefill.tokens + telemetry.mechanism.prefix.hits
        invariants["prompt_tokens_covered"] = seen >= client.input_tokens
        if seen < client.input_tokens:
            message = f"the client sent {client.input_tokens:,} prompt tokens, but the steps account for {seen:,}: "
            message += "steps or a data-parallel rank's stream are missing"
            findings.error("prompt_tokens_covered", message, client.path, client.line)
    paths = [rank.stream.plan.file.path for rank in ranks]
    return Recorded([rank.header for rank in ranks], paths, telemetry, invariants, "clock" if telemetry else None)
