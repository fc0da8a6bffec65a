"""The page of a comparison of runs."""

from __future__ import annotations

from inferaudit.compare import wording
from inferaudit.compare.report import CompareReport
from inferaudit.report import plots
from inferaudit.report.page import Page, Section, grid, more

_MAX_POINTS, _MAX_NUMBERED = 1000, 40


def page(report: CompareReport) -> Page:
    axes = report.axes
    figures = list(dict.fromkeys(name for name in (axes.throughput, axes.latency, "goodput") if name))
    rows = (
        (
            number,
            group.label,
            group.repeats,
            *(wording.estimate(group.figures[name]) for name in figures),
            None if group.attainment is None else f"{group.attainment:.1%}",
            ", ".join(word for word, holds in (("best", group.best), ("front", group.pareto)) if holds),
        )
        for number, group in enumerate(report.groups, 1)
    )
    headers = ["#", "Group", "Runs", *(f"{wording.name(name)}, {wording.unit(name)}" for name in figures), "Good", ""]
    text = ["Means over each group's runs, with 95% intervals. A latency is the mean of the runs' percentiles."]
    drawn = [_front(report, axes.latency)] if axes.latency else []
    text += more(len(report.groups) - _MAX_POINTS, "groups")
    sections = [Section("Throughput against latency", text, drawn, [grid(headers, rows)])]
    if report.comparisons:
        changes = ((pair.group, pair.baseline, pair.verdict, wording.comparison(pair)) for pair in report.comparisons)
        sections.append(Section("Against the baseline", grids=[grid(("Group", "Baseline", "Gate", "Change"), changes)]))
    advice = wording.caveats(report) + ([] if report.passed is None else [wording.gate(report)])
    failed = report.passed is False or report.best is None or bool(report.gaps)
    return Page("compare", report.store, "bad" if failed else "act", wording.answer(report), advice, sections=sections)


def _front(report: CompareReport, latency: str) -> str:
    figure, (axes,) = plots.canvas(height=4.4)
    throughput = report.axes.throughput
    known = [
        (number, group, x, y)
        for number, group in enumerate(report.groups, 1)
        if (x := group.figures[latency]) and (y := group.figures[throughput])
    ]
    known = sorted(known, key=lambda point: (not point[1].best, not point[1].pareto))[:_MAX_POINTS]
    for on_front, colour, marker, name in (
        (False, plots.GREY, "o", "dominated"),
        (True, plots.BLUE, "D", "Pareto front"),
    ):
        own = sorted(((x, y) for _, group, x, y in known if group.pareto == on_front), key=lambda point: point[0].mean)
        if own:
            xs, ys = ([point[side].mean for point in own] for side in (0, 1))
            across, up = (plots.errors(means, [p[side].interval for p in own]) for side, means in enumerate((xs, ys)))
            axes.errorbar(xs, ys, up, across, fmt=marker + "-" * on_front, color=colour, label=name, elinewidth=1, ms=7)
    widest = max([1e-9, *(x.mean for _, _, x, _ in known)])
    tallest = max([1e-9, *(y.mean for _, _, _, y in known)])
    spots: dict[tuple[int, int], list[int]] = {}
    for index, (_, group, x, y) in enumerate(known[:_MAX_NUMBERED]):  # points that coincide share a label
        spots.setdefault((round(30 * x.mean / widest), round(20 * y.mean / tallest)), []).append(index)
        if group.best:
            axes.plot(x.mean, y.mean, "o", ms=18, mfc="none", mec=plots.GREEN, mew=2, label="best")
    for indexes in spots.values():
        _, _, x, y = known[indexes[0]]
        axes.annotate(
            ", ".join(f"#{known[n][0]}" for n in indexes[:4]),
            (x.mean, y.mean),
            (0, 13),
            textcoords="offset points",
            ha="center",
        )
    if limit := report.axes.latency_limit_ms:
        axes.axvline(limit, color=plots.RED, ls="--", label=f"SLO, {limit:,.10g} ms")
    axes.set(xlabel=f"{wording.name(latency)}, ms", ylabel=f"{wording.name(throughput)}, {wording.unit(throughput)}")
    axes.set(xlim=(0, 1.1 * max(widest, limit or 0)), ylim=(0, 1.15 * tallest))
    if known:
        figure.legend(loc="outside upper center", ncols=4)
    return plots.svg(figure)
