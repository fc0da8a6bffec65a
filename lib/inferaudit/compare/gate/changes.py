"""One group against its baseline, figure by figure."""

from __future__ import annotations

from statistics import fmean

from inferaudit.compare.gate.noise import Samples
from inferaudit.compare.gate.report import Change
from inferaudit.compare.gate.rules import FAILURE_RATE, FAMILIES, Rules, family
from inferaudit.compare.report import FIGURES
from inferaudit.results.metric import LATENCIES, RATES
from inferaudit.runs.groups.group import Group


def measure(base: Group, candidate: Group, rules: Rules, has_slo: bool) -> tuple[list[Change], Samples]:
    """Compare the figures that the baseline has, and those that were asked for. Verdicts come later."""
    figures = [figure for figure in FIGURES if base.values(figure) or (has_slo and figure == "goodput")]
    means = (f"{latency}_mean_ms" for latency in LATENCIES if latency not in map(family, figures))
    figures += [mean for mean in means if base.values(mean)]  # of a latency that has no percentiles
    covered = {FAILURE_RATE, *figures, *(name for name in map(family, figures) if name in FAMILIES)}
    changes, samples = [], Samples()
    for figure in (*figures, *(name for name in rules.limits if name not in covered)):
        before, after = base.values(figure), candidate.values(figure)
        change = _change(figure, fmean(before) if before else None, fmean(after) if after else None, rules)
        changes.append(change)
        if change.limit is not None:
            samples.figures.append((change, before, after))
    rates = base.ratio("failed", "requests"), candidate.ratio("failed", "requests")
    if rates[0] is not None or rates[1] or (rates[1] is None and FAILURE_RATE in rules.limits):
        changes.append(change := _change(FAILURE_RATE, *rates, rules))
        if None not in rates:
            samples.failures = change, (*_failed_and_sent(base), *_failed_and_sent(candidate))
    return changes, samples


def _failed_and_sent(group: Group) -> tuple[int, int]:
    return sum(run.summary.failed or 0 for run in group.runs), sum(run.summary.requests or 0 for run in group.runs)


def _change(figure: str, before: float | None, after: float | None, rules: Rules) -> Change:
    worse_by = None
    if before and after is not None:
        worse_by = (before - after if figure in RATES else after - before) / before
    return Change(
        figure=figure, baseline=before, value=after, worse_by=worse_by, verdict=None, limit=rules.limit_of(figure)
    )


def decide(change: Change, significant_only: bool) -> None:
    """Set a change's verdict, if its figure has a limit."""
    if change.limit is None:
        return
    if change.baseline is None or change.value is None:
        change.verdict = "unknown"
        return
    loss = change.baseline - change.value if change.figure in RATES else change.value - change.baseline
    # The slack keeps a change of exactly the limit from failing on a rounding error.
    over = loss > (change.limit + 1e-12) * (1 if change.figure == FAILURE_RATE else change.baseline)
    change.within_noise = over and significant_only and change.significant is False
    change.verdict = "regressed" if over and not change.within_noise else "pass"
