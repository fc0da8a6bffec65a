"""What the step streams recorded of each client run, and whether they can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from inferaudit.findings import Findings
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import Stream
from inferaudit.regime.steps.window import Telemetry, summarise_windows
from inferaudit.runs.streams.placing import ClientRun, Placed, RunSteps, fits
from inferaudit.runs.streams.ranks import Rank, file_names
from inferaudit.runs.streams.step_scan import ScannedStream
from inferaudit.runtime.execute.runner import Runner
from inferaudit.telemetry.step_stream import INDEX_GAP


@dataclass
class Recorded:
    """What the server recorded of one run."""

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


def match_streams(runner: Runner, placed: Placed, gates: Gates, findings: Findings) -> Matched:
    clients = placed.clients
    ranks, served = placed.ranks, placed.runs
    matched = {index: ([rank.stream for rank in run.ranks], run.window) for index, run in enumerate(served) if run}
    summarised = dict(summarise_windows(runner, list(matched.values()), gates, overlapping=True))
    telemetry = (summarised.get(number) for number in range(len(matched)))
    recorded = [
        _check_run(client, run, next(telemetry), findings)
        if run
        else Recorded([], None, {"stream_matched": False}, None)
        for client, run in zip(clients, served, strict=True)
    ]

    findings.merge(placed.lost_results)
    sound = _check_streams(ranks, clients, recorded, findings)
    return Matched(
        recorded, [row for r in ranks for row in report_stream(r.stream, None, r.stream.order_invariants())], sound
    )


def report_stream(stream: ScannedStream, config_id: str | None, invariants: dict[str, bool]) -> list[Stream]:
    """Return a row for each file."""
    return [
        Stream(
            config_id=config_id,
            stream=file.tally.path,
            stream_sha256=file.sha256,
            records=file.steps,
            records_read=file.tally.read,
            records_accepted=file.tally.accepted,
            records_rejected=file.tally.rejected,
            invariants=invariants,
        )
        for file in stream.files
    ]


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
    return Recorded(paths, telemetry, invariants, run.matched_by)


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
        if benchmarked and not any(fits(rank.header, client) for client in unmatched):
            message = f"{file_names([rank])} served {totals['admitted']:,} requests at MNS {rank.header.mns} and MBBT "
            message += f"{rank.header.mbbt}, but no result matches it: restore the results, or move the stream away"
            findings.error("results_missing", message, rank.path)
        else:
            findings.warn("stream_unused", "no run was matched to this stream", rank.path)
    return sound
