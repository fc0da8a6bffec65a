"""What to do about a drafter's figures, whether they come from dumps or from a server."""

from __future__ import annotations

from inferaudit.acceptance.report import AcceptanceReport, Difference
from inferaudit.text import count


def next_step(report: AcceptanceReport) -> str:
    """A fault or an open comparison comes before the draft length."""
    if report.gate and not report.gate.passed:
        return "Fix how the program that wrote the dumps counts positions across chunks, and write them again."
    if report.served and any(engine.collapses for engine in report.served.engines):
        return "Check what changed at the collapse: the traffic, the target's weights or adapters, or the drafter."
    if step := _about_the_baseline(report):
        return step
    if "low_acceptance" in report.finding_counts and report.recommended_drafts is None:
        return "Benchmark the server without speculation: it may be faster."
    if report.served and not report.k and len({engine.k for engine in report.served.engines if engine.k}) < 2:
        return (
            "For a draft length, give vLLM's logs or metrics, or the dumps of inferaudit replay: "
            "they have acceptance by draft position, which this input lacks."
        )
    return report.recommended_drafts_because or "Nothing to do."


def other_advice(report: AcceptanceReport) -> str | None:
    """What is known of the draft length, if the next step does not say it."""
    if (report.gate and not report.gate.passed) or "draft length" in (step := next_step(report)):
        return None
    return None if step == report.recommended_drafts_because else report.recommended_drafts_because


def draft_length(report: AcceptanceReport) -> str | None:
    drafts = report.recommended_drafts
    return None if drafts is None else count(drafts, "token") if drafts else "none pays"


def _about_the_baseline(report: AcceptanceReport) -> str | None:
    if benchmarked := report.benchmarked:
        best = benchmarked.points[benchmarked.headline]
        is_settled = best.verdict == "faster" and not best.also_differs_in and report.recommended_drafts == best.drafts
        return f"Use {best.config} at this load." if is_settled and not report.exit_code else None
    if report.measured_speedup is not None:
        return "Choose by the measured speed. Answers are timed one at a time, so also benchmark at your load."
    if not report.comparison:
        return None
    if "targets_disagree" in report.finding_counts:
        return "Replay both drafters on one corpus with one tokenizer, then compare them again."
    overall = report.comparison.overall
    judged = overall.verified or overall if isinstance(overall, Difference) else overall
    return {
        "unknown": "Measure both on more text, then compare them again.",
        "real": "Acceptance alone is not speed: benchmark both, and give the results to inferaudit compare.",
    }.get(judged.verdict)
