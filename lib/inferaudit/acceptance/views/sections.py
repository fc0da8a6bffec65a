"""The charts and tables of dumps: by depth, by slot, and against the baseline."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.acceptance.report import AcceptanceReport, Bucket, Comparison
from inferaudit.acceptance.views import charts
from inferaudit.acceptance.views.words import bounds, outcome
from inferaudit.view import Note, Section, Table

_CONVENTIONS = (
    "Slot 0 is the first draft token. Slot rates are marginal: earlier misses are ignored, so only slot 0 is "
    "comparable with live serving."
)
_VERIFIED_CONVENTIONS = (
    "Slot 0 is the first draft token. Marginal rates are teacher-forced: scored against the corpus, whatever came "
    "before. Survival and conditional rates are verified on the drafts themselves, as a server does."
)
_DEPTH_NOTE = Note(
    "These dumps minus the baseline, on the same positions. Depths are tested one by one: trust the overall line."
)


def sections_of(report: AcceptanceReport, whole: Bucket, comparison: Comparison | None) -> Iterator[Section]:
    """What the headline rests on comes first."""
    if comparison and comparison.overall.verified:
        yield _verified_differences(comparison)
    elif comparison:
        yield _differences(report, comparison)
    if report.evidence == "verified":
        yield _verified_by_depth(report)
    yield _by_slot(report, whole)
    if comparison and comparison.overall.verified:
        yield _differences(report, comparison)


def _by_slot(report: AcceptanceReport, whole: Bucket) -> Section:
    is_verified = report.evidence == "verified"
    note = _VERIFIED_CONVENTIONS if is_verified else _CONVENTIONS
    if whole.speedup:
        note += f" The speed-up is an estimate for drafts up to that slot, at a draft cost of {report.draft_cost:.3g}."
    rows = (
        (
            slot,
            f"{whole.slots[slot]:.3f}",
            f"{whole.survival[slot]:.3f}",
            None if conditional is None else f"{conditional:.3f}",
            bounds(whole.survival_intervals[slot], ".3f"),
            f"{whole.speedup[slot]:.2f}x" if whole.speedup else None,
        )
        for slot, conditional in enumerate(whole.conditional)
    )
    speedup = f"Speed-up,\n{'verified' if is_verified else 'teacher-forced'}"
    headers = ("Slot", "Marginal", "Survival\n(vLLM)", "Conditional\n(EAGLE)", "Survival,\n95% interval", speedup)
    table = Table(headers, rows).without_empty_columns()
    return Section("Acceptance by slot", [charts.slots_by_depth(report), table, Note(note)])


def _verified_by_depth(report: AcceptanceReport) -> Section:
    rows = (
        (
            bucket.label,
            f"{bucket.tokens_per_round:.2f}",
            bounds(bucket.tokens_per_round_interval),
            f"{bucket.survival[0]:.3f}",
            f"{bucket.survival[-1]:.3f}",
            f"{bucket.n:,}",
        )
        for bucket in report.buckets
    )
    headers = ("Depth", "Tokens\na round", "95% interval", "First draft\naccepted", "All drafts\naccepted", "Rows")
    table = Table(headers, rows).without_empty_columns()
    return Section("Verified acceptance by depth", [charts.tokens_by_depth(report), table])


def _verified_differences(comparison: Comparison) -> Section:
    rows = (
        (
            span.label,
            f"{verified.tokens_per_round_delta:+.2f}",
            outcome(verified.verdict, verified.tokens_per_round_delta),
            bounds(verified.tokens_per_round_delta_interval, "+.2f"),
            f"{verified.survival_deltas[0]:+.3f}",
            f"{span.n:,}",
        )
        for span in comparison.buckets
        if (verified := span.verified)
    )
    headers = ("Depth", "Tokens\na round", "Verdict", "95% interval", "First draft\naccepted", "Rows")
    table = Table(headers, rows, (0, 2)).without_empty_columns()
    return Section("Against the baseline, verified", [charts.verified_differences(comparison), table, _DEPTH_NOTE])


def _differences(report: AcceptanceReport, comparison: Comparison) -> Section:
    rows = (
        (
            span.label,
            f"{span.slot0_delta:+.3f}",
            outcome(span.verdict, span.slot0_delta),
            bounds(span.slot0_delta_interval, "+.3f"),
            f"{span.slot0_p_value:.2g}",
            f"{span.chain_delta:+.3f}",
            f"{span.target_agreement:.0%}",
            f"{span.n:,}",
        )
        for span in comparison.buckets
    )
    headers = ("Depth", "Slot 0", "Verdict", "95% interval", "p", "Chain", "Equal\ntargets", "Rows")
    chart = charts.differences(comparison, report.gate.noise_floor if report.gate else None)
    title = "Against the baseline, " + ("teacher-forced" if comparison.overall.verified else "by depth")
    return Section(title, [chart, Table(headers, rows, (0, 2)).without_empty_columns(), _DEPTH_NOTE])
