"""How configs, loads and figures are written in the answer."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from inferaudit.engines.accepted import vllm_words
from inferaudit.engines.settings import argument_of, role_of
from inferaudit.redaction import is_digest
from inferaudit.regime.report import ACTIONS, ConfigResult, RegimeReport, ServerLog
from inferaudit.results.parameters import Parameter
from inferaudit.results.slo import Slo
from inferaudit.runs.groups.variants import VARIANT
from inferaudit.runs.report import Workload

FIGURES = {"goodput": "goodput", "output_throughput": "output throughput", "request_throughput": "request throughput"}
UNITS = {"goodput": "req/s", "output_throughput": "tok/s", "request_throughput": "req/s"}
_MAX_PARAMETERS = 2
_NAMING_KEYS = ("name", VARIANT, "engine", "tag")
_NO_LIMITS = "limits unknown"


def amount(report: RegimeReport, value: float) -> str:
    return f"{value:,.0f}" if report.objective == "output_throughput" and value >= 100 else f"{value:,.2f}"


def rate(report: RegimeReport, value: float) -> str:
    return f"{amount(report, value)} {UNITS[report.objective]}"


def duration(ms: float) -> str:
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 100 else f"{ms:.1f} ms"


def latency_name(key: str) -> str:
    latency, rank = key.split("_")
    return f"{latency.upper()} {rank}"


def slo_name(slo: Slo) -> str:
    named = ((*name.removesuffix("_ms").partition("_"), ms) for name, ms in (slo.limits() | slo.statistics).items())
    return " and ".join(
        f"{latency.upper()}{' ' * bool(stat)}{stat} at most {ms:,.10g} ms" for latency, _, stat, ms in named
    )


def main_workload(report: RegimeReport) -> Workload | None:
    """Return the workload that the answer leads with: of those that have a best config, the one with the most runs."""
    runs = Counter(config.workload for config in report.configs for _ in range(config.repetitions))
    return max(report.workloads, key=lambda workload: (bool(workload.best), runs[workload.number]), default=None)


def server_flags(report: RegimeReport, settings: Mapping[str, Parameter]) -> str:
    """Return the engine's own flags for these settings. One that is unset, hidden or another engine's is left out."""
    known = {name: value for key, value in settings.items() if (name := argument_of(key, report.engine))}
    return shlex.join(vllm_words({k: v for k, v in known.items() if v is not None and not is_digest(str(v))}))


def pairs(parameters: Mapping[str, Parameter]) -> list[str]:
    return [f"{key} {'default' if value is None else value}" for key, value in parameters.items()]


def _distinguishing(parameters: dict[str, Parameter], others: Sequence[dict[str, Parameter]]) -> list[str]:
    """Name all parameters if there are few, and otherwise just enough to tell them from the others."""
    if len(parameters) <= _MAX_PARAMETERS:
        return pairs(parameters)
    keys = sorted(parameters, key=lambda key: (parameters[key] is None, key not in _NAMING_KEYS, "." in key))
    chosen = keys[:1]
    for other in others:
        if all(other.get(key) == parameters[key] for key in chosen):
            chosen += [key for key in keys if other.get(key) != parameters[key]][:1]
    return pairs({key: parameters[key] for key in chosen})


def traffic(config: ConfigResult) -> dict[str, Parameter]:
    """Return a config's request rate and concurrency."""
    return {key: value for key, value in config.load.items() if role_of(key) == "load"}


def setup(config: ConfigResult, others: Sequence[ConfigResult]) -> dict[str, Parameter]:
    """Return what sets a config apart besides limits, tuning and traffic, such as its GPU."""
    differing = (key for key, value in config.load.items() if any(other.load.get(key) != value for other in others))
    return {key: config.load[key] for key in differing if role_of(key) != "load"}


def rivals_of(report: RegimeReport, config: ConfigResult) -> list[ConfigResult]:
    """Return the configs that ran this one's workload at its rate and concurrency, itself among them."""
    return [other for other in report.configs if (other.workload, traffic(other)) == (config.workload, traffic(config))]


def load_name(report: RegimeReport, load: dict[str, Parameter]) -> str:
    """Name a load by the parameters in which the loads differ."""
    number = next((config.workload for config in report.configs if config.load == load), 1)
    others = [config.load for config in report.configs if config.workload == number]
    differing = {k: v for k, v in load.items() if any(other.get(k) != v for other in others)}
    if len(report.workloads) > 1:
        return ", ".join([*_distinguishing(differing, others), report.workloads[number - 1].name])
    return ", ".join(_distinguishing(differing or load, others))


def limits(server: ConfigResult | ServerLog) -> dict[str, Parameter]:
    return {limit.upper(): value for limit in ACTIONS if (value := getattr(server, limit))}


def config_name(report: RegimeReport, config: ConfigResult) -> str:
    """Name a config by its limits, and by the settings in which it differs from most configs."""
    unusual = {
        key: value
        for key, value in config.settings.items()
        if 2 * sum(other.settings.get(key) == value for other in report.configs) <= len(report.configs)
        or (value is not None and any(other.settings.get(key) is None for other in report.configs))
    }
    settings = _distinguishing(unusual, [other.settings for other in report.configs])
    # A log states the limits that its server was given. One that was given none may still print its MBBT.
    logs = [log for log in report.logs if config.config_id in log.config_ids and log.settings]
    named = ", ".join(pairs(limits(config)))
    if logs and not any(map(limits, logs)):
        named = f"default limits ({named})" if named else "default limits"
    return ", ".join([named or _NO_LIMITS, *settings])


def name_among(report: RegimeReport, config: ConfigResult, rivals: Sequence[ConfigResult]) -> str:
    """Name a config among those at its load. A pilot's configs have names of their own."""
    name = config_name(report, config)
    if report.layout == "pilot":
        return f"{config.config_id} ({name})"
    apart = _distinguishing(setup(config, rivals), [rival.load for rival in rivals])
    is_shared = all((limits(rival), rival.settings) == (limits(config), config.settings) for rival in rivals)
    return ", ".join(apart if apart and (is_shared or name == _NO_LIMITS) else [name, *apart])


def full_name(report: RegimeReport, config: ConfigResult) -> str:
    """Name a config among all those of its workload."""
    loads = [traffic(other) for other in report.configs if other.workload == config.workload]
    differing = {key: value for key, value in traffic(config).items() if any(load.get(key) != value for load in loads)}
    name = name_among(report, config, rivals_of(report, config))
    return f"{name} at {', '.join(pairs(differing))}" if differing else name


def shown_latencies(configs: Sequence[ConfigResult]) -> list[str]:
    """Choose two latencies: TTFT p99 and TPOT p50, or else their nearest percentiles, or else E2E."""
    choices = (
        ("ttft_p99", "ttft_p95", "ttft_p50"),
        ("tpot_p50", "tpot_p95", "tpot_p99"),
        ("e2e_p99", "e2e_p95", "e2e_p50"),
    )
    known = (next((key for key in keys if any(key in c.latencies_ms for c in configs)), None) for keys in choices)
    return [key for key in known if key][:2]
