"""The comparison in plain words: the gate's verdict, the best group, and the runs that cannot be trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Literal

from inferaudit.compare.figures import name, unit
from inferaudit.compare.gate_view import gate_answer, gate_section
from inferaudit.compare.plots import pareto_front
from inferaudit.compare.report import CompareReport, Estimate, Group, describe_gaps, shown
from inferaudit.text import count
from inferaudit.view import Block, Note, Plot, Section, Table, View, more

_BROKEN = {"all_failed", "high_failure_rate", "empty_completions", "summary_mismatch"}
_MAX_LISTED, _NAME_WIDTH, _CELL_WIDTH = 20, 60, 20


def view(report: CompareReport) -> View:
    best = next((group for group in report.groups if group.best), None)
    lines = [*gate_answer(report), _best(report, best)]
    actions: list[Block] = [*lines[1:], *_caveats(report, best)]
    if best and len(best.label) > _NAME_WIDTH:
        actions.append(Note(f"The best group's settings: {best.label}"))
    sections = [gate_section(report), _broken_runs(report), *_groups(report)]
    tone: Literal["good", "act", "bad"] = "bad" if report.gaps or not best else "good" if report.passed else "act"
    return View(report.store, lines[0], actions, sections, tone)


def _estimate(value: Estimate | None) -> str | None:
    if value is None:
        return None
    digits = 0 if value.mean >= 100 else 1 if value.mean >= 10 else 2 if value.mean >= 0.1 or not value.mean else 4
    text = f"{value.mean:,.{digits}f}"
    if value.interval is None:
        return text
    margin, step = value.interval.high - value.mean, 10.0**-digits
    # A small margin must not be rounded to zero.
    return f"{text} ±{max(margin, step) if margin > 1e-9 * value.mean else 0:,.{digits}f}"


def _best(report: CompareReport, best: Group | None) -> str:
    limits = report.slo.limits() if report.slo else {}
    slo = ", ".join(f"{name(latency)} <= {limit:,.10g} ms" for latency, limit in limits.items())
    if best and (figure := report.best_by):
        scope = (" of the stored runs" if report.gaps else "") + (f" within {slo}" if slo else "")
        value = f"{name(figure)} {_estimate(best.figures[figure])} {unit(figure)}"
        return f"Best{scope}: {report.name_of(best.label)}, with {value}."
    if not slo:
        return f"No best group: none has a known throughput with {report.min_attainment:.0%} of requests completed."
    verb = "meets" if all(group.meets_slo is False for group in report.groups) else "is shown to meet"
    return f"No group {verb} {slo} for {report.min_attainment:.0%} of its requests."


def _caveats(report: CompareReport, best: Group | None) -> Iterator[str]:
    if report.gaps:
        yield describe_gaps(report.gaps)
        yield "Those runs could change this answer. Restore them or run them again, and ingest them."
    if close := report.too_close_to_call:
        rivals = f"{len(close):,} other groups" if close[1:] else report.name_of(close[0])
        yield f"Too close to call: {rivals}."
    if best and best.repeats == 1:
        yield "The best group ran once, so its spread is unknown."
    if best and report.slo and best.attainment is None:
        yield "It meets the SLOs by its saved percentiles: its requests are not stored."
    if report.slo and (unknown := sum(group.meets_slo is None for group in report.groups)):
        yield f"The runs of {unknown:,} of {len(report.groups):,} groups do not show whether they meet the SLOs."
    if "unequal_work" in report.finding_counts:
        yield "The runs did unequal work, so their figures are not like for like."
    if "mixed_group" in report.finding_counts:
        yield "Some groups mix runs with different settings."


def _broken_runs(report: CompareReport) -> Section:
    reasons: defaultdict[str, list[str]] = defaultdict(list)
    codes = _BROKEN | {gap.code for gap in report.gaps}
    for finding in report.findings:
        if finding.code in codes:
            reasons[finding.path or "A run"].append(finding.message)
    lines = [
        f"{'/'.join(path.split('/')[-3:])}: {'; '.join(messages[:3])}."
        for path, messages in list(reasons.items())[:_MAX_LISTED]
    ]
    return Section("Broken runs", [*lines, more(len(reasons) - _MAX_LISTED, "files")])


def _groups(report: CompareReport) -> list[Section]:
    axes, groups = report.axes, list(enumerate(report.groups, 1))
    if len(groups) > 16:  # a terminal shows only the first rows
        groups.sort(key=lambda row: (not row[1].best, not row[1].pareto))
    keys = {number: " / ".join(map(shown, group.key.values())) or group.label for number, group in groups}
    keys_fit = max(map(len, keys.values())) <= _CELL_WIDTH
    figures = [f for f in (axes.throughput, axes.latency, "goodput") if f and any(g.figures[f] for _, g in groups)]
    headers = [f"{name(figure).removesuffix(' throughput')}\n{unit(figure)}" for figure in figures]
    rows = (
        [
            f"#{number} {keys[number]}" if keys_fit else f"#{number}",
            *([_slo(group)] if report.slo else []),
            "failed" if group.all_failed_runs else "best" if group.best else "front" if group.pareto else "",
            group.repeats,
            *(_estimate(group.figures[figure]) for figure in figures),
        ]
        for number, group in groups
    )
    text_headers = ["Group", *(["SLO"] if report.slo else []), ""]
    note = 'Means over the runs, ± their 95% interval. "front" is the Pareto front.'
    if axes.latency:
        note += f" Latency is the mean of the runs' {name(axes.latency)}, not a pooled percentile."
    if "goodput" in figures and not report.slo:
        note += " Goodput is each tool's own, under its own limits. Recompute it with --slo."
    plot = Plot(partial(pareto_front, report, axes.latency)) if axes.latency else None
    by = f", by {' / '.join(report.by)}" if report.by and keys_fit else ""
    table = Table([*text_headers, "Runs", *headers], rows, len(text_headers))
    unnamed = [] if keys_fit else groups
    names = ((f"#{n}", group.label) for n, group in unnamed)
    settings = ((f"#{n}", group.label) for n, group in groups if len(group.label) > _NAME_WIDTH)
    return [
        Section(f"{count(report.runs, 'run')} in {count(len(groups), 'group')}{by}", [plot, table, Note(note)]),
        Section("Which group is which", [Table(("Group", "Name"), names, 2)]),
        Section("Settings in full", [Table(("Group", "Settings"), settings, 2)], page_only=True),
    ]


def _slo(group: Group) -> str:
    # Rounded down, so that a miss never reads as 95.0%.
    share = "" if group.attainment is None else f", {int(group.attainment * 1000 + 1e-9) / 10:g}% good"
    return {True: "met", False: "missed", None: "unknown"}[group.meets_slo] + share
