"""The configs of one load, from the best down, and the changes between them."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.regime.ranking import against_slo, why_not_ranked
from inferaudit.regime.report import Change, ConfigResult, RegimeReport
from inferaudit.regime.views.names import (
    UNITS,
    amount,
    config_name,
    duration,
    latency_name,
    name_among,
    shown_latencies,
)
from inferaudit.text import number
from inferaudit.view import MAX_ROWS, Table

_READ_IN_ORDER = 8


def slo_limits(report: RegimeReport, configs: Sequence[ConfigResult]) -> dict[str, float]:
    """Return the SLO's limits in ms, by the latency that shows each."""
    return {key: limit for config in configs if report.slo for key, _, limit in against_slo(config, report.slo)}


def main_latencies(report: RegimeReport, configs: Sequence[ConfigResult]) -> list[str]:
    """Return the latencies that the SLO limits, filled up to two with the usual ones."""
    limited = list(slo_limits(report, configs))
    covered = {key.partition("_")[0] for key in limited}
    usual = [key for key in shown_latencies(configs) if key.partition("_")[0] not in covered]
    return [*limited, *usual][: max(2, len(limited))]


def best_first(report: RegimeReport, configs: Sequence[ConfigResult], first: ConfigResult | None) -> list[ConfigResult]:
    return sorted(configs, key=lambda c: (c is not first, bool(why_not_ranked(c, report.slo)), -c.objective_value))


def fault(report: RegimeReport, config: ConfigResult) -> str | None:
    if config.broken:
        return "broken"
    if config.meets_slo is False:
        return "misses SLO"
    return "SLO unknown" if report.slo and config.meets_slo is None else None


def standing(report: RegimeReport, config: ConfigResult, best: ConfigResult | None) -> str | None:
    if why := fault(report, config):
        return why
    if not best or not best.objective_value:
        return None
    if config is best:
        return "highest"
    is_tied = any(
        workload.best == best.config_id and config.config_id in workload.too_close_to_call
        for workload in report.workloads
    )
    # Only a config that was set aside, such as for a doubtful run, can be ahead of the best.
    behind = 1 - config.objective_value / best.objective_value
    return "not ranked" if behind < 0 else "ties" if is_tied else f"{behind:.0%} less"


def of_configs(report: RegimeReport, configs: Sequence[ConfigResult], first: ConfigResult | None) -> Table:
    """`first` is the best config or, if none meets the SLO, the nearest."""
    keys = main_latencies(report, configs)
    rows = [
        (
            name_among(report, config, configs),
            amount(report, config.objective_value),
            *(number(config.latencies_ms.get(key)) for key in keys),
            config.repetitions,
            standing(report, config, first if len(configs) > 1 else None),
        )
        for config in best_first(report, configs, first)[:MAX_ROWS]
    ]
    headers = "Config", UNITS[report.objective], *(f"{latency_name(key)},\nms" for key in keys), "Runs", "Result"
    return Table(headers, rows, (0, len(headers) - 1)).without_empty_columns()


def of_changes(report: RegimeReport, configs: Sequence[ConfigResult]) -> Table:
    """Changes that paid come first. Those of an MNS that was never reached come last, since they show only noise."""
    by_id, keys = {config.config_id: config for config in configs}, main_latencies(report, configs)
    changes = [change for change in report.changes if change.source in by_id]
    by_gain = len(changes) > _READ_IN_ORDER
    changes.sort(key=lambda change: (not change.paid, change.limit_never_reached, -(change.gain or 0) * by_gain))

    def latency(change: Change, key: str) -> str | None:
        moved = change.latencies_ms.get(key)
        return f"{duration(moved.before)} -> {duration(moved.after)}" if moved else None

    def paid(change: Change) -> str:
        if not change.paid:
            return "never reached" if change.limit_never_reached else "no"
        return fault(report, by_id[change.target]) or "yes"

    rows = [
        (
            config_name(report, by_id[change.source]),
            f"{change.limit.upper()} {change.to}",
            paid(change),
            None if change.gain is None else f"{change.gain:+,.1%}",
            *(latency(change, key) for key in keys),
        )
        for change in changes[:MAX_ROWS]
    ]
    headers = "From", "To", "Paid", "Gain", *map(latency_name, keys)
    return Table(headers, rows, 3).without_empty_columns()
