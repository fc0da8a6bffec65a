"""What the client measured of a run: its load, its requests and its figures."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from inferaudit.predict.model.measured import KnownRequests
from inferaudit.results.checks import review
from inferaudit.results.latencies import from_requests
from inferaudit.runs.run import Run
from inferaudit.runs.settings import stated

MAX_FAILED_SHARE = 0.05
EVEN_ARRIVALS = 1000.0
"""The burstiness of evenly spaced arrivals: their gaps then vary by 3%."""
_LONGEST_BURST_S, _LONGEST_BURST_SHARE = 2, 0.25
"""A client takes a while to send a burst, but not both this long and this share of the run."""
_OF_REQUESTS = [
    f"{latency}_{stat}_ms"
    for latency in ("ttft", "tpot", "e2e")
    for stat in ("p10", "p25", "p75", "p90", "mean", "std")
]
_SENT = pl.col("observed_started_ns")


def why_unusable(run: Run) -> str | None:
    summary = run.summary
    if summary.traits.is_offline:
        return "an offline throughput run has no arrivals or latencies: measure a server with vllm bench serve"
    # A client may drop a reasoning model's text. Its tokens were still streamed, and took their time.
    faults = set(review.BROKEN) - ({"little_text"} if run.figures.get("tpot_p50_ms") else set())
    if broken := [finding.message for finding in run.findings if finding.code in faults]:
        return f"{broken[0]}: repeat the run"
    if summary.failed and summary.failed > MAX_FAILED_SHARE * (sent := summary.failed + (summary.completed or 0)):
        return f"{summary.failed:,} of {sent:,} requests failed, which is over {MAX_FAILED_SHARE:.0%}: repeat the run"
    if lacking := [name for name in ("completed", "input_tokens", "output_tokens") if not getattr(summary, name)]:
        return (
            f"it lacks the totals of requests and tokens ({', '.join(lacking)}): save it with vllm bench serve "
            f"--save-result, or in a format of your own map them, as in --column {lacking[0]}=SOURCE"
        )
    if load_of(run) is None:
        return (
            "it states neither a request rate nor a concurrency: name them with --label request_rate=5 "
            "(inf for all at once) or --label concurrency=32"
        )
    if not any(ms for name, ms in run.figures.items() if name.endswith("_ms") and "_std_" not in name):
        return (
            "it has no latency: stream the answers and save TTFT and TPOT, or in a format of your own map them, "
            "as in --column ttft_p50_ms=SOURCE"
        )
    return None


def load_of(run: Run) -> tuple[float, int | None] | None:
    """Return the request rate, which may be infinite, and the limit on concurrency. None if neither is known."""
    if timed := timed_rate(run):
        return timed, None
    (rate, cap), strategy = run.load, run.settings.get("strategy")
    concurrency = int(cap) if cap < math.inf else 1 if strategy == "synchronous" else None
    is_burst = _states_no_rate(run) or strategy == "throughput"
    return (rate, concurrency) if rate < math.inf or concurrency or is_burst else None


def _states_no_rate(run: Run) -> bool:
    asked, _ = stated(run, "request_rate") or (None, None)
    return str(asked).lower() in ("inf", "infinity")


def timed_rate(run: Run) -> float | None:
    """Return the true rate of a run that claims to be a burst, but spread its requests out, as a timed trace does."""
    requests = requests_of(run) if _states_no_rate(run) and run.load.concurrency == math.inf else None
    if not requests or not (sent_s := requests.sent_s):
        return None
    is_spread = sent_s[-1] > max(_LONGEST_BURST_S, _LONGEST_BURST_SHARE * (run.summary.duration_s or 0))
    return (len(sent_s) - 1) / sent_s[-1] if is_spread else None


def burstiness_of(run: Run) -> float:
    if timed_rate(run) and (requests := requests_of(run)) and requests.sent_s:
        gaps = np.diff(requests.sent_s)
        return float(1 / max(gaps.var() / gaps.mean() ** 2, 1 / EVEN_ARRIVALS))
    saved = run.settings
    shape = saved.get("burstiness")
    if shape == "inf" or "constant" in (saved.get("strategy"), saved.get("arrival_pattern")):
        return EVEN_ARRIVALS
    return min(float(shape), EVEN_ARRIVALS) if isinstance(shape, int | float) and shape > 0 else 1.0


def requests_of(run: Run) -> KnownRequests | None:
    frame = run.requests
    if frame is None or frame["input_tokens"].has_nulls() or frame["output_tokens"].has_nulls():
        return None
    sent_s = None
    if frame.select((_SENT > 0).all(ignore_nulls=False)).item():
        frame = frame.sort(_SENT, maintain_order=True)
        sent_s = tuple(frame.select((_SENT - _SENT.min()) / 1e9).to_series())
    return KnownRequests(tuple(frame["input_tokens"].clip(1)), tuple(frame["output_tokens"].clip(1)), sent_s)


def figures_of(run: Run, with_itl: bool) -> dict[str, float]:
    summary, figures = run.summary, {name: ms for name, ms in run.figures.items() if name.endswith("_ms")}
    if run.requests is not None:
        figures = from_requests(run.requests, _OF_REQUESTS, summary.completed) | figures
    if throughput := summary.output_throughput:
        figures["output_throughput"] = throughput
    # The fit compares ratios, so a figure of 0 is of no use to it.
    return {name: value for name, value in figures.items() if value > 0 and (with_itl or not name.startswith("itl_"))}


def decoding_at_once(run: Run) -> float:
    """Return a number of requests that the server must have decoded at the same time."""
    summary, frame = run.summary, run.requests
    if frame is not None:
        first, last = _SENT + pl.col("ttft_ns"), _SENT + pl.col("latency_ns")
        spans = frame.filter(_SENT > 0).select(first=first, last=last).drop_nulls()
        if spans.height:
            starts = spans["first"].sort()
            ended = spans["last"].sort().search_sorted(starts, "right").to_numpy()
            return max(number - int(gone) for number, gone in enumerate(ended, 1))
    # Little's law. The median TPOT is the safer figure, since short answers inflate the mean.
    paces = [ms for name in ("tpot_p50_ms", "tpot_mean_ms") if (ms := run.figures.get(name))]
    later_tokens = 1 - (summary.completed or 0) / (summary.output_tokens or 1)
    return min((summary.output_throughput or 0) * later_tokens * min(paces, default=0) / 1e3, summary.completed or 0)
