"""The comparison in words, for the terminal and for pages."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.compare.report import Change, CompareReport, Comparison, Estimate, Gap
from inferaudit.text import count

_RATES = {
    "request_throughput": ("request throughput", "req/s"),
    "output_throughput": ("output throughput", "tok/s"),
    "goodput": ("goodput", "req/s"),
}


def name(figure: str) -> str:
    return _RATES[figure][0] if figure in _RATES else figure.removesuffix("_ms").replace("_", " ")


def unit(figure: str) -> str:
    return _RATES[figure][1] if figure in _RATES else "ms"


def estimate(value: Estimate | None) -> str | None:
    if value is None:
        return None
    digits = 0 if value.mean >= 100 else 1 if value.mean >= 10 else 2 if value.mean >= 0.1 or not value.mean else 4
    text = f"{value.mean:,.{digits}f}"
    if value.interval is None:
        return text
    margin, step = value.interval.high - value.mean, 10.0**-digits
    # A small spread must not read as none.
    return f"{text} ±{max(margin, step) if margin > 1e-9 * value.mean else 0:,.{digits}f}"


def objectives(report: CompareReport) -> str:
    limits = report.slo.limits() if report.slo else {}
    return ", ".join(f"{name(latency)} <= {limit:,.10g} ms" for latency, limit in limits.items())


def absent(gaps: Sequence[Gap]) -> str:
    if not (paths := list(dict.fromkeys(gap.path for gap in gaps))):
        return ""
    named = ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")
    return f"The store lacks the runs of {count(len(paths), 'file')} (rejected, missing or failed): {named}."


def answer(report: CompareReport) -> str:
    return f"{_best(report)} {absent(report.gaps)}".rstrip()


def _best(report: CompareReport) -> str:
    best = next((group for group in report.groups if group.best), None)
    if best and (figure := report.best_by):
        within = f" within {objectives(report)}" if report.slo else ""
        among = " of the stored runs" if report.gaps else ""
        return (
            f"Best{among}{within}: {best.label}, with {name(figure)} {estimate(best.figures[figure])} {unit(figure)}."
        )
    if not report.slo:
        return f"No best group: none has a known throughput with {report.min_attainment:.0%} of requests completed."
    verb = "meets" if all(group.meets_slo is False for group in report.groups) else "is shown to meet"
    return f"No group {verb} {objectives(report)} for {report.min_attainment:.0%} of its requests."


def caveats(report: CompareReport) -> list[str]:
    """What to know before acting on the answer."""
    notes = []
    best = next((group for group in report.groups if group.best), None)
    if report.gaps:
        notes.append("The absent runs could change this answer. Restore them or run them again, and ingest them.")
    if close := report.too_close_to_call:
        notes.append(f"Too close to call: {close[0] if len(close) == 1 else f'{len(close):,} other groups'}.")
    if best and best.repeats == 1:
        notes.append("It ran once, so its spread is unknown.")
    if best and report.slo and best.attainment is None:
        notes.append("That it meets the SLOs rests on saved percentiles, not on requests.")
    if report.slo and (unknown := sum(group.meets_slo is None for group in report.groups)):
        notes.append(
            f"The runs of {unknown:,} of {len(report.groups):,} groups do not show whether they meet the SLOs."
        )
    if "unequal_work" in report.finding_counts:
        notes.append("The runs did unequal work, so their figures are not like for like.")
    if "mixed_group" in report.finding_counts:
        notes.append("Some groups mix runs with different settings.")
    return notes


def gate(report: CompareReport) -> str:
    limit = f"{(report.max_regression or 0) * 100:.6g}%"
    if report.passed:
        return f"Gate passed: no group is more than {limit} worse than its baseline."
    verdicts = [str(pair.verdict) for pair in report.comparisons]
    reasons = {"regressed": f"worse than the baseline by over {limit}", "unknown": "could not be judged"}
    counted = [
        f"{verdicts.count(kind):,} of {len(verdicts):,} {why}" for kind, why in reasons.items() if kind in verdicts
    ]
    if any(not gap.of_baseline for gap in report.gaps):
        counted.append("runs that may be the candidate's were rejected, are missing or failed")
    return f"Gate failed: {'; '.join(counted)}."


def comparison(pair: Comparison) -> str:
    """The changes that decide it: those past the limit, or else the two ends."""
    moved = sorted((change for change in pair.changes if change.worse_by), key=lambda change: -(change.worse_by or 0))
    regressed = [change for change in pair.changes if change.verdict == "regressed"]
    chosen = regressed or moved[:1] + moved[1:][-1:]
    parts = [", ".join(map(_change, chosen)), pair.unknown_because]
    return "; ".join(part for part in parts if part) or "no change"


def _change(change: Change) -> str:
    if change.worse_by is None:
        return f"{name(change.figure)} up from 0"
    return f"{name(change.figure)} {abs(change.worse_by):.1%} {'worse' if change.worse_by > 0 else 'better'}"
