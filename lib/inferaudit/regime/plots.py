"""The objective over the limits that were swept, and which limit held the queue."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

import numpy as np

from inferaudit.plots import CAUSES, GREY, ORANGE, PAPER, SERIES, Canvas
from inferaudit.regime.changes import series
from inferaudit.regime.names import FIGURES, UNITS, amount, latency_name, shown_latencies
from inferaudit.regime.report import Action, Binding, ConfigResult, RegimeReport

MAX_CONFIGS, _MAX_LEVELS = 30, 16
_SHARES = {
    "mns_exclusive_fraction": ("MNS alone", "mns"),
    "mbbt_exclusive_fraction": ("MBBT alone", "mbbt"),
    "both_fraction": ("both", "both"),
    "waiting_unresolved_fraction": ("neither", "other"),
}


def curves(configs: list[ConfigResult], limit: Action, report: RegimeReport, canvas: Canvas) -> None:
    """Draw the objective and the latencies along the one limit that was swept."""
    keys, name, unit = shown_latencies(configs), FIGURES[report.objective], UNITS[report.objective]
    panels = canvas.panels(columns=1 + len(keys), height=2.8)
    levels = sorted({getattr(config, limit) for config in configs} - {None})
    for group, colour in zip(series(configs, limit), SERIES, strict=False):
        across = [levels.index(getattr(config, limit)) for config in group]
        panels[0].plot(across, [config.objective_value for config in group], "o-", color=colour)
        for axes, key in zip(panels[1:], keys, strict=True):
            axes.plot(across, [config.latencies_ms.get(key, np.nan) for config in group], "o-", color=colour)
    titles = [f"{name.capitalize()} ({unit})", *(f"{latency_name(key)} (ms)" for key in keys)]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_xticks(range(len(levels)), map(str, levels), rotation=45 if len(levels) > 6 else 0)
        axes.set(title=title, xlabel=limit.upper(), ylim=(0, 1.08 * axes.get_ylim()[1]))


def heat_map(configs: list[ConfigResult], report: RegimeReport, canvas: Canvas) -> None:
    places = {config.config_id: (config.mns or 0, config.mbbt or 0) for config in configs}
    down, across = (sorted({place[side] for place in places.values()})[:_MAX_LEVELS] for side in (0, 1))
    at = {name: (across.index(b), down.index(m)) for name, (m, b) in places.items() if m in down and b in across}
    cells = np.full((len(down), len(across)), np.nan)
    for config in (config for config in configs if config.config_id in at):
        x, y = at[config.config_id]
        cells[y, x] = np.fmax(cells[y, x], config.objective_value)
    (axes,) = canvas.panels(height=1.4 + 0.7 * min(len(down), 8))
    top = float(np.nanmax(np.append(cells, 1e-9)))
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    axes.pcolormesh(*edges, cells, cmap="Blues", vmin=-0.15 * top, vmax=top, edgecolors=PAPER, linewidth=3)
    crowded, size = len(across) > (6 if canvas.narrow else 12), 9 if canvas.narrow else 11
    for (y, x), value in np.ndenumerate(cells):
        colour = GREY if np.isnan(value) else "white" if value > 0.55 * top else "black"
        text = "not run" if np.isnan(value) else amount(report, value)
        axes.text(x, y, text, ha="center", va="center", color=colour, size=size, rotation=90 if crowded else 0)
    for change in report.changes:
        if change.paid and {change.source, change.target} <= at.keys():
            gap = 9 if change.limit == "mns" else 16 if canvas.narrow else 28
            arrow = {"arrowstyle": "-|>", "color": ORANGE, "lw": 2.5, "shrinkA": gap, "shrinkB": gap}
            axes.annotate("", at[change.target], at[change.source], arrowprops=arrow)
    axes.set_xticks(range(len(across)), map(str, across), rotation=90 if crowded else 0)
    axes.set_yticks(range(len(down)), map(str, down))
    axes.set(xlabel="MBBT (max_num_batched_tokens)", ylabel="MNS (max_num_seqs)")
    axes.grid(False)
    title = f"Best median {FIGURES[report.objective]} ({UNITS[report.objective]})"
    axes.set_title(f"{title}\nArrows are the changes that paid", size=size)


def bound_steps(report: RegimeReport, canvas: Canvas) -> None:
    bindings: dict[str, list[Binding]] = defaultdict(list)
    for run in report.runs:
        bindings[run.config_id] += [run.binding] if run.binding else []
    configs = list(bindings)[:MAX_CONFIGS]
    (axes,) = canvas.panels(height=1.2 + 0.36 * len(configs))
    left = np.zeros(len(configs))
    for key, (name, cause) in _SHARES.items():
        shares = [100 * median([getattr(own, key) for own in bindings[config]] or [0]) for config in configs]
        axes.barh(range(len(configs)), shares, left=left, color=CAUSES[cause], label=name)
        left += shares
    axes.set_yticks(range(len(configs)), map(canvas.label, configs))
    axes.set(xlim=(0, 100), xlabel="% of steps")
    axes.invert_yaxis()
    canvas.legend(4)
