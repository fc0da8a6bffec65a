"""The page of a crossed-regime audit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np

from inferaudit.regime import ranking, wording
from inferaudit.regime.changes import series
from inferaudit.regime.report import ACTIONS, Action, ConfigResult, LoadResult, Regime, RegimeReport, Run
from inferaudit.report import plots
from inferaudit.report.page import Page, Section, grid, more

_MAX_CONFIGS, _MAX_LEVELS = 30, 16
_SHARES = {
    "mns_exclusive_fraction": ("MNS alone", "mns"),
    "mbbt_exclusive_fraction": ("MBBT alone", "mbbt"),
    "both_fraction": ("both", "both"),
    "waiting_unresolved_fraction": ("queued under neither", "other"),
}


def page(report: RegimeReport) -> Page:
    if report.sanity.red_flags:
        flags = f"Failed checks: {', '.join(report.sanity.red_flags)}."
        return Page("regime", report.run_root, "bad", wording.DECISIONS[report.decision], [flags])
    report = ranking.with_comparisons(report)
    loads = wording.main_loads(report)
    advice = [*wording.recommendations(report)]
    if len(report.loads) == 1:
        advice += wording.about_load(report, loads[0])
    advice += [*wording.caveats(report), f"{wording.DECISIONS[report.decision]} ({report.decision})"]
    sections = [_load(report, load) for load in loads]
    tables = [wording.load_table(report)] if len(report.loads) > len(loads) else []
    sections += [
        Section(t.title, grids=[grid(t.headers, t.rows)]) for t in (*tables, wording.log_table(report)) if t.rows
    ]
    if report.evidence == "exact":
        sections += _telemetry(report)
    if recording := wording.recording(report):
        sections.append(Section("What recording would add", [recording[0]], commands=[recording[1]]))
    return Page("regime", report.run_root, "act", wording.headline(report), advice, sections=sections)


def _load(report: RegimeReport, load: LoadResult) -> Section:
    configs, figure = wording.configs_at(report, load), wording.OBJECTIVES[report.objective][0].capitalize()
    swept = [limit for limit in ACTIONS if len({getattr(config, limit) for config in configs} - {None}) > 1]
    text = list(wording.about_load(report, load)) if len(report.loads) > 1 else []
    title, drawn = figure, []
    if len(swept) == 2:
        title = f"{figure} over the two limits"
        text.append("Medians, of the best config where several share a cell. Arrows are the changes that paid.")
        drawn = [_heat_map(configs, report)]
    elif swept:
        title, drawn = f"{figure} and latency over {swept[0].upper()}", [_curves(configs, swept[0], report)]
    tables = wording.change_table(report, load), wording.config_table(report, load)
    at = f", at {wording.load_name(report, load.load)}" if load.load else ""
    return Section(title + at, text, drawn, [grid(table.headers, table.rows) for table in tables])


def _telemetry(report: RegimeReport) -> Iterator[Section]:
    configs: dict[str, list[Run]] = defaultdict(list)
    for run in report.runs:
        configs[run.config_id].append(run)
    yield Section(
        "What bound each step",
        [
            "The median share of a run's steps in which requests queued, by the limit that was reached.",
            *more(len(configs) - _MAX_CONFIGS, "configs"),
        ],
        [_shares(dict(list(configs.items())[:_MAX_CONFIGS]))],
    )
    if regimes := report.decision_audit.regimes:
        gates = (row for name, regime in regimes.items() for row in _gates(name, regime, report))
        yield Section("The gates", grids=[grid(("Regime", "Gate", "Measured", "Needed", "Margin", "Result"), gates)])


def _curves(configs: list[ConfigResult], limit: Action, report: RegimeReport) -> str:
    """The objective, and each latency that is shown, along the one limit that was swept."""
    keys, (name, unit) = wording.shown_latencies(configs), wording.OBJECTIVES[report.objective]
    figure, panels = plots.canvas(columns=1 + len(keys), height=2.8)
    levels = sorted({getattr(config, limit) for config in configs} - {None})
    for group, colour in zip(series(configs, limit), plots.SERIES, strict=False):
        across = [levels.index(getattr(config, limit)) for config in group]
        panels[0].plot(across, [config.objective_value for config in group], "o-", color=colour)
        for axes, key in zip(panels[1:], keys, strict=True):
            axes.plot(across, [config.latencies_ms.get(key, np.nan) for config in group], "o-", color=colour)
    titles = [f"{name.capitalize()} ({unit})", *(f"{wording.latency_name(key)} (ms)" for key in keys)]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_xticks(range(len(levels)), map(str, levels), rotation=45 if len(levels) > 6 else 0)
        axes.set(title=title, xlabel=limit.upper(), ylim=(0, 1.08 * axes.get_ylim()[1]))
    return plots.svg(figure)


def _heat_map(configs: list[ConfigResult], report: RegimeReport) -> str:
    places = {config.config_id: (config.mns or 0, config.mbbt or 0) for config in configs}
    down, across = (sorted({place[side] for place in places.values()})[:_MAX_LEVELS] for side in (0, 1))
    at = {name: (across.index(b), down.index(m)) for name, (m, b) in places.items() if m in down and b in across}
    cells = np.full((len(down), len(across)), np.nan)
    for config in (config for config in configs if config.config_id in at):
        x, y = at[config.config_id]
        cells[y, x] = np.fmax(cells[y, x], config.objective_value)
    figure, (axes,) = plots.canvas(height=1.4 + 0.7 * min(len(down), 8))
    top = float(np.nanmax(np.append(cells, 1e-9)))
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, cells, cmap="Blues", vmin=-0.15 * top, vmax=top, edgecolors="white", linewidth=3)
    for (y, x), value in np.ndenumerate(cells):
        colour = plots.GREY if np.isnan(value) else "white" if value > 0.55 * top else plots.INK
        axes.text(
            x,
            y,
            "not run" if np.isnan(value) else wording.amount(report, value),
            ha="center",
            va="center",
            color=colour,
            size=11,
        )
    for change in report.changes:
        if change.paid and {change.source, change.target} <= at.keys():
            gap = 9 if change.limit == "mns" else 28
            arrow = {"arrowstyle": "-|>", "color": plots.ORANGE, "lw": 2.5, "shrinkA": gap, "shrinkB": gap}
            axes.annotate("", at[change.target], at[change.source], arrowprops=arrow)
    axes.set_xticks(range(len(across)), map(str, across))
    axes.set_yticks(range(len(down)), map(str, down))
    axes.set(xlabel="MBBT (max_num_batched_tokens)", ylabel="MNS (max_num_seqs)")
    axes.grid(False)
    figure.colorbar(mesh, label=wording.OBJECTIVES[report.objective][1]).ax.set_ylim(0, top)
    return plots.svg(figure)


def _shares(configs: dict[str, list[Run]]) -> str:
    figure, (axes,) = plots.canvas(height=1.2 + 0.36 * len(configs))
    left = np.zeros(len(configs))
    for key, (name, cause) in _SHARES.items():
        shares = [
            100 * median([getattr(r.binding, key) for r in runs if r.binding] or [0]) for runs in configs.values()
        ]
        axes.barh(range(len(configs)), shares, left=left, color=plots.CAUSES[cause], label=name)
        left += shares
    axes.set_yticks(range(len(configs)), map(plots.label, configs))
    axes.set(xlim=(0, 100), xlabel="% of steps")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4)
    return plots.svg(figure)


def _gates(name: str, regime: Regime, report: RegimeReport) -> Iterator[tuple[str, ...]]:
    def row(gate: str, value: float, needed: float, at_least: bool = True) -> tuple[str, ...]:
        margin = value - needed if at_least else needed - value
        result = "pass" if (margin >= 0 if at_least else margin > 0) else "FAIL" if at_least else "ambiguous"
        return (
            name,
            gate,
            f"{value:.1%}",
            f"{'at least' if at_least else 'under'} {needed:.1%}",
            f"{margin:+.1%}",
            result,
        )

    gates, repeats, winner = report.gates, regime.repetitions, regime.expected_winner
    if winner is None:
        yield name, "a winner in every repetition", "none", "-", "-", "not tested"
        return
    margins = [
        margin if r.observed_winner == winner else -margin
        for r in repeats
        if (margin := r.relative_winner_margin_over_source) is not None
    ]
    if margins:
        yield row(
            f"{winner.upper()} wins by (least, of the source's goodput)",
            min(margins),
            gates.minimum_relative_winner_margin,
        )
    own, other = regime.winning_exclusive_median or 0, regime.losing_exclusive_median or 0
    yield row("it binds alone", own, gates.minimum_exclusive_fraction)
    yield row(
        f"{gates.minimum_exclusive_ratio:g} times as often as the other", own, gates.minimum_exclusive_ratio * other
    )
    yield row(
        "repetitions predicted, in every phase",
        sum(r.prediction_correct and r.phase_stable for r in repeats) / len(repeats),
        1,
    )
    yield row("steps with no single cause", regime.ambiguity_median, regime.exclusive_gap_median, at_least=False)
    yield row("peak KV use", regime.kv_usage_max_median, gates.material_kv_usage, at_least=False)
    yield (
        name,
        "preemptions",
        "some" if regime.any_preemption else "none",
        "none",
        "-",
        "ambiguous" if regime.any_preemption else "pass",
    )
