"""The design of a stock sweep: which configs form regimes, and which would complete it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from inferaudit.findings import Findings
from inferaudit.regime.evidence import Design
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import ACTIONS, Action, Binding, Run
from inferaudit.results.parameters import Parameter
from inferaudit.split import grouped


@dataclass(frozen=True)
class Config:
    mns: int | None
    mbbt: int | None
    parameters: tuple[tuple[str, Parameter], ...] = ()

    @property
    def id(self) -> str:
        limits = [f"{action}{self.limit(action)}" for action in ACTIONS if self.limit(action)] or ["mns?_mbbt?"]
        return "_".join([*limits, *(f"{key}={value}" for key, value in self.parameters)])

    def limit(self, action: Action) -> int:
        return (self.mns if action == "mns" else self.mbbt) or 0

    def with_limit(self, action: Action, value: int) -> Config:
        return replace(self, mns=value) if action == "mns" else replace(self, mbbt=value)


def by_config(runs: Iterable[Run]) -> dict[Config, list[Run]]:
    with_limits = (run for run in runs if run.mns and run.mbbt)
    return grouped(with_limits, lambda run: Config(run.mns, run.mbbt, tuple(run.parameters.items())))


def _neighbour(source: Config, action: Action, configs: Iterable[Config]) -> Config | None:
    """Return the config with the next higher value of one limit, all else equal."""
    in_line = (config for config in configs if config.with_limit(action, source.limit(action)) == source)
    higher = (config for config in in_line if config.limit(action) > source.limit(action))
    return min(higher, key=lambda config: config.limit(action), default=None)


def find_designs(runs: Sequence[Run], findings: Findings) -> dict[str, Design]:
    configs, designs = by_config(runs), {}
    for source, repeats in configs.items():
        mns, mbbt = _neighbour(source, "mns", configs), _neighbour(source, "mbbt", configs)
        if mns is None or mbbt is None:
            continue
        numbers = [{run.repetition for run in configs[config]} for config in (source, mns, mbbt)]
        shared = sorted(set.intersection(*numbers))
        if any(len(of_config) > len(shared) for of_config in numbers):
            message = (
                f"the configs of regime {source.id} differ in their repetitions; it uses the {len(shared)} in common"
            )
            findings.warn("repetitions_differ", message, repeats[0].result_path)
        if shared:
            designs[source.id] = Design(source.id, {"mns": mns.id, "mbbt": mbbt.id}, shared)
    return designs


def binding_limit(bindings: Sequence[Binding], gates: Gates) -> Action | None:
    shares = {action: median(binding.exclusive_fraction(action) for binding in bindings) for action in ACTIONS}
    larger = max(ACTIONS, key=lambda action: shares[action])
    return larger if shares[larger] and shares[larger] >= gates.minimum_exclusive_fraction else None


def missing_configs(runs: Sequence[Run], lacking: Iterable[Action], gates: Gates) -> list[str]:
    """For each limit that wins nowhere, name the fewest configs that would give it a regime to win."""
    configs = by_config(runs)
    bindings = {config: [run.binding for run in repeats if run.binding] for config, repeats in configs.items()}
    missing: list[Config] = []
    for action in lacking:
        known = [*configs, *missing]
        bound = [config for config in configs if binding_limit(bindings[config], gates) == action]
        if options := [absent for source in bound if (absent := _absent(source, known))]:
            fewest = min(options, key=len)
            missing += fewest
        else:
            best = max(configs, key=lambda c: median(run.value for run in configs[c]))
            missing += _absent(_starved(best, action, bindings[best], known), known)
    return [config.id for config in missing]


def _absent(source: Config, known: Collection[Config]) -> list[Config]:
    """Return the configs that must be added for `source` to form a regime."""
    absent = [] if source in known else [source]
    for action in ACTIONS:
        if _neighbour(source, action, known) is None:
            # A value that the sweep already uses can serve two regimes.
            higher = [config.limit(action) for config in known if config.limit(action) > source.limit(action)]
            raised = source.with_limit(action, min(higher, default=2 * source.limit(action)))
            absent.append(raised)
    return absent


def _starved(best: Config, action: Action, bindings: Sequence[Binding], known: Collection[Config]) -> Config:
    """Return the best config with one limit set below its average use, so that the limit must bind."""
    shares = (b.running_utilization_mean if action == "mns" else b.token_utilization_mean for b in bindings)
    value = 1 << max(0, int(0.75 * median(shares) * best.limit(action)).bit_length() - 1)
    floor = 1 if action == "mns" else best.limit("mns")  # vLLM refuses an MBBT below MNS
    while value > floor and best.with_limit(action, value) in known:
        value //= 2
    return best.with_limit(action, max(floor, value))
