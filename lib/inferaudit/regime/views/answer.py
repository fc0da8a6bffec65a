"""The headline of a sound sweep, and the one thing to do about it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from inferaudit.regime.ranking import distance_from_slo
from inferaudit.regime.report import ConfigResult, RegimeReport
from inferaudit.regime.views import capacity
from inferaudit.regime.views.names import (
    FIGURES,
    full_name,
    limits,
    main_workload,
    pairs,
    rate,
    rivals_of,
    server_flags,
    setup,
)
from inferaudit.regime.views.tradeoffs import latencies_against_slo
from inferaudit.text import count
from inferaudit.view import Block, Command


@dataclass(frozen=True)
class Headline:
    sentence: str
    next_step: Sequence[Block]
    config: ConfigResult | None = None
    """The config that the answer is about: the best or, if none meets the SLO, the nearest."""
    by_load_held: bool = False
    """Whether the highest load within the SLO decided."""


def answer_of(report: RegimeReport) -> Headline:
    by_id, main = {config.config_id: config for config in report.configs}, main_workload(report)
    best = by_id.get((report.best_config.config_id if report.best_config else main and main.best) or "")
    if best and (len(report.configs) > 1 or limits(best)):
        if len(report.workloads) > 1 and len(report.workloads) == len(report.configs):
            sentence = f"No config is best: each of the {len(by_id)} served another workload, so they are not rivals."
            return Headline(sentence, ["Run every config on the same model and requests, and repeat the audit."])
        return _best(report, best, f" for {main.name}" if main and len(report.workloads) > 1 else "")
    if near := [by_id[load.nearest_to_slo] for load in report.loads if load.nearest_to_slo]:
        nearest = min(near, key=lambda config: distance_from_slo(config, report.slo))
        named = full_name(report, nearest) + latencies_against_slo(report, nearest)
        lower = "Run the sweep again at a lower load, to find what one replica can hold."
        return Headline(f"No config meets the SLO: the nearest is {named}.", [lower], nearest)
    if report.slo and any(config.meets_slo is None and not config.broken for config in report.configs):
        how = "Run the sweep again, and save per-request latencies or the percentiles that your SLO limits."
        return Headline("No config is shown to meet the SLO: the results lack the latencies that it limits.", [how])
    if best:
        how = "Give the limits as labels. For names such as mns64_mbbt2048.json, add:"
        labels = Command(r"--label-from 'mns(?P<mns>\d+)_mbbt(?P<mbbt>\d+)'")
        return Headline("The runs do not state their limits, so no config can be named.", [how, labels])
    remedy = "Find the cause in the client's output and the server's log, and run the sweep again."
    return Headline("Every config had failed or empty requests, so none is best.", [remedy])


def _best(report: RegimeReport, best: ConfigResult, scope: str) -> Headline:
    by_load_held = capacity.leads(report, best)
    if by_load_held and (tie := capacity.tie(report, scope)):
        sentence, step = tie
        advice = f"Any of them will do, until finer loads tell them apart. For {full_name(report, best)}, use"
        return Headline(sentence, [step] if step else _how_to_use(report, best, advice), best, by_load_held)
    leader = f"{full_name(report, best)}, with {rate(report, best.objective_value)} of {FIGURES[report.objective]}"
    sentence = f"Best config{scope}: {leader}"
    advice = "It ran only once, so repeat the runs. If it still wins, use" if best.repetitions == 1 else "Use"
    if by_load_held:
        sentence += f"; it holds {capacity.highest_rate(report)} within the SLO"
    if ties := _ties(report, best):
        others = full_name(report, ties[0]) if len(ties) == 1 else count(len(ties), "other config")
        sentence = f"No config is shown to be best{scope}: {leader}, ties with {others}"
        advice = "Any of the tied configs will do, until repeats tell them apart. For the first, use"
    next_step = _how_to_use(report, best, advice)
    if miss := miss_of_slo(report, best):
        sentence += f", but {miss}"
        next_step = _how_to_use(report, best, "For it to meet the SLO, lower the load or add capacity. Then use")
    return Headline(f"{sentence}.", next_step, best, by_load_held)


def _ties(report: RegimeReport, best: ConfigResult) -> list[ConfigResult]:
    close = {name for workload in report.workloads for name in workload.too_close_to_call}
    return [config for config in rivals_of(report, best) if config.config_id in close]


def miss_of_slo(report: RegimeReport, config: ConfigResult) -> str | None:
    """Say how a config misses the SLO, if it does. Even the one with the most goodput can."""
    if config.meets_slo is not False:
        return None
    share = min(run.outcome.pass_rate or 0 for run in report.runs if run.config_id == config.config_id)
    percent = math.floor(round(1000 * share, 6)) / 10  # rounded down, so that a near miss shows
    return f"it misses the SLO: {percent:g}% of its requests met it{' in its worst run' * (config.repetitions > 1)}"


def _how_to_use(report: RegimeReport, best: ConfigResult, advice: str) -> list[Block]:
    """Give the config's flags. If its GPU, checkpoint or drafter differs from its rivals', name its server too."""
    rivals = rivals_of(report, best)
    if len(report.configs) == 1:
        return ["Run the same load with other limits, and audit all the results together."]
    flags = server_flags(report, {"mns": best.mns, "mbbt": best.mbbt} | best.settings)
    if apart := {key: value for key, value in setup(best, rivals).items() if value is not None}:
        path = next(run.result_path for run in report.runs if run.config_id == best.config_id)
        server = f"{advice} the server of {path}, which has {', '.join(pairs(apart))}"
        return [f"{server}, and:", Command(flags)] if flags else [f"{server}."]
    if flags:
        return [f"{advice} these {'settings' if best.settings else 'limits'} on your server:", Command(flags)]
    return [f"{advice} {full_name(report, best)}."]
