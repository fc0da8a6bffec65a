"""The page of an acceptance measurement."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.axes import Axes

from inferaudit.acceptance import wording
from inferaudit.acceptance.report import AcceptanceReport, Comparison, Span
from inferaudit.report import plots
from inferaudit.report.page import Page, Section, grid

_MAX_SLOTS = 7


def page(report: AcceptanceReport) -> Page:
    subject = report.files[0].path + (f" and {len(report.files) - 1:,} more" if len(report.files) > 1 else "")
    failed = report.gate is not None and not report.gate.passed
    gate = report.gate and wording.gate(report.gate)
    lines = [failed and gate, wording.comparison(report), wording.headline(report), wording.speedup(report), gate]
    answer, *advice = dict.fromkeys(line for line in lines if line)
    if report.comparison and not failed:
        overall = report.comparison.overall
        verdict = f"The difference from the baseline is {wording.VERDICTS[overall.verdict]}"
        answer, advice = f"{verdict}: {overall.slot0_delta:+.3f} in slot 0.", [answer, *advice]
    result = Page("acceptance", subject, "bad" if failed or not report.valid else "act", answer, advice)
    if whole := report.overall:
        rates = zip(whole.slots, whole.survival, whole.conditional, strict=True)
        rows = ((slot, *(None if rate is None else f"{rate:.3f}" for rate in own)) for slot, own in enumerate(rates))
        conventions = grid(("Slot", "Marginal", "Survival (vLLM)", "Conditional (EAGLE)"), rows)
        text = [f"{wording.CONVENTIONS} Bars are 95% intervals."]
        result.sections.append(Section("Acceptance by context depth", text, [_depth(report)], [conventions]))
    if report.comparison:
        changes = (
            (
                d.label,
                f"{d.n:,}",
                f"{d.slot0_delta:+.3f}",
                wording.interval(d.slot0_delta_interval, "+"),
                f"{d.slot0_p_value:.2g}",
                f"{d.target_agreement:.1%}",
                wording.VERDICTS[d.verdict],
            )
            for d in report.comparison.buckets
        )
        table = grid(("Depth", "n", "Slot 0", "95% interval", "McNemar p", "Targets agree", "Verdict"), changes)
        text = ["This arm minus the baseline, on the same positions. Buckets are not corrected for being many."]
        floor = report.gate.noise_floor if report.gate else None
        result.sections.append(Section("The paired difference", text, [_difference(report.comparison, floor)], [table]))
    return result


def _ticks(axes: Axes, spans: Sequence[Span], names: Sequence[str]) -> None:
    shown = range(0, len(spans), -(-len(spans) // 9))
    axes.set_xticks(shown, [f"{names[n]}\nn = {spans[n].n:,}" for n in shown])
    axes.set(xlabel="position in the context, tokens", xlim=(-0.5, len(spans) - 0.5))


def _depth(report: AcceptanceReport) -> str:
    figure, (axes,) = plots.canvas(height=4)
    slots, buckets = min(report.k, _MAX_SLOTS), report.buckets
    for slot in range(slots):
        rates = [bucket.slots[slot] for bucket in buckets]
        spread = plots.errors(rates, [bucket.slots_intervals[slot] for bucket in buckets])
        xs = [n + 0.04 * (slot - slots / 2) for n in range(len(buckets))]
        axes.errorbar(
            xs,
            rates,
            spread,
            fmt=f"{plots.MARKERS[slot]}-",
            color=plots.SERIES[slot],
            label=f"slot {slot}",
            elinewidth=1,
        )
    _ticks(axes, buckets, [bucket.label for bucket in buckets])
    axes.set(ylim=(0, 1), ylabel="marginal acceptance")
    figure.legend(loc="outside upper center", ncols=slots)
    return plots.svg(figure)


def _difference(comparison: Comparison, noise_floor: float | None) -> str:
    figure, (axes,) = plots.canvas(height=3.4)
    spans = [*comparison.buckets, comparison.overall]
    for index, (name, key) in enumerate((("slot 0", "slot0_delta"), ("chain", "chain_delta"))):
        deltas = [getattr(span, key) for span in spans]
        spread = plots.errors(deltas, [getattr(span, f"{key}_interval") for span in spans])
        xs = [n + 0.12 * (index - 0.5) for n in range(len(spans))]
        axes.errorbar(xs, deltas, spread, fmt=plots.MARKERS[index], color=plots.SERIES[index], label=name)
    axes.axhline(0, color=plots.INK, lw=1)
    axes.axvline(len(spans) - 1.5, color=plots.GREY, lw=1)
    if noise_floor:
        axes.axhspan(-noise_floor, noise_floor, color=plots.GREY, alpha=0.25, lw=0, label="noise floor")
    _ticks(axes, spans, [*(span.label for span in comparison.buckets), "all"])
    axes.set_ylabel("difference in acceptance")
    figure.legend(loc="outside upper center", ncols=3)
    return plots.svg(figure)
