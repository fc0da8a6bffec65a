"""Which changes paid: each config against its neighbour in one limit, with all else equal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from inferaudit.findings import Findings
from inferaudit.regime.report import ACTIONS, Action, Change, ConfigResult, LatencyChange, Run
from inferaudit.split import grouped


def beats(value: float, source: float, margin: float) -> bool:
    """Whether `value` exceeds `source` by at least `margin`, which is a share of `source`."""
    return value > source and (value - source) / (source or value) >= margin


def mns_cannot_bind(config: ConfigResult) -> bool:
    """Whether the client's concurrency keeps the batch from ever exceeding MNS."""
    return bool(config.mns and config.concurrency and config.mns >= config.concurrency)


def series(configs: Sequence[ConfigResult], limit: Action) -> Iterator[list[ConfigResult]]:
    """Yield each set of two or more configs that differ in `limit` alone, in rising order."""
    groups = defaultdict(list)
    for config in configs:
        if getattr(config, limit):
            other_limit = config.mbbt if limit == "mns" else config.mns
            groups[other_limit, *config.load.items(), *config.settings.items()].append(config)
    return (sorted(group, key=lambda config: getattr(config, limit)) for group in groups.values() if len(group) > 1)


def find_changes(configs: Sequence[ConfigResult], runs: Sequence[Run], margin: float) -> list[Change]:
    values: dict[str, dict[int, float]] = defaultdict(dict)
    for run in runs:
        values[run.config_id][run.repetition] = run.value
    return [
        _change(source, target, limit, values[source.config_id], values[target.config_id], margin)
        for limit in ACTIONS
        for group in series(configs, limit)
        for source, target in pairwise(group)
        if getattr(source, limit) < getattr(target, limit)
    ]


def _change(
    source: ConfigResult,
    target: ConfigResult,
    limit: Action,
    before: dict[int, float],
    after: dict[int, float],
    margin: float,
) -> Change:
    # A repetition that only one side has is compared with the other side's median.
    always_better = all(
        beats(after.get(number, median(after.values())), before.get(number, median(before.values())), margin)
        for number in before | after
    )
    never_reached = limit == "mns" and mns_cannot_bind(source)
    crashed = bool(source.broken) and not source.objective_value  # a gain over a crash is no gain
    return Change.model_validate(
        {
            "source": source.config_id,
            "target": target.config_id,
            "limit": limit,
            "from": getattr(source, limit),
            "to": getattr(target, limit),
            "gain": target.objective_value / source.objective_value - 1 if source.objective_value > 1e-12 else None,
            "paid": always_better and not (never_reached or target.broken or crashed),
            "limit_never_reached": never_reached,
            "repetitions": min(len(before), len(after)),
            "latencies_ms": {
                name: LatencyChange(before=latency, after=target.latencies_ms[name])
                for name, latency in source.latencies_ms.items()
                if name in target.latencies_ms
            },
        }
    )


def warn_of_limits_never_reached(changes: Sequence[Change], runs: Sequence[Run], findings: Findings) -> None:
    """Warn once for each concurrency at which an MNS cannot be reached."""
    first_run = {run.config_id: run for run in reversed(runs)}
    sources = (first_run[change.source] for change in changes if change.limit_never_reached)
    for concurrency, source_runs in grouped(sources, lambda run: run.concurrency).items():
        lowest = min(source_runs, key=lambda run: run.mns or 0)
        message = (
            f"at a client concurrency of {concurrency}, an MNS of {lowest.mns} or more is never reached, so raising it "
            "cannot pay: test it at a higher concurrency"
        )
        findings.warn("limit_never_reached", message, lowest.result_path)
