"""A run's goodput, and whether it meets an SLO."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from inferaudit.results import slo_counts
from inferaudit.results.metric import percentile_rank
from inferaudit.results.parsed import Summary
from inferaudit.results.slo import MIN_ATTAINMENT, Slo
from inferaudit.runs.run import Run

MIN_REQUESTS_FOR_TAIL, _LOWEST_TAIL = 20, 90


def set_goodput(run: Run, counts: Mapping[str, int]) -> None:
    """Replace the goodput that the run's client measured under other limits. `counts` are `slo_counts.counts`."""
    run.figures.pop("goodput", None)
    if not (reason := _why_unknown(run.summary, counts)):
        run.good, run.judged = counts["good"], counts["rows"]
    if not reason and run.summary.duration_s:
        run.figures["goodput"] = counts["good"] / run.summary.duration_s
    else:
        run.warn("goodput_unknown", f"goodput is unknown: {reason or 'the run has no duration'}")


def _why_unknown(summary: Summary, counts: Mapping[str, int]) -> str | None:
    if not (rows := counts.get("rows")):
        return "the run has no per-request data"
    if rows < (stated := summary.requests or summary.completed or 0):
        return f"only {rows:,} of the run's {stated:,} requests are stored"
    for name in (*slo_counts.COLUMNS, "outcome"):
        if counts.get(name):
            return f"{counts[name]:,} of {rows:,} requests have no {name.removesuffix('_ms')}"
    return None


def all_hold(verdicts: Iterable[bool | None]) -> bool | None:
    """Return False if any verdict is False, or else None if any is unknown, or else True."""
    seen = set(verdicts)
    return False if False in seen else None if None in seen else True


def meets(run: Run, slo: Slo) -> bool | None:
    """Return None if the run does not show it."""
    verdicts = [_statistic_meets(run, name, limit) for name, limit in slo.statistics.items()]
    if too_few_requests(run, slo):
        verdicts.append(None)  # they can still show a miss
    if run.good is not None:
        return all_hold([*verdicts, run.good / run.judged >= MIN_ATTAINMENT])
    return all_hold([*verdicts, *(_saved_meets(run, name, limit) for name, limit in slo.limits().items())])


def too_few_requests(run: Run, slo: Slo) -> bool:
    """Whether the run has too few requests for an SLO on a tail. A limit on each request counts as one on a tail."""
    if not 0 < requests_sent(run.summary) < MIN_REQUESTS_FOR_TAIL:
        return False
    return bool(slo.limits()) or any((percentile_rank(name) or 0) >= _LOWEST_TAIL for name in slo.statistics)


def requests_sent(summary: Summary) -> int:
    """Return 0 if the result does not say."""
    return summary.requests or (0 if summary.completed is None else summary.completed + (summary.failed or 0))


def _statistic_meets(run: Run, name: str, limit: float) -> bool | None:
    """Judge a limit on a statistic.

    Statistics cover successes only. So a run misses a p99 if over 1% of its requests failed, and any limit if over 5%
    did.
    """
    rank = percentile_rank(name)
    if _percent_succeeded(run.summary) < max(100 * MIN_ATTAINMENT, rank or 0):
        return False
    if (value := run.figures.get(name)) is not None:
        return value <= limit
    return None if rank is None else _settled_by_percentiles(run, name, limit, rank)


def _saved_meets(run: Run, name: str, limit: float) -> bool | None:
    """Judge a limit for each request by saved percentiles. Failures use up part of the allowance."""
    needed, succeeded = 100 * MIN_ATTAINMENT, _percent_succeeded(run.summary)
    if succeeded < needed:
        return False
    return _settled_by_percentiles(run, name, limit, round(100 * needed / succeeded, 9))


def _percent_succeeded(summary: Summary) -> float:
    if summary.completed == 0:
        return 0
    failed = summary.failed or 0
    sent = summary.requests or failed + (summary.completed or 0)
    return round(100 * (1 - failed / sent), 9) if sent else 100


def _settled_by_percentiles(run: Run, name: str, limit: float, rank: float) -> bool | None:
    """Judge a percentile that was not saved: a lower one over the limit is a miss, a higher one within it a pass."""
    saved = [
        (saved_rank, value)
        for figure, value in run.figures.items()
        if figure.partition("_")[0] == name.partition("_")[0] and (saved_rank := percentile_rank(figure)) is not None
    ]
    if any(saved_rank <= rank and value > limit for saved_rank, value in saved):
        return False
    return any(saved_rank >= rank and value <= limit for saved_rank, value in saved) or None
