"""Finds runs that look better than they were: failures, missing text, client queueing and token bursts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from inferaudit.results.checks import output_checks, rate_checks
from inferaudit.results.checks.saved_figures import SavedFigures
from inferaudit.results.formats.figures import Latencies, per_second
from inferaudit.results.parsed import LATENCY_COLUMNS, Parsed, Summary
from inferaudit.stats.percentiles import Percentiles, percentiles

MAX_FAILURE_RATE, MAX_DISAGREEMENT, MAX_CLIENT_WAIT = 0.01, 0.005, 0.10
BROKEN = ("all_failed", "empty_completions", "little_text", "zero_ttft", "run_cancelled")
"""The warnings of a run whose figures do not measure a working server on the whole workload. It is never best."""
_CHECKS = {
    "little_text": output_checks.little_text,
    "zero_ttft": output_checks.zero_ttft,
    "client_queueing": rate_checks.rate_not_reached,
    "token_bursts": output_checks.token_bursts,
}
# Tools take percentiles in different ways, which matters when there are few requests. It does not explain this much.
_GROSS_FACTOR, _ENOUGH_FOR_MEDIAN, _ENOUGH_FOR_TAIL = 2, 5, 20
_PERCENTILES = [f"{latency}_p{rank}_ms" for latency in LATENCY_COLUMNS for rank in (50, 95, 99)]


@dataclass(frozen=True)
class RequestTotals:
    """What a run's measured requests show."""

    requests: int
    completed: int
    empty: int
    """Completed without a token."""
    latencies_ns: Mapping[str, Percentiles | None]
    """Of the completed, by the keys of LATENCY_COLUMNS."""


def reconcile(parsed: Parsed, requests: pl.DataFrame, are_all: bool) -> None:
    """Check the client's summary in `parsed.run` against its measured requests, and use the requests' figures.

    The frame has `success`, `output_tokens`, `ttft_ns`, `tpot_ns` and `latency_ns`. `are_all` says that these
    should be the very requests that the summary covers, and not a sample of them.
    """
    successes = requests.filter("success")
    latencies = {latency: percentiles(successes[column]) for latency, column in LATENCY_COLUMNS.items()}
    empty = int((successes["output_tokens"] == 0).sum())
    reconcile_observed(parsed, RequestTotals(requests.height, successes.height, empty, latencies), are_all)


def reconcile_observed(parsed: Parsed, seen: RequestTotals, are_all: bool) -> None:
    run = parsed.run
    parsed.stated = parsed.stated or run
    counts = {"requests": seen.requests, "completed": seen.completed, "failed": seen.requests - seen.completed}
    figures = {
        f"{latency}_{rank}_ms": max(value, 0) / 1e6
        for latency, ranks in seen.latencies_ns.items()
        if ranks
        for rank, value in vars(ranks).items()
    }
    differences = [
        f"{name} is {stated:,} in the summary and {count:,} in the requests"
        for name, count in counts.items()
        if (stated := getattr(run, name)) is not None and stated != count
    ]
    if seen.empty:
        parsed.warnings["empty_completions"] = f"{seen.empty:,} requests count as completed, but gave no tokens"
    else:  # with empty completions, the producer's percentiles hold zeros that ours leave out
        differences += [
            f"{name} is {stated:.6g} in the summary and {value:.6g} in the requests"
            for name, value in figures.items()
            if not name.startswith("tpot") and (stated := getattr(run, name)) is not None
            if abs(stated - value) > MAX_DISAGREEMENT * value
        ]
    if are_all and any(getattr(run, name) not in (None, counts[name]) for name in ("completed", "failed")):
        message = f"{seen.completed} of the {seen.requests} saved requests succeeded, which the totals contradict"
        parsed.contradiction = "request_accounting", message
    elif are_all and not seen.empty and (far := far_apart(vars(run), figures, seen.completed)):
        parsed.contradiction = "summary_mismatch", far
    if differences:
        parsed.warnings["summary_mismatch"] = "; ".join(differences[:3])
    if seen.requests >= (run.requests or run.completed or 0):  # fewer are only a sample of the run
        parsed.run = run.model_copy(update=counts | figures)


def far_apart(stated: Mapping[str, Any], observed: Mapping[str, Any], completed: int) -> str | None:
    """Describe a percentile of a summary that its requests cannot have given."""
    names = [f"{latency}_p50_ms" for latency in LATENCY_COLUMNS if completed >= _ENOUGH_FOR_MEDIAN]
    if completed >= _ENOUGH_FOR_TAIL:
        names += ["ttft_p99_ms", "e2e_p99_ms"]
    for name in names:
        said, seen = stated.get(name), observed.get(name)
        if said and seen and max(said, seen) > _GROSS_FACTOR * min(said, seen):
            return f"{name} is {said:.6g} in the summary and {seen:.6g} in the requests"
    return None


def check_client_queueing(parsed: Parsed, mean_wait_ms: float, mean_latency_ms: float) -> None:
    """Warn if requests waited long for a client slot. Call it only for runs with a finite request rate."""
    if mean_latency_ms and mean_wait_ms > MAX_CLIENT_WAIT * mean_latency_ms:
        parsed.warnings["client_queueing"] = (
            f"requests waited {mean_wait_ms:,.0f} ms for a client slot on average, "
            f"which the latencies (mean {mean_latency_ms:,.0f} ms) omit"
        )


def check_start_times(parsed: Parsed, start_times: Sequence[float] | None) -> None:
    """Warn if the requests started more slowly than the request rate. The times are in seconds; 0 means never."""
    started = [time for time in start_times or () if time]
    summary = SavedFigures.of(parsed.run, {})
    if started and (message := rate_checks.sent_late(summary, len(started), max(started) - min(started))):
        parsed.warnings.setdefault("client_queueing", message)


def check_answers(parsed: Parsed, stated: Latencies, texts: Any = None) -> None:
    """Check what is dropped once a file is read: a TTFT whose statistics are all 0, and `generated_texts`."""
    run = parsed.run
    if not run.completed or run.output_tokens == 0 or "empty_completions" in parsed.warnings:
        return
    if 0 in (stated.get(("ttft", "median")), stated.get(("ttft", "p50"))):
        parsed.warnings["zero_ttft"] = output_checks.ZERO_TTFT
    if parsed.requests is not None and isinstance(texts, list) and len(texts) == parsed.requests.height:
        # A single token is often a space or a special token, which has no text.
        is_long = parsed.requests["success"] & (parsed.requests["output_tokens"] > 1)
        answers = [text for text, counts in zip(texts, is_long, strict=True) if counts and isinstance(text, str)]
        blank = sum(not text.strip() for text in answers)
        if len(answers) - blank < output_checks.MIN_TEXT_SHARE * len(answers):
            parsed.warnings["little_text"] = f"{blank:,} of {len(answers):,} answers have tokens counted, but no text"


def check_summary(run: Summary, measurements: Mapping[str, float]) -> dict[str, str]:
    """Return the warnings, by code, that a run's summary gives. `measurements` are its values by name, if known."""
    if run.completed == 0:
        return {"all_failed": "no request completed, so the run has no latencies"}
    if run.completed is None and {run.request_throughput, run.output_throughput} - {None} == {0}:
        return {"all_failed": "the throughput is 0, so no request completed"}
    warnings = {}
    if run.completed and run.output_tokens == 0:
        warnings["empty_completions"] = f"{run.completed:,} requests count as completed, but gave no tokens"
    else:
        summary = SavedFigures.of(run, measurements)
        warnings |= {code: message for code, check in _CHECKS.items() if (message := check(summary))}
    sent = run.requests or (run.completed and run.completed + (run.failed or 0))
    if run.failed and sent and run.failed > MAX_FAILURE_RATE * sent:
        warnings["high_failure_rate"] = (
            f"{run.failed:,} of {sent:,} requests failed ({run.failed / sent:.1%}); the latencies cover only the others"
        )
    elif run.failed:
        of_all = f" of {sent:,}" if sent else ""
        warnings["failed_requests"] = f"{run.failed:,}{of_all} requests failed; they count as misses"
    return warnings


def check_run(parsed: Parsed) -> None:
    """Add the warnings that apply to every format. Those that the reader gave keep their messages."""
    for code, message in check_summary(parsed.run, {m.name: m.value for m in parsed.measurements}).items():
        if not (code in BROKEN and "empty_completions" in parsed.warnings):  # which already names the cause
            parsed.warnings.setdefault(code, message)
    if parsed.run.completed == 0:
        parsed.run = parsed.run.model_copy(update=dict.fromkeys(_PERCENTILES))
        parsed.measurements = [m for m in parsed.measurements if m.unit not in ("ms", "us", "ns") or m.value]


def with_exact_rates(run: Summary) -> Summary:
    """Take each throughput from the counts and the duration, if it is missing or is that quotient rounded."""
    exact = {}
    for name, total in (("request_throughput", run.completed), ("output_throughput", run.output_tokens)):
        stated, rate = getattr(run, name), per_second(total, run.duration_s)
        if rate is None or rate == stated:
            continue
        decimals = next((n for n in (0, 1, 2) if stated is not None and round(stated, n) == stated), None)
        if stated is None or (decimals is not None and abs(rate - stated) <= 0.501 * 10**-decimals):
            exact[name] = rate
    return run.model_copy(update=exact) if exact else run
