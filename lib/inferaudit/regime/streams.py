"""Matching each client run to the step streams of the server that served it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inferaudit.findings import Findings
from inferaudit.regime.clocks import RunToPlace, free_candidates, place_runs, stretches_without_results
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import Stream
from inferaudit.regime.scan import StreamPlan, Window, read_streams, scan_streams
from inferaudit.regime.servers import Rank, file_names, group_by_server, is_one_server
from inferaudit.regime.stretches import Candidates, Traffic, find_stretches
from inferaudit.regime.window import Telemetry, summarise_windows
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_parts import group_parts
from inferaudit.telemetry.step_records import Header
from inferaudit.telemetry.step_stream import INDEX_GAP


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
class RunSteps:
    """Where a run's steps are."""

    ranks: list[Rank]
    window: Window
    matched_by: Literal["clock", "tokens"]


def match_streams(
    runner: Runner,
    clients: Sequence[ClientRun],
    headers: Sequence[tuple[File, Header]],
    gates: Gates,
    findings: Findings,
) -> Matched:
    """Find each run's steps. A stream is read twice only if the client's clock does not place a run in it."""
    plans = []
    for parts in group_parts(headers):
        file, header = parts[0].file, parts[0].header
        windows = (_clock_window(client) for client in clients if client.start_ns and _fits(header, client))
        plans.append(
            StreamPlan(file, header.limits, tuple(dict.fromkeys(windows)), with_periods=True, parts=tuple(parts))
        )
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
        if (stretch := placed.get(index)) is None:
            rivals = {c.server for c in free_candidates(to_place, [index], placed)[index]}
            fitting = (
                [] if to_place[index].on_clock else [rank for server in sorted(rivals) for rank in servers[server]]
            )
            served.append(_unplaced(client, ranks, fitting, other_clock, findings))
        elif index in by_clock:
            served.append(RunSteps(servers[stretch.server], _clock_window(client), "clock"))
        else:
            served.append(RunSteps(servers[stretch.server], stretch.window(client.duration_s), "tokens"))
    _read_windows(runner, ranks, [run for run in served if run and run.matched_by == "tokens"])
    served = [run and replace(run, ranks=[r for r in run.ranks if r.stream.parts.get(run.window)]) for run in served]

    matched = {index: ([rank.stream for rank in run.ranks], run.window) for index, run in enumerate(served) if run}
    summarised = dict(summarise_windows(runner, list(matched.values()), gates, True))
    telemetry = (summarised.get(number) for number in range(len(matched)))
    recorded = [
        _check_run(client, run, next(telemetry), findings)
        if run
        else Recorded([], [], None, {"stream_matched": False}, None)
        for client, run in zip(clients, served, strict=True)
    ]

    # The steps of a run that could not be placed are no sign of a lost result.
    unplaced = [client for index, client in enumerate(clients) if index not in placed]
    for stretch, index in stretches_without_results(to_place, placed):
        server = servers[stretch.server]
        if not any(_fits(server[0].header, client) for client in unplaced):
            after_s = stretch.start - placed[index].start
            message = f"{file_names(server)} holds a run like {clients[index].path} that has no result, "
            message += f"{abs(after_s):,.0f} s {'later' if after_s > 0 else 'earlier'}: restore the result"
            findings.error("results_missing", message, server[0].path)
    sound = _check_streams(ranks, clients, recorded, findings)
    return Matched(recorded, [row for r in ranks for row in r.stream.report(None, r.stream.order_invariants())], sound)


def _fits(header: Header, client: ClientRun) -> bool:
    return client.mns in (None, header.mns) and client.mbbt in (None, header.mbbt)


def _clock_window(client: ClientRun) -> Window:
    return Window(min(client.start_ns), client.duration_s)


def _search(runner: Runner, clients: Sequence[ClientRun], servers: Sequence[list[Rank]]) -> list[RunToPlace]:
    traffic = [Traffic(c.duration_s, c.input_tokens, c.requests, tuple(sorted(c.start_ns))) for c in clients]
    fitting = [[i for i, client in enumerate(clients) if _fits(server[0].header, client)] for server in servers]
    tasks = []
    for number, (server, own) in enumerate(zip(servers, fitting, strict=True)):
        pieces = [piece for rank in server for piece in rank.stream.periods]
        arguments = number, [traffic[index] for index in own], server[0].header.kv_connector is None
        tasks.append(keyed_task(server[0].path, find_stretches, pieces, *arguments))
    found: list[list[Candidates]] = [[] for _ in clients]
    for own, results in zip(fitting, runner.map("Matching runs to streams", tasks), strict=True):
        for index, result in zip(own, results, strict=True):
            found[index].append(result)
    to_place = [
        RunToPlace(
            limits=(client.mns, client.mbbt),
            folder=os.path.dirname(client.path),
            order=client.order,
            start_s=min(client.start_ns) / 1e9 if client.start_ns else None,
            on_clock=[one.on_clock for one in results if one.on_clock],
            candidates=[stretch for one in results for stretch in one.candidates],
            similar=[stretch for one in results for stretch in one.similar],
        )
        for client, results in zip(clients, found, strict=True)
    ]
    # Where other runs confirm the clock, a run with damaged or mixed steps must not take a warm-up run's instead.
    confirmed = {stretch.server for run in to_place for stretch in run.on_clock}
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
    """Report why a run has no stretch of its own. `rivals` are the streams with a stretch that could be it.

    Without any, the steps at the client's times are taken, as on a server with other traffic, and are checked later.
    That is not done in the streams at the paths `other_clock`, whose clock is known to differ.
    """
    fitting = [rank for rank in ranks if _fits(rank.header, client)]
    active = [rank for rank in fitting if client.start_ns and rank.stream.parts.get(_clock_window(client))]
    active = [rank for rank in active if rank.path not in other_clock]
    no_match = f"no steps of {file_names(fitting)} have this run's {client.input_tokens:,} prompt tokens and duration"
    if not fitting:
        code, why = "no_stream", "no stream's header has this run's limits: copy its server's stream into the run root"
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
        why += "copy any missing stream into the run root, or use --save-detailed"
    elif not active:
        code = "no_stream"
        why = f"{no_match}: copy "
        why += "any missing stream into the run root. If the server had other traffic, the client must share its clock"
    elif not is_one_server(active):
        code = "two_servers"
        why = f"more than one server has steps in this run's window ({file_names(active)}): "
        why += "move the others out of the run root"
    else:
        return RunSteps(active, _clock_window(client), "clock")
    findings.error(code, why, client.path, client.line)
    return None


def _read_windows(runner: Runner, ranks: Sequence[Rank], runs: Sequence[RunSteps]) -> None:
    """Add to the streams the steps of windows that were not known when they were first read."""
    streams, plans = [], []
    for rank in ranks:
        if windows := tuple(dict.fromkeys(run.window for run in runs if any(rank is own for own in run.ranks))):
            streams.append(rank.stream)
            plans.append(replace(rank.stream.plan, windows=windows, with_periods=False))
    if plans:
        digests = {file.tally.path: file.sha256 for stream in streams for file in stream.files}
        for stream, again in zip(streams, read_streams(runner, plans, digests), strict=True):
            stream.parts.update(again.parts)


def _check_run(client: ClientRun, run: RunSteps, telemetry: Telemetry | None, findings: Findings) -> Recorded:
    assert telemetry is not None, "a run is served only where there are steps"
    findings.merge(telemetry.findings)
    invariants = {
        "stream_matched": True,
        "mechanism_summary": all(telemetry.mechanism.sanity.invariants.values()),
        "stream_outlasts_window": True,
        "prompt_tokens_covered": _covers_prompts(client, run, telemetry, findings),
    }
    for scan, tally in ((rank.stream.scan, rank.stream.tally) for rank in run.ranks):
        if scan.last and scan.last.submit_ns <= run.window.stop_ns() and not scan.last.idle:
            invariants["stream_outlasts_window"] = False
            message = f"the stream ends on a busy step within the window of {client.path}, so its tail was lost"
            findings.error("stream_outlasts_window", message, tally.path, tally.cut_line or scan.last.line)
    paths = [file.path for rank in run.ranks for file in rank.stream.plan.files]
    return Recorded([r.header for r in run.ranks], paths, telemetry, invariants, run.matched_by)


def _covers_prompts(client: ClientRun, run: RunSteps, telemetry: Telemetry, findings: Findings) -> bool:
    sums = telemetry.sums
    if sums["accounted"] >= client.input_tokens:
        return True
    message = f"the client sent {client.input_tokens:,} prompt tokens, but the steps account for {sums['accounted']:,}"
    admitted = sums["chunked_prefill.first"] + sums["chunked_prefill.unsplit"] - telemetry.binding.preemptions
    # A server without prefix caching looks nothing up.
    all_arrived = admitted >= client.requests and not 0 < sums["looked_up"] < client.input_tokens
    steps_lost = not all(rank.stream.order_invariants()[INDEX_GAP] for rank in run.ranks)
    if all_arrived and not steps_lost and all(rank.header.kv_connector is None for rank in run.ranks):
        message += ". Every request was admitted, so a KV connector probably loaded the rest, "
        message += "which the recorder that wrote this stream did not count"
        findings.warn("prompt_tokens_uncounted", message, client.path, client.line)
        return True
    message += ": steps or a data-parallel rank's stream are missing"
    findings.error("prompt_tokens_covered", message, client.path, client.line)
    return False


def _check_streams(
    ranks: Sequence[Rank], clients: Sequence[ClientRun], recorded: Sequence[Recorded], findings: Findings
) -> bool:
    """Report each stream's own findings, and return whether those that runs rest on are free of errors."""
    used = {path for run in recorded for path in run.streams}
    unmatched = [client for client, run in zip(clients, recorded, strict=True) if not run.streams]
    # Half of the smallest run is more than a client's warm-up requests.
    least_tokens = min((client.input_tokens for client in clients), default=0) / 2
    sound = True
    for rank in ranks:
        tally, totals = rank.stream.tally, rank.stream.totals
        if rank.path in used:
            findings.merge(tally.findings)
            sound &= not tally.findings.error_codes()
            if tally.cut_line:  # whether a window lost anything by it is checked for each run
                message = "the last line is cut, as happens when the sweep kills its server"
                findings.warn("cut_last_line", message, tally.path, tally.cut_line)
            continue
        findings.merge(tally.findings.as_warnings())
        benchmarked = totals["admitted"] > 1 and max(totals["accounted"], totals["looked_up"]) >= least_tokens
        if benchmarked and not any(_fits(rank.header, client) for client in unmatched):
            message = f"{file_names([rank])} served {totals['admitted']:,} requests at MNS {rank.header.mns} and MBBT "
            message += f"{rank.header.mbbt}, but no result matches it: restore the results, or move the stream out of "
            findings.error("results_missing", message + "the run root", rank.path)
        else:
            findings.warn("stream_unused", "no run was matched to this stream", rank.path)
    return sound
