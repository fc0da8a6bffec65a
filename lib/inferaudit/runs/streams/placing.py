"""Matching each client run to the step streams of the server that served it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inferaudit.findings import Findings
from inferaudit.runs.streams.candidates import Candidates, Traffic, find_intervals
from inferaudit.runs.streams.clocks import Placement, RunToPlace, free_candidates, intervals_without_results, place_runs
from inferaudit.runs.streams.ranks import Rank, file_names, group_by_server, is_one_server
from inferaudit.runs.streams.step_scan import StreamPlan, Window, read_streams, scan_streams
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_parts import StreamPart, group_parts
from inferaudit.telemetry.step_records import StreamHeader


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
    requests: int
    """Completed."""
    start_ns: list[int]
    """The first 256 requests' starts on the client's monotonic clock, in order. Empty for a summary."""
    order: tuple[int, str]
    """Sorts the runs of one config as they were run, as far as that is known."""


@dataclass(frozen=True)
class RunSteps:
    """Where a run's steps are."""

    ranks: list[Rank]
    window: Window
    matched_by: Literal["clock", "tokens"]


@dataclass
class Placed:
    clients: Sequence[ClientRun]
    runs: list[RunSteps | None]
    """One for each client."""
    ranks: list[Rank]
    """One for every stream, used or not."""
    lost_results: Findings
    """Errors for runs in the streams that have no result."""


def find_steps(
    runner: Runner,
    clients: Sequence[ClientRun],
    headers: Sequence[tuple[File, StreamHeader]],
    findings: Findings,
    more_columns: tuple[str, ...] = (),
) -> Placed:
    """Find each run's steps. A stream is read twice only if the client's clock does not place a run in it."""
    plans = [_plan(parts, clients, more_columns) for parts in group_parts(headers)]
    ranks = [Rank(stream.plan.parts[0].header, stream) for stream in scan_streams(runner, plans)]
    servers = group_by_server(ranks)
    to_place = _search(runner, clients, servers)
    placed = place_runs(to_place, [server[0].header.wall_ns for server in servers])

    by_clock = {
        i for i, at in placed.items() if (at.server, at.start) in {(c.server, c.start) for c in to_place[i].on_clock}
    }
    other_clock = {rank.path for i, at in placed.items() if i not in by_clock for rank in servers[at.server]}

    served: list[RunSteps | None] = []
    for index, client in enumerate(clients):
        if (interval := placed.get(index)) is None:
            rivals = {c.server for c in free_candidates(to_place, [index], placed)[index]}
            fitting = (
                [] if to_place[index].on_clock else [rank for server in sorted(rivals) for rank in servers[server]]
            )
            served.append(_unplaced(client, ranks, fitting, other_clock, findings))
        elif index in by_clock:
            served.append(RunSteps(servers[interval.server], _clock_window(client), "clock"))
        else:
            served.append(RunSteps(servers[interval.server], interval.window(client.duration_s), "tokens"))
    _read_windows(runner, ranks, [run for run in served if run and run.matched_by == "tokens"])
    served = [run and replace(run, ranks=[r for r in run.ranks if r.stream.parts.get(run.window)]) for run in served]

    return Placed(clients, served, ranks, _lost_results(clients, servers, to_place, placed))


def _plan(parts: Sequence[StreamPart], clients: Sequence[ClientRun], more_columns: tuple[str, ...]) -> StreamPlan:
    """Plan to read a stream at the times of each run that fits its limits."""
    file, header = parts[0].file, parts[0].header
    windows = dict.fromkeys(_clock_window(client) for client in clients if client.start_ns and fits(header, client))
    return StreamPlan(
        file, header.limits, tuple(windows), with_periods=True, parts=tuple(parts), more_columns=more_columns
    )


def _lost_results(
    clients: Sequence[ClientRun], servers: Sequence[list[Rank]], to_place: Sequence[RunToPlace], placed: Placement
) -> Findings:
    """Report the steps that look like a repeat of a run, and that no result accounts for."""
    lost_results = Findings()
    # The steps of a run that could not be placed are no sign of a lost result.
    unplaced = [client for index, client in enumerate(clients) if index not in placed]
    for interval, index in intervals_without_results(to_place, placed):
        server = servers[interval.server]
        if not any(fits(server[0].header, client) for client in unplaced):
            after_s = interval.start - placed[index].start
            message = f"{file_names(server)} holds a run like {clients[index].path} that has no result, "
            message += f"{abs(after_s):,.0f} s {'later' if after_s > 0 else 'earlier'}: restore the result"
            lost_results.error("results_missing", message, server[0].path)
    return lost_results


def fits(header: StreamHeader, client: ClientRun) -> bool:
    return client.mns in (None, header.mns) and client.mbbt in (None, header.mbbt)


def _clock_window(client: ClientRun) -> Window:
    return Window(min(client.start_ns), client.duration_s)


def _search(runner: Runner, clients: Sequence[ClientRun], servers: Sequence[list[Rank]]) -> list[RunToPlace]:
    traffic = [Traffic(c.duration_s, c.input_tokens, c.requests, tuple(sorted(c.start_ns))) for c in clients]
    fitting = [[i for i, client in enumerate(clients) if fits(server[0].header, client)] for server in servers]
    tasks = []
    for number, (server, indexes) in enumerate(zip(servers, fitting, strict=True)):
        pieces = [piece for rank in server for piece in rank.stream.periods]
        arguments = number, [traffic[index] for index in indexes], server[0].header.kv_connector is None
        tasks.append(keyed_task(server[0].path, find_intervals, pieces, *arguments))
    by_client: list[list[Candidates]] = [[] for _ in clients]
    for indexes, results in zip(fitting, runner.map("Matching runs to streams", tasks), strict=True):
        for index, result in zip(indexes, results, strict=True):
            by_client[index].append(result)
    to_place = [
        RunToPlace(
            limits=(client.mns, client.mbbt),
            folder=os.path.dirname(client.path),
            order=client.order,
            start_s=min(client.start_ns) / 1e9 if client.start_ns else None,
            on_clock=[on_server.on_clock for on_server in results if on_server.on_clock],
            candidates=[interval for on_server in results for interval in on_server.candidates],
            similar=[interval for on_server in results for interval in on_server.similar],
        )
        for client, results in zip(clients, by_client, strict=True)
    ]
    # Where other runs confirm the clock, a run with damaged or mixed steps must not take a warm-up run's instead.
    confirmed = {interval.server for run in to_place for interval in run.on_clock}
    for index, (client, run) in enumerate(zip(clients, to_place, strict=True)):
        if run.start_s is not None:
            window, start, stop = _clock_window(client), run.start_s, run.start_s + client.duration_s
            active = {
                n for n in confirmed if index in fitting[n] and any(r.stream.parts.get(window) for r in servers[n])
            }
            if active and not any(
                c.server in active and c.start <= stop and start <= c.last_submit for c in run.candidates
            ):
                to_place[index] = replace(run, candidates=[])
    return to_place


def _unplaced(
    client: ClientRun, ranks: Sequence[Rank], rivals: Sequence[Rank], other_clock: set[str], findings: Findings
) -> RunSteps | None:
    """Report why a run has no interval of its own. `rivals` are the streams with an interval that could be it.

    Without any, the steps at the client's times are taken, as on a server with other traffic, and are checked later.
    That is not done in the streams at the paths `other_clock`, whose clock is known to differ.
    """
    fitting = [rank for rank in ranks if fits(rank.header, client)]
    active = [rank for rank in fitting if client.start_ns and rank.stream.parts.get(_clock_window(client))]
    active = [rank for rank in active if rank.path not in other_clock]
    no_match = f"no steps of {file_names(fitting)} have this run's {client.input_tokens:,} prompt tokens and duration"
    if not fitting:
        code, why = "no_stream", "no stream's header has this run's limits: put its server's stream with the results"
    elif rivals:
        code = "ambiguous_stream"
        why = f"token counts, order and start times do not tell which steps of {file_names(rivals)} are this run's: "
        why += (
            "keep one stream for each server and a result for every run in it, or run the client on the server's host"
        )
        why += "" if client.start_ns else " with --save-detailed"
    elif not client.start_ns:
        code = "not_detailed"
        why = f"{no_match}, and the result has no start times: "
        why += "put any missing stream with the results, or use --save-detailed"
    elif not active:
        code = "no_stream"
        why = f"{no_match}: put any missing stream with the results. "
        why += "If the server had other traffic, the client must share its clock"
    elif not is_one_server(active):
        code = "two_servers"
        why = f"more than one server has steps in this run's window ({file_names(active)}): "
        why += "move the others elsewhere"
    else:
        return RunSteps(active, _clock_window(client), "clock")
    findings.error(code, why, client.path, client.line)
    return None


def _read_windows(runner: Runner, ranks: Sequence[Rank], runs: Sequence[RunSteps]) -> None:
    """Add to the streams the steps of windows that were not known when they were first read."""
    streams, plans = [], []
    for rank in ranks:
        if windows := tuple(dict.fromkeys(run.window for run in runs if any(rank is other for other in run.ranks))):
            streams.append(rank.stream)
            plans.append(replace(rank.stream.plan, windows=windows, with_periods=False))
    if plans:
        digests = {file.tally.path: file.sha256 for stream in streams for file in stream.files}
        for stream, again in zip(streams, read_streams(runner, plans, digests), strict=True):
            stream.parts.update(again.parts)
