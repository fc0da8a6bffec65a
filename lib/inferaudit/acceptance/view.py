"""Acceptance in plain words: better or worse than the baseline, by how much, and at which depths."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from inferaudit.acceptance import plots
from inferaudit.acceptance.report import AcceptanceReport, Bucket, Comparison, Difference, Gate, Verdict
from inferaudit.stats.intervals import Interval
from inferaudit.view import Block, Note, Plot, Section, Table, View, first_errors

_CONVENTIONS = (
    "Slot 0 is the first draft token. Slot rates are marginal: earlier misses are ignored, so only slot 0 is "
    "comparable with live serving."
)


def view(report: AcceptanceReport) -> View:
    subject = report.files[0].path + (f" and {len(report.files) - 1:,} more" if len(report.files) > 1 else "")
    if (whole := report.overall) is None:
        remedy = "Restore those dumps, or replay their documents again."
        return View(subject, "No figures: the dumps have errors.", [*first_errors(report.findings), remedy])
    lines = [*(_against_baseline(report.comparison, whole) if report.comparison else ()), _rate(whole)]
    if report.gate:
        lines.insert(len(lines) if report.gate.passed else 0, _gate(report.gate))
    rates = zip(whole.slots, whole.survival, whole.conditional, strict=True)
    rows = ((slot, *(None if rate is None else f"{rate:.3f}" for rate in own)) for slot, own in enumerate(rates))
    conventions = Table(("Slot", "Marginal", "Survival (vLLM)", "Conditional (EAGLE)"), rows)
    sections = [Section("Acceptance by slot", [Plot(partial(plots.by_depth, report)), conventions, Note(_CONVENTIONS)])]
    if report.comparison:
        sections.append(_differences(report.comparison, report.gate))
    return View(subject, lines[0], [*lines[1:], _speedup(report)], sections, preamble=engine_table(report))


def engine_table(report: AcceptanceReport) -> str:
    """People diff this table against their engine's logs, so every byte is fixed."""
    lines = [f"{'ctx-bucket':>14} {'n':>7}" + "".join(f"  slot{slot}" for slot in range(report.k)) + "   chain"]
    for bucket in report.buckets:
        slots = "".join(f" {rate:6.3f}" for rate in bucket.slots)
        lines.append(f"{bucket.label:>14} {bucket.n:>7}{slots}   {bucket.chain:5.3f}")
    return "\n".join(lines)


def _interval(interval: Interval | None, form: str = "+.3f") -> str:
    return "none" if interval is None else f"{interval.low:{form}} to {interval.high:{form}}"


def _rate(whole: Bucket) -> str:
    return (
        f"The first draft token is accepted {whole.slots[0]:.1%} of the time (95% interval: "
        f"{_interval(whole.slots_intervals[0], '.1%')}) over {whole.n:,} positions. "
        f"A round gives {whole.tokens_per_round:.2f} tokens."
    )


def _outcome(verdict: Verdict, delta: float) -> str:
    words = {"within_noise": "within noise", "below_noise_floor": "below the gate's noise floor", "unknown": "unknown"}
    return words.get(verdict, "better" if delta > 0 else "worse")


def _depths(spans: list[Difference]) -> str:
    """Neighbouring buckets are named as one range."""
    ranges: list[tuple[int, int | None]] = []
    for span in spans:
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == span.lo else span.lo, span.hi))
    return " and ".join(f"{lo:,} to {hi:,}" if hi else f"{lo:,} and more" for lo, hi in ranges)


def _against_baseline(comparison: Comparison, whole: Bucket) -> Iterator[str]:
    overall = comparison.overall
    delta, outcome = overall.slot0_delta, _outcome(overall.verdict, overall.slot0_delta)
    if comparison.unpaired_rows:  # then the overall rate is not that of the paired rows
        change = f"the first draft token's acceptance changes by {100 * delta:+.1f} points on the paired rows"
    else:
        way = "against" if overall.verdict != "real" else "up from" if delta > 0 else "down from"
        change = (
            f"the first draft token is accepted {whole.slots[0]:.1%} of the time, {way} {whole.slots[0] - delta:.1%}"
        )
    if overall.verdict == "real":
        yield f"{outcome.capitalize()} than the baseline: {change}."
    else:
        yield f"No clear difference from the baseline: {change}, which is {outcome}."
    for wanted in ("worse", "better"):
        if own := [span for span in comparison.buckets if _outcome(span.verdict, span.slot0_delta) == wanted]:
            most = max(abs(span.slot0_delta) for span in own)
            caveat = "" if wanted == outcome else " With several depths tested, that may be chance."
            yield f"It is {wanted} at depths of {_depths(own)} tokens, by up to {100 * most:.1f} points.{caveat}"
    yield (
        f"The difference is {delta:+.3f} (95% interval: {_interval(overall.slot0_delta_interval)}; McNemar p = "
        f"{overall.slot0_p_value:.2g}) on {overall.n:,} paired rows. Over the whole chain of drafts it is "
        f"{overall.chain_delta:+.3f}: {_outcome(overall.chain_verdict, overall.chain_delta)}."
    )


def _speedup(report: AcceptanceReport) -> Block:
    if not (report.overall and (gains := report.overall.speedup)):
        return None
    listed = ", ".join(f"{gain:.2f}x with {length}" for length, gain in enumerate(gains, 1))
    best = f"Draft {gains.index(max(gains)) + 1}." if max(gains) > 1 else "Drafting does not pay."
    return f"Estimated speed-up at a draft cost of {report.draft_cost:g}: {listed} drafts. {best}"


def _gate(gate: Gate) -> str:
    if not gate.passed:
        return (
            f"Gate FAILED: {gate.positions_diff:,} positions and {gate.targets_diff:,} rows of targets depend "
            "on the chunk size. That is an offset bug: do not use these figures."
        )
    differing = f"{gate.slots_diff:,} of {gate.slots_all:,} draft slots differ"
    return f"Gate passed. Noise floor: {differing} ({gate.noise_floor:.2%})."


def _differences(comparison: Comparison, gate: Gate | None) -> Section:
    rows = (
        (
            own.label,
            _outcome(own.verdict, own.slot0_delta).split()[-1],
            f"{own.n:,}",
            f"{own.slot0_delta:+.3f}",
            _interval(own.slot0_delta_interval),
            f"{own.slot0_p_value:.2g}",
            f"{own.chain_delta:+.3f}",
            f"{own.target_agreement:.0%}",
        )
        for own in comparison.buckets
    )
    table = Table(("Depth", "Verdict", "n", "Slot 0", "95% interval", "p", "Chain", "Equal\ntargets"), rows, 2)
    note = "This arm minus the baseline, on the same positions. Depths are tested one by one: trust the overall line."
    plot = Plot(partial(plots.differences, comparison, gate.noise_floor if gate else None))
    return Section("Against the baseline, by depth", [plot, table, Note(note)])
