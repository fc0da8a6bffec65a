"""Acceptance in plain words: more or less than the baseline, by how much, and at which depths."""

from __future__ import annotations

from inferaudit.acceptance.benchmarked.view import benchmarked_view
from inferaudit.acceptance.judge import MIN_TARGET_AGREEMENT
from inferaudit.acceptance.report import AcceptanceReport, Bucket, Comparison, Gate
from inferaudit.acceptance.served.report import ServedComparison
from inferaudit.acceptance.served.view import served_view
from inferaudit.acceptance.views import against_baseline
from inferaudit.acceptance.views.names import both_arms, subject_of
from inferaudit.acceptance.views.next_step import draft_length, next_step, other_advice
from inferaudit.acceptance.views.sections import sections_of
from inferaudit.acceptance.views.words import in_brackets
from inferaudit.text import count
from inferaudit.view import View


def view(report: AcceptanceReport) -> View:
    if report.benchmarked:
        return benchmarked_view(report, report.benchmarked)
    if report.served:
        return served_view(report, report.served)
    if report.overall is None:
        remedy = "Restore those dumps, or replay their documents again."
        return View(subject_of(report), "No figures: the dumps have errors.", next_step=[remedy])
    return _dumps_view(report, report.overall)


def engine_table(report: AcceptanceReport) -> str:
    """People diff this table against their engine's logs, so every byte is fixed."""
    lines = [f"{'ctx-bucket':>14} {'n':>7}" + "".join(f"  slot{slot}" for slot in range(report.k or 0)) + "   chain"]
    for bucket in report.buckets:
        slots = "".join(f" {rate:6.3f}" for rate in bucket.slots)
        lines.append(f"{bucket.label:>14} {bucket.n:>7}{slots}   {bucket.chain:5.3f}")
    return "\n".join(lines)


def _dumps_view(report: AcceptanceReport, whole: Bucket) -> View:
    assert not isinstance(report.comparison, ServedComparison)
    comparison, lines = report.comparison, [_rate(report, whole)]
    if comparison and (agreement := comparison.overall.target_agreement) < MIN_TARGET_AGREEMENT:
        lines.insert(0, f"No verdict: only {agreement:.0%} of the targets agree, so the corpus or tokenizer differs.")
        comparison = None
    if comparison:
        lines[:0] = against_baseline.sentences(comparison, whole)
    if report.gate:
        lines.insert(len(lines) if report.gate.passed else 0, _gate(report.gate))
    return View(
        subject_of(report),
        lines[0],
        [*lines[1:], other_advice(report), _measured_cost(report, whole), both_arms(report.files)],
        list(sections_of(report, whole, comparison)),
        preamble=engine_table(report),
        next_step=[next_step(report)],
        key_figures={} if report.exit_code else _key_figures(report, whole, comparison),
        first_codes=("targets_disagree", "low_acceptance"),
    )


def _rate(report: AcceptanceReport, whole: Bucket) -> str:
    if report.evidence == "verified":
        return (
            f"A round of {count(len(whole.slots), 'draft')} gives {whole.tokens_per_round:.2f} tokens"
            f"{in_brackets(whole.tokens_per_round_interval)}, verified at {whole.n:,} positions, "
            f"and the first draft token is accepted {whole.survival[0]:.1%} of the time."
        )
    return (
        f"The first draft token is accepted {whole.slots[0]:.1%} of the time"
        f"{in_brackets(whole.slots_intervals[0], '.1%')} over {whole.n:,} positions, "
        f"and a teacher-forced round gives {whole.tokens_per_round:.2f} tokens."
    )


def _key_figures(report: AcceptanceReport, whole: Bucket, comparison: Comparison | None) -> dict[str, str | None]:
    is_verified, change = report.evidence == "verified", None
    if comparison and (overall := against_baseline.change_of(comparison.overall)).verdict != "unknown":
        amount = f"{overall.delta:+.2f} tokens" if overall.span.verified else f"{100 * overall.delta:+.1f} points"
        change = amount if overall.verdict == "real" else overall.outcome
    return {
        "Against the baseline": change,
        "First draft accepted": f"{(whole.survival if is_verified else whole.slots)[0]:.1%}",
        "Tokens a round" if is_verified else "Tokens a round, teacher-forced": f"{whole.tokens_per_round:.2f}",
        "Best draft length": draft_length(report),
    }


def _measured_cost(report: AcceptanceReport, whole: Bucket) -> str | None:
    if not whole.speedup or report.draft_cost_source != "measured":
        return None
    return (
        f"The draft cost of {report.draft_cost:.3g} was measured by replay, on its own device. "
        "For another device or engine, give --draft-cost."
    )


def _gate(gate: Gate) -> str:
    if not gate.passed:
        return (
            f"Gate FAILED: {gate.positions_diff:,} positions and {gate.targets_diff:,} rows of targets depend "
            "on the chunk size, which is an offset bug, so do not use these figures."
        )
    differing = f"{gate.slots_diff:,} of {gate.slots_all:,} draft slots differ"
    return f"Gate passed. Noise floor: {differing} ({gate.noise_floor:.2%})."
