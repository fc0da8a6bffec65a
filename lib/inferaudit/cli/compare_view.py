"""`inferaudit compare`: its terminal output."""

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say
from inferaudit.compare import wording
from inferaudit.compare.report import CompareReport, Group
from inferaudit.compare.runs import shown
from inferaudit.text import count

SHOWN, KEY_WIDTH = 30, 20
_MEETS = {True: "met", False: "missed", None: "unknown"}


def show(report: CompareReport) -> None:
    say(wording.answer(report), "bold")
    for caveat in wording.caveats(report):
        say(caveat)
    if report.passed is not None:
        say(wording.gate(report), "bold" if report.passed else "bold red")
    say()
    _groups(report)
    if report.comparisons:
        _comparisons(report)
    terminal.findings(report.findings, report.finding_counts)


def _groups(report: CompareReport) -> None:
    chosen = sorted(enumerate(report.groups, 1), key=lambda row: (not row[1].best, not row[1].pareto))[:SHOWN]
    groups = dict(sorted(chosen))
    keys = {number: " / ".join(map(shown, group.key.values())) or group.label for number, group in groups.items()}
    # Long keys would squeeze the figures, so they go below the table.
    inline = max(map(len, keys.values())) <= KEY_WIDTH
    wanted = (report.axes.throughput, report.axes.latency, "goodput")
    figures = [figure for figure in wanted if figure and any(group.figures[figure] for group in groups.values())]
    by = f", by {' / '.join(report.by)}" if report.by and inline else ""
    say(f"{count(report.runs, 'run')} in {count(len(report.groups), 'group')}{by}")
    headers = [f"{wording.name(figure).removesuffix(' throughput')}\n{wording.unit(figure)}" for figure in figures]
    terminal.table(
        ["group", "runs", *headers, *(["SLO"] if report.slo else []), ""],
        (
            [
                keys[number] if inline else f"#{number}",
                group.repeats,
                *(wording.estimate(group.figures[figure]) for figure in figures),
                *([_slo(group)] if report.slo else []),
                "failed" if group.all_failed_runs else " ".join(["best"] * group.best + ["*"] * group.pareto),
            ]
            for number, group in groups.items()
        ),
    )
    if len(report.groups) > SHOWN:
        say(f"And {count(len(report.groups) - SHOWN, 'more group')}: see --csv or --json, or merge them with --by.")
    say("Means over the runs, ± their 95% interval. * is the Pareto front.")
    if report.axes.latency:
        say(f"Latency is the mean of the runs' {wording.name(report.axes.latency)}, not a pooled percentile.")
    if "goodput" in figures and not report.slo:
        say("Goodput is each tool's own, under its own limits. Recompute it with --slo.")
    if not inline:
        say()
        for number, group in groups.items():
            say(f"#{number} {group.label}")


def _slo(group: Group) -> str:
    # Rounded down, so that a miss never reads as 95.0%.
    share = "" if group.attainment is None else f"{int(group.attainment * 1000 + 1e-9) / 10:g}% "
    return share + _MEETS[group.meets_slo]


def _comparisons(report: CompareReport) -> None:
    say()
    say("Against the baseline", "bold")
    for pair in sorted(report.comparisons, key=lambda pair: pair.verdict == "pass")[:SHOWN]:
        say(f"  {pair.group}{f': {pair.verdict}' if pair.verdict else ''}")
        say(f"    {wording.comparison(pair)}")
    if len(report.comparisons) > SHOWN:
        say(f"  and {len(report.comparisons) - SHOWN:,} more: see the report (--output or --json)")
