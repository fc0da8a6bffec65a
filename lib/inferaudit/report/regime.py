"""The page of a crossed-regime audit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np

from inferaudit.regime import wording
from inferaudit.regime.report import Regime, RegimeReport, Run
from inferaudit.report import plots
from inferaudit.report.page import MAX_SECTIONS, Page, Section, grid, more

_MAX_CONFIGS, _MAX_LEVELS = 30, 16
_SHARES = {
    "mns_exclusive_fraction": ("MNS alone", "mns"),
    "mbbt_exclusive_fraction": ("MBBT alone", "mbbt"),
    "both_fraction": ("both", "both"),
    "waiting_unresolved_fraction": ("queued under neither", "other"),
}


def page(report: RegimeReport) -> Page:
    advice = [*list(wording.recommendations(report))[-MAX_SECTIONS:], *wording.caveats(report)]
    decision = f"{wording.DECISIONS[report.decision]} ({report.decision})"
    if report.sanity.red_flags:
        flags = f"Failed checks: {', '.join(report.sanity.red_flags)}."
        return Page("regime", report.run_root, "bad", wording.DECISIONS[report.decision], [flags])
    configs: dict[str, list[Run]] = defaultdict(list)
    for run in report.runs:
        configs[run.config_id].append(run)
    best = report.best_config
    answer = f"Best config: {best.config_id}, at {best.goodput_req_s:.2f} req/s." if best else decision
    regimes = report.decision_audit.regimes
    gates = (row for name, regime in regimes.items() for row in _gates(name, regime, report))
    sections = [
        Section(
            "Goodput over the two limits",
            ["Median goodput, of the best config where several share a cell. Arrows are the recommendations."],
            [_goodput(configs, report)],
        ),
        Section(
            "What bound each step",
            [
                "The median share of a run's steps in which requests queued, by the limit that was reached.",
                *more(len(configs) - _MAX_CONFIGS, "configs"),
            ],
            [_shares(dict(list(configs.items())[:_MAX_CONFIGS]))],
        ),
    ]
    if regimes:
        sections.append(
            Section("The gates", grids=[grid(("Regime", "Gate", "Measured", "Needed", "Margin", "Result"), gates)])
        )
    advice = [line for line in advice if line != answer]
    return Page("regime", report.run_root, "act", answer, [*advice, decision], sections=sections)


def _goodput(configs: dict[str, list[Run]], report: RegimeReport) -> str:
    places = {name: (runs[0].mns or 0, runs[0].mbbt or 0) for name, runs in configs.items()}
    down, across = (sorted({place[side] for place in places.values()})[:_MAX_LEVELS] for side in (0, 1))
    at = {name: (across.index(b), down.index(m)) for name, (m, b) in places.items() if m in down and b in across}
    cells = np.full((len(down), len(across)), np.nan)
    for name, (x, y) in at.items():
        cells[y, x] = np.fmax(cells[y, x], median(run.outcome.slo_goodput_req_s for run in configs[name]))
    figure, (axes,) = plots.canvas(height=1.4 + 0.7 * min(len(down), 8))
    top = float(np.nanmax(np.append(cells, 1e-9)))
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, cells, cmap="Blues", vmin=-0.15 * top, vmax=top, edgecolors="white", linewidth=3)
    for (y, x), value in np.ndenumerate(cells):
        colour = plots.GREY if np.isnan(value) else "white" if value > 0.55 * top else plots.INK
        axes.text(
            x, y, "not run" if np.isnan(value) else f"{value:.2f}", ha="center", va="center", color=colour, size=11
        )
    for regime in report.decision_audit.regimes.values():
        if (
            regime.recommendation != "keep"
            and {regime.source, target := regime.actions[regime.recommendation]} <= at.keys()
        ):
            gap = 9 if regime.recommendation == "mns" else 28
            arrow = {"arrowstyle": "-|>", "color": plots.ORANGE, "lw": 2.5, "shrinkA": gap, "shrinkB": gap}
            axes.annotate("", at[target], at[regime.source], arrowprops=arrow)
    axes.set_xticks(range(len(across)), map(str, across))
    axes.set_yticks(range(len(down)), map(str, down))
    axes.set(xlabel="MBBT (max_num_batched_tokens)", ylabel="MNS (max_num_seqs)")
    axes.grid(False)
    figure.colorbar(mesh, label="req/s").ax.set_ylim(0, top)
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
