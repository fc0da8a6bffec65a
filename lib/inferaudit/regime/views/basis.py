"""What the headline rests on: the caveats that could change it, why the best config wins, and the SLO."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from inferaudit.regime.report import ConfigResult, RegimeReport
from inferaudit.regime.views import capacity
from inferaudit.regime.views.answer import Headline, miss_of_slo
from inferaudit.regime.views.names import FIGURES, full_name, main_workload, rate, rivals_of, slo_name
from inferaudit.regime.views.queueing import DECISIONS
from inferaudit.regime.views.tradeoffs import effects_of_limits, mns_as_noise
from inferaudit.text import count

_MAX_NAMED = 3


def paragraphs(report: RegimeReport, answer: Headline) -> list[str]:
    parts: list[Iterable[str]] = [
        _caveats(report, answer),
        _why(report, answer),
        _slo(report),
        _other_workloads(report),
    ]
    if report.decision_audit.regimes:
        parts.append([DECISIONS[report.decision]])
    return [text for sentences in parts if (text := " ".join(sentences))]


def _caveats(report: RegimeReport, answer: Headline) -> Iterator[str]:
    if answer.config and report.best_config and miss_of_slo(report, answer.config):
        rivals = [config for config in report.configs if config.workload == answer.config.workload]
        within = [config for config in rivals if config.meets_slo and not config.broken]
        if best := max(within, key=lambda config: config.objective_value, default=None):
            figure = rate(report, best.objective_value)
            yield f"The best config that meets the SLO: {full_name(report, best)}, with {figure}."
    if len(report.configs) == 1 and report.best_config:
        yield "There is only one config, so nothing was compared."
    if broken := [config for config in report.configs if config.broken]:
        named = _names(report, broken) if len(broken) <= _MAX_NAMED else count(len(broken), "config")
        yield f"Not ranked, since requests failed, came back empty or were cancelled: {named}."
    if (single := sum(config.repetitions == 1 for config in report.configs)) and len(report.configs) > 1:
        which = "Each config" if single == len(report.configs) else "Some configs" if single > 1 else "One config"
        yield f"{which} ran only once{' at a load' * (len(report.loads) > 1)}, so chance can decide a winner."


def _names(report: RegimeReport, configs: list[ConfigResult]) -> str:
    return "; ".join(full_name(report, config) for config in configs)


def _why(report: RegimeReport, answer: Headline) -> list[str]:
    if answer.by_load_held and answer.config:
        return [*mns_as_noise(rivals_of(report, answer.config)), *capacity.near_misses(report)][:_MAX_NAMED]
    if not (best := answer.config) or not any(load.best == best.config_id for load in report.loads):
        return []
    return effects_of_limits(report, rivals_of(report, best), best)


def _slo(report: RegimeReport) -> Iterator[str]:
    """Say which SLO the figures rest on."""
    figure = FIGURES[report.objective]
    if report.layout == "pilot":
        yield "Goodput counts the requests that met the sweep's own SLO, which was fixed when it ran."
    elif not report.slo:
        saved = "Goodput is as the benchmark client saved it, under whatever SLO the client was given."
        yield saved if figure == "goodput" else f"No SLO was given, so configs are ranked by {figure} alone."
        yield "To set one, in ms, add flags such as --slo ttft=500 --slo tpot=100."
    elif figure == "goodput":
        yield f"Goodput counts the requests that met your SLO: {slo_name(report.slo)}."
    else:
        if report.slo.limits():
            yield "Some results have no per-request latencies, so goodput is not known, and their percentiles decide."
        yield f"Only configs that meet your SLO in every run are ranked: {slo_name(report.slo)}."


def _other_workloads(report: RegimeReport) -> Iterator[str]:
    if len(report.workloads) > 1 and (main := main_workload(report)):
        others = [workload.name for workload in report.workloads if workload is not main]
        named = f" ({'; '.join(others)})" if len(others) <= _MAX_NAMED else ""
        yield f"The runs of {count(len(others), 'other workload')}{named} are ranked apart, not as rivals."
