"""Each config's figures, and the best config at each load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from inferaudit.engines.settings import role_of
from inferaudit.regime.changes import beats, find_changes, mns_cannot_bind
from inferaudit.regime.report import BestConfig, ConfigResult, LoadResult, Objective, RegimeReport, Run
from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import FAULTS, Group
from inferaudit.runs.slo import all_hold
from inferaudit.runs.standings.ranking import only_winner, why_not_best
from inferaudit.split import grouped, split_by

_RANKS = "p50", "p95", "p99"


def config_results(report: RegimeReport, groups: Mapping[str, Group]) -> list[ConfigResult]:
    """`groups` has the runs behind each config of a stock sweep."""
    by_config = split_by(report.runs, lambda run: run.config_id)
    return [_config_result(runs, groups.get(runs[0].config_id), report.slo) for runs in by_config]


def _config_result(runs: list[Run], group: Group | None, slo: Slo | None) -> ConfigResult:
    first, by_run = runs[0], [_latencies(run) for run in runs]
    latencies = {
        name: median(of_run[name] for of_run in by_run)
        for name in by_run[0]
        if all(name in of_run for of_run in by_run)
    }
    # Without --slo, the SLO is the one that the sweep or its client was given.
    meets_slo = group.meets(slo) if group and slo else all_hold(run.outcome.feasible for run in runs)
    faults = group.codes.intersection(FAULTS) if group else set()
    if group and len(group.runs) > len(runs):
        faults.add("run_left_out")
    # Everything but limits and tuning counts as load, so configs on another GPU or label are not compared.
    tuning = {key: value for key, value in first.parameters.items() if role_of(key) == "tuning"}
    return ConfigResult(
        config_id=first.config_id,
        mns=first.mns,
        mbbt=first.mbbt,
        load={key: value for key, value in first.parameters.items() if key not in tuning},
        settings=tuning,
        concurrency=first.concurrency,
        repetitions=len(runs),
        objective_value=median(run.value for run in runs),
        latencies_ms=latencies,
        meets_slo=meets_slo,
        broken=sorted(faults),
        workload=group.workload if group else 1,
    )


def _latencies(run: Run) -> dict[str, float]:
    """Return a run's latencies in ms, by names such as `ttft_p99`."""
    measured = {"ttft": run.outcome.ttft_ms, "tpot": run.outcome.tpot_ms}
    latencies = {
        f"{name}_{rank}": getattr(percentiles, rank)
        for name, percentiles in measured.items()
        if percentiles
        for rank in _RANKS
    }
    return latencies | {name.removesuffix("_ms"): value for name, value in run.figures.items() if name.endswith("_ms")}


def against_slo(config: ConfigResult, slo: Slo) -> Iterator[tuple[str, float, float]]:
    """For each limit of the SLO, yield the latency that best matches it: its name, its value and the limit.

    For a limit on each request that is the p95, as 95% of requests must be good.
    """
    for name, limit in (slo.limits() | slo.statistics).items():
        keys = [name.removesuffix("_ms"), *(f"{name.partition('_')[0]}_{rank}" for rank in ("p95", "p99", "p50"))]
        if key := next((key for key in keys if key in config.latencies_ms), None):
            yield key, config.latencies_ms[key], limit


def load_results(
    configs: Sequence[ConfigResult], objective: Objective, slo: Slo | None, margin: float
) -> list[LoadResult]:
    by_load = grouped(configs, lambda config: tuple(config.load.items()))
    loads = []
    for load, at_load in sorted(by_load.items(), key=lambda item: [_in_order(value) for _, value in item[0]]):
        usable = [config for config in at_load if not config.broken]
        rivals = [config for config in at_load if not why_not_ranked(config, slo)]
        best = max(rivals, key=lambda config: config.objective_value, default=None)
        missed = bool(usable) and all(_misses_slo(config, objective) for config in usable)
        loads.append(
            LoadResult(
                load=dict(load),
                best=best.config_id if best else None,
                smallest_within_margin=_smallest(best, rivals, margin).config_id if best else None,
                nearest_to_slo=min(usable, key=lambda config: distance_from_slo(config, slo)).config_id
                if missed
                else None,
            )
        )
    return loads


def _in_order(value: object) -> tuple[bool, float, str]:
    return (False, value, "") if isinstance(value, int | float) else (True, 0, str(value))


def why_not_ranked(config: ConfigResult, slo: Slo | None) -> str | None:
    return why_not_best(config.broken, config.meets_slo, slo, config.objective_value)


def _misses_slo(config: ConfigResult, objective: Objective) -> bool:
    return config.meets_slo is False or (objective == "goodput" and not config.objective_value)


def distance_from_slo(config: ConfigResult, slo: Slo | None) -> tuple[float, float]:
    """Return a sort key, nearest first: the worst ratio of a latency to its limit, then the objective."""
    if slo is None:  # a saved goodput does not say what its limits were
        return -config.objective_value, config.latencies_ms.get("ttft_p95") or config.latencies_ms.get("ttft_p99", 0)
    ratios = [ms / limit for _, ms, limit in against_slo(config, slo)]
    return max(ratios, default=float("inf")), -config.objective_value


def _smallest(best: ConfigResult, rivals: Sequence[ConfigResult], margin: float) -> ConfigResult:
    """Return the lowest limits that the best config does not beat by the margin, and that meet the SLO if it does."""

    def typical_value(config: ConfigResult) -> float:
        # Values of MNS that cannot bind are repeats of one config, so take their median.
        if not mns_cannot_bind(config):
            return config.objective_value
        return median(c.objective_value for c in alike if c.mbbt == config.mbbt and mns_cannot_bind(c))

    alike = [config for config in rivals if config.settings == best.settings]
    near = (
        config
        for config in alike
        if (bool(config.mns), bool(config.mbbt)) == (bool(best.mns), bool(best.mbbt))
        and (config.meets_slo or not best.meets_slo)
        and not beats(best.objective_value, min(config.objective_value, typical_value(config)), margin)
    )
    return min([best, *near], key=lambda config: (config.mns or 0, config.mbbt or 0))


def best_config(report: RegimeReport) -> BestConfig | None:
    """Return None if workloads have a best each, or if all runs are of one config that no limit names."""
    winners = {only.best if (only := only_winner(report.workloads)) else None}
    winners = winners if report.workloads else {load.best for load in report.loads}
    best = max((c for c in report.configs if c.config_id in winners), key=lambda c: c.objective_value, default=None)
    if best is None or not (best.mns or best.mbbt or len(report.configs) > 1):
        return None
    goodput = best.objective_value if report.objective == "goodput" else None
    return BestConfig(config_id=best.config_id, goodput_req_s=goodput, objective_value=best.objective_value)


def with_comparisons(report: RegimeReport, groups: Mapping[str, Group]) -> RegimeReport:
    """Add the configs, changes and loads to a sound report that lacks them, as the earliest saved reports do."""
    if report.configs or report.sanity.red_flags:
        return report
    margin, configs = report.gates.minimum_relative_winner_margin, config_results(report, groups)
    loads = load_results(configs, report.objective, report.slo, margin)
    changes = find_changes(configs, report.runs, margin)
    report = report.model_copy(update={"configs": configs, "changes": changes, "loads": loads})
    return report.model_copy(update={"best_config": best_config(report)})
