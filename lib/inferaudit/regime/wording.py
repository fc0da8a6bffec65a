"""The audit's answer in plain words, and the rows of its tables, for the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.regime.changes import beats, mns_cannot_bind, series
from inferaudit.regime.report import ACTIONS, Action, Change, ConfigResult, Decision, LoadResult, RegimeReport
from inferaudit.text import count

FLAGS: dict[str, dict[Action, str]] = {
    "vllm": {"mns": "--max-num-seqs", "mbbt": "--max-num-batched-tokens"},
    "sglang": {"mns": "--max-running-requests", "mbbt": "--chunked-prefill-size"},
}
DECISIONS: dict[Decision, str] = {
    "STOP_DATA_INVALID": "The data failed the audit, so there is no recommendation. Mend or rerun what is listed.",
    "STOP_NO_STEP_RECORDS": "The results show how each config did. Without step records, they cannot show exactly why.",
    "STOP_WORKLOAD_NOT_CROSSED": "The sweep does not show each limit winning where it should, so it cannot test "
    "whether the telemetry predicts the winner.",
    "STOP_BINDING_NOT_PREDICTIVE": "The step telemetry did not clearly predict the better action. Go by measured "
    "goodput on this workload.",
    "OPEN_EXACT_ATTRIBUTION_ABLATION": "The step telemetry predicted the better action, but KV pressure or queueing "
    "with no single cause blurs why. Attribute the waiting exactly before relying on it.",
    "STOP_NO_NEW_INSTRUMENTATION_NEEDED": "The step telemetry predicted the better action every time. On this "
    "workload, it can tell you which limit to raise.",
}
OBJECTIVES = {
    "goodput": ("goodput", "req/s"),
    "output_throughput": ("output throughput", "tok/s"),
    "request_throughput": ("request throughput", "req/s"),
}
MAX_LINES, MAX_LOADS, MAX_NAMED = 8, 4, 4
_CAUSES = {
    "none": "rarely queued",
    "mns": "MNS reached",
    "mbbt": "MBBT used up",
    "both": "both limits reached",
    "kv": "KV cache full",
    "deferred": "deferred requests",
    "other": "neither limit",
    "unknown": "cannot tell",
}


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str | None]]
    text_columns: int = 1


def amount(report: RegimeReport, value: float) -> str:
    return f"{value:,.0f}" if report.objective == "output_throughput" and value >= 100 else f"{value:,.2f}"


def _rate(report: RegimeReport, value: float) -> str:
    return f"{amount(report, value)} {OBJECTIVES[report.objective][1]}"


def duration(ms: float) -> str:
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 100 else f"{ms:.1f} ms"


def latency_name(key: str) -> str:
    latency, rank = key.split("_")
    return f"{latency.upper()} {rank}"


def _pairs(parameters: dict[str, Parameter]) -> list[str]:
    return [f"{key} {'default' if value is None else value}" for key, value in parameters.items()]


def _telling_apart(own: dict[str, Parameter], others: Sequence[dict[str, Parameter]]) -> list[str]:
    """A short list whole. Of a long one, such as SGLang's server arguments, just enough to rule out the others."""
    if len(own) <= MAX_NAMED:
        return _pairs(own)
    keys = sorted(own, key=lambda key: (own[key] is None, "." in key))
    chosen = keys[:2]
    for other in others:
        if all(other.get(key) == own[key] for key in chosen):
            chosen += [key for key in keys if other.get(key) != own[key]][:1]
    rest = len(own) - len(chosen)
    return _pairs({key: own[key] for key in own if key in chosen}) + ([f"and {rest} more"] if rest else [])


def load_name(report: RegimeReport, load: dict[str, Parameter]) -> str:
    """Only what tells this load from the others."""
    differing = {k: v for k, v in load.items() if any(other.load.get(k) != v for other in report.loads)}
    return ", ".join(_telling_apart(differing or load, [other.load for other in report.loads]))


def config_name(report: RegimeReport, config: ConfigResult) -> str:
    """Its limits, and the settings in which it differs from most configs."""
    limits = [f"{limit.upper()} {value}" for limit in ACTIONS if (value := getattr(config, limit))]
    unusual = {
        key: value
        for key, value in config.settings.items()
        if 2 * sum(other.settings.get(key) == value for other in report.configs) <= len(report.configs)
    }
    settings = _telling_apart(unusual, [other.settings for other in report.configs])
    return ", ".join([*(limits or ["limits unknown"]), *settings])


def configs_at(report: RegimeReport, load: LoadResult) -> list[ConfigResult]:
    return [config for config in report.configs if config.load == load.load]


def shown_latencies(configs: Sequence[ConfigResult]) -> list[str]:
    """The tail of TTFT and the typical TPOT, or else the nearest that every config has; E2E where they are absent."""
    choices = (
        ("ttft_p99", "ttft_p95", "ttft_p50"),
        ("tpot_p50", "tpot_p95", "tpot_p99"),
        ("e2e_p99", "e2e_p95", "e2e_p50"),
    )
    known = (next((key for key in keys if any(key in c.latencies_ms for c in configs)), None) for keys in choices)
    return [key for key in known if key][:2]


def main_loads(report: RegimeReport) -> list[LoadResult]:
    """The heaviest first."""
    return report.loads[::-1][:MAX_LOADS]


def headline(report: RegimeReport) -> str:
    if report.sanity.red_flags:
        return DECISIONS[report.decision]
    by_id = {config.config_id: config for config in report.configs}
    if best := report.best_config:
        value = (best.goodput_req_s or 0) if best.objective_value is None else best.objective_value
        if len(report.loads) < 2:
            return f"Best config: {best.config_id}, at {_rate(report, value)}."
        config, figure = by_id[best.config_id], OBJECTIVES[report.objective][0]
        where = f"{config_name(report, config)} at {load_name(report, config.load)}"
        return f"Highest {figure}: {where}, with {_rate(report, value)}."
    if nearest := next((load.nearest_to_slo for load in report.loads if load.nearest_to_slo), None):
        return f"No config meets the SLO. Nearest: {nearest}{_latencies_against_slo(report, by_id[nearest])}."
    if not any(config.mns or config.mbbt for config in report.configs):
        return "The runs do not state their limits, so no config can be named. Give the limits as labels."
    return "Every config had failed or empty requests, so none is best."


def _latencies_against_slo(report: RegimeReport, config: ConfigResult) -> str:
    parts = []
    for column, limit in report.slo.limits().items() if report.slo else ():
        keys = (f"{column.removesuffix('_ms')}_{rank}" for rank in ("p95", "p99", "p50"))
        if key := next((key for key in keys if key in config.latencies_ms), None):
            parts.append(f"{latency_name(key)} of {duration(config.latencies_ms[key])} against {duration(limit)}")
    return f", with {' and '.join(parts)}" if parts else ""


def recommendations(report: RegimeReport) -> Iterator[str]:
    """The changes that paid, the largest first, and the regimes in which none did."""
    by_id, figure = {config.config_id: config for config in report.configs}, OBJECTIVES[report.objective][0]
    paid = [change for change in report.changes if change.paid]
    largest = sorted(paid, key=lambda change: -(float("inf") if change.gain is None else change.gain))[:MAX_LINES]
    for change in (change for change in paid if change in largest):
        source, target = by_id[change.source], by_id[change.target]
        name = change.source
        if len(report.loads) > 1:
            name = f"{config_name(report, source)} at {load_name(report, source.load)}"
        gain = f"{figure} {amount(report, source.objective_value)} -> {_rate(report, target.objective_value)}"
        yield f"{name}: raise {FLAGS[report.engine][change.limit]} from {change.from_value} to {change.to} ({gain})."
    if len(paid) > len(largest):
        yield f"Another {count(len(paid) - len(largest), 'change')} paid less."
    margin = report.gates.minimum_relative_winner_margin
    kept = [regime for regime in report.decision_audit.regimes.values() if regime.recommendation == "keep"]
    for regime in kept[:MAX_LINES] if report.best_config else ():
        yield f"{regime.source}: keep it. Raising a limit did not add {margin:.0%} {figure} in every repetition."
    if report.changes and report.best_config and not paid and not kept:
        yield f"No single raise of a limit added {margin:.0%} {figure}."


def about_load(report: RegimeReport, load: LoadResult) -> Iterator[str]:
    """The best config at one load, the smallest that is nearly as good, and what each limit trades."""
    configs = configs_at(report, load)
    by_id, margin = {config.config_id: config for config in configs}, report.gates.minimum_relative_winner_margin
    if load.nearest_to_slo and len(report.loads) > 1:
        nearest = by_id[load.nearest_to_slo]
        how_near = _latencies_against_slo(report, nearest)
        yield f"No config meets the SLO. Nearest: {config_name(report, nearest)}{how_near}."
    elif load.nearest_to_slo and load.best:
        yield "No config served 95% of its requests within the SLO: lower the load, or add capacity."
    if not (load.best and load.smallest_within_margin and report.best_config) or len(configs) < 2:
        return
    best, smallest = by_id[load.best], by_id[load.smallest_within_margin]
    line = f"Best: {config_name(report, best)} ({_rate(report, best.objective_value)})."
    twins = [c for c in configs if mns_cannot_bind(c) and (c.mbbt, c.settings) == (best.mbbt, best.settings)]
    twin = min(twins, key=lambda config: config.mns or 0) if best in twins else best
    if not (best.mns or best.mbbt):
        yield f"{line} Label its limits to compare them with the others'."
    elif smallest is best and twin is not best:
        yield (
            f"{line} Its lead over {config_name(report, twin)} ({_rate(report, twin.objective_value)}) cannot come "
            "from MNS: repeat both runs, and check what else differed."
        )
    elif smallest is best:
        yield f"{line} No smaller setting comes within {margin:.0%} of it."
    else:
        near = f"{config_name(report, smallest)} ({_rate(report, smallest.objective_value)})"
        yield f"{line} Smallest setting within {margin:.0%} of it: {near}."
    for limit in ACTIONS:
        if line_of_configs := next((group for group in series(configs, limit) if best in group), None):
            yield from _along(report, line_of_configs, best, limit)
    usable = [config for config in configs if not config.broken]
    for key in shown_latencies(configs):
        known = [config for config in usable if key in config.latencies_ms]
        lowest = min(known, key=lambda config: config.latencies_ms[key], default=best)
        if key in best.latencies_ms and beats(best.latencies_ms[key], lowest.latencies_ms[key], margin):
            yield (
                f"If {latency_name(key)} matters most: {config_name(report, lowest)} gives "
                f"{duration(lowest.latencies_ms[key])} against {duration(best.latencies_ms[key])}, "
                f"at {_rate(report, lowest.objective_value)}."
            )
    yield from _other_settings(report, configs)


def _along(report: RegimeReport, group: list[ConfigResult], best: ConfigResult, limit: Action) -> Iterator[str]:
    """What one limit did over its whole range, through the best config. Small steps can add up."""
    lowest, highest, name = group[0], group[-1], limit.upper()
    low, top, high = (getattr(config, limit) for config in (lowest, best, highest))
    figure = OBJECTIVES[report.objective][0]
    if limit == "mns" and mns_cannot_bind(lowest):
        yield (
            f"MNS {low} to {high} made no real difference: at a concurrency of {lowest.concurrency} it is never "
            "reached, so those runs are repeats of one config."
        )
        return
    margin = report.gates.minimum_relative_winner_margin
    idle = [config for config in group if limit == "mns" and mns_cannot_bind(config)]
    if best in idle and beats(best.objective_value, idle[0].objective_value, margin):
        best, top = idle[0], idle[0].mns  # MNS gets no credit for a lead that it cannot have caused
    if best is lowest:
        yield f"Raising {name} above {low} gained nothing."
    elif not beats(best.objective_value, lowest.objective_value, min(margin, 0.02)):
        yield f"Raising {name} from {low} to {top} made no real difference to {figure}."
    else:
        start = lowest.objective_value
        gain = f"added {best.objective_value / start - 1:.0%}" if start else "gave all the"
        if idle and best is idle[0] and beats(highest.objective_value, best.objective_value, margin):
            ending = ""
        elif best is not highest:
            after = highest.objective_value / best.objective_value - 1
            ending = f"; it {'levels off' if after > -0.05 else 'falls'} after that ({after:+.0%} at {high})"
        elif len(group) > 2 and not beats(best.objective_value, group[-2].objective_value, 0.02):
            ending = f"; it had levelled off by {getattr(group[-2], limit)}"
        elif best in idle:
            ending = "; a higher MNS cannot add more at this concurrency"
        else:
            ending = ", and no higher value was tried"
        yield f"Raising {name} from {low} to {top} {gain} {figure}{ending}."
    if len(idle) > 1:
        yield f"An MNS of {idle[0].mns} or more is never reached at this load: differences above it are noise."
    keys = [key for key in shown_latencies(group) if key in lowest.latencies_ms and key in highest.latencies_ms]
    moves = [
        f"{latency_name(key)} from {duration(lowest.latencies_ms[key])} to {duration(highest.latencies_ms[key])}"
        for key in keys
    ]
    rose = any(beats(highest.latencies_ms[key], lowest.latencies_ms[key], margin) for key in keys)
    fell = any(beats(lowest.latencies_ms[key], highest.latencies_ms[key], margin) for key in keys)
    if rose or fell:
        yield f"From {low} to {high}, {name} {'moves the wait:' if rose and fell else 'takes'} {', '.join(moves)}."


def _other_settings(report: RegimeReport, configs: list[ConfigResult]) -> Iterator[str]:
    """Configs with equal limits that differ in one other server setting."""
    first: dict[tuple[int | None, int | None], ConfigResult] = {}
    lines, margin = [], report.gates.minimum_relative_winner_margin
    for config in configs:
        other = first.setdefault((config.mns, config.mbbt), config)
        keys = [key for key in config.settings | other.settings if config.settings.get(key) != other.settings.get(key)]
        if len(keys) == 1 and other.objective_value:
            old, new = ("its default" if (v := c.settings.get(keys[0])) is None else v for c in (other, config))
            gain = config.objective_value / other.objective_value - 1
            effect = "made no real difference" if abs(gain) < margin else "mattered"
            limits = ", ".join(f"{limit.upper()} {value}" for limit in ACTIONS if (value := getattr(config, limit)))
            lines.append(f"At {limits}, {keys[0]} {new} in place of {old} {effect} ({gain:+.1%}).")
    yield from lines[:3]


def caveats(report: RegimeReport) -> Iterator[str]:
    audit, margin = report.decision_audit, report.gates.minimum_relative_winner_margin
    for log in [log for log in report.logs if log.failed_to_start][:3]:
        limits = {limit.upper(): value for limit in ACTIONS if (value := getattr(log, limit))}
        settings = ", ".join(_pairs(limits | log.settings))
        yield f"A server{f' with {settings}' if settings else ''} did not start: {log.failed_to_start} ({log.path})."
    if audit.missing_configs:
        yield f"To complete the design, add: {', '.join(audit.missing_configs)}."
    if audit.misleading_regimes:
        names = ", ".join(audit.misleading_regimes)
        gain = f"gained nothing (under {margin:.0%})"
        yield f"A limit binds, but raising it {gain}, in {audit.misleading_count} of the regimes: {names}."
    if len(report.configs) == 1 and report.best_config:
        yield "There is only one config, so nothing was compared."
    if len(report.configs) > 1 and not report.changes and report.best_config:
        keys = sorted({key for config in report.configs for key in config.load | config.settings})
        keys.sort(key=lambda key: "." in key)
        more = f" and {len(keys) - MAX_LINES} more" if len(keys) > MAX_LINES else ""
        others = f" They also differ in: {', '.join(keys[:MAX_LINES])}{more}." if keys else ""
        yield f"No two configs differ in one limit alone, so no change can be judged.{others}"
    if broken := [config.config_id for config in report.configs if config.broken]:
        yield f"Not ranked, since requests failed or came back empty: {', '.join(broken[:MAX_LINES])}."
    if report.finding_counts.get("slo_not_applied") and report.configs:
        yield "Some results have no per-request latencies, so goodput under your SLO is not known: " + (
            "the figures are the goodput that the client saved."
            if report.objective == "goodput"
            else "configs are ranked by throughput, less those whose saved percentiles miss the SLO."
        )
    if report.slo and report.objective != "goodput" and report.best_config:
        winners = {load.best for load in report.loads}
        if any(config.meets_slo is None for config in report.configs if config.config_id in winners):
            yield "A config named best may miss your SLO: its results have no p95 or p99 to check that against."
    if single := sum(config.repetitions == 1 for config in report.configs):
        which = "Each config" if single == len(report.configs) else count(single, "config")
        yield f"{which} has one repetition only, so chance can decide a winner.".replace("configs has", "configs have")


def recording(report: RegimeReport) -> tuple[str, str] | None:
    """For a sound sweep without step records: what they would add, and the command that turns them on."""
    if report.decision != "STOP_NO_STEP_RECORDS":
        return None
    explained = len({name for log in report.logs if log.verdict for name in log.config_ids})
    basis = (
        f"Evidence: {report.evidence} (server logs, for {explained} of {count(len(report.configs), 'config')})."
        if explained
        else "Evidence: none (results alone). Keep each server's log beside its results to learn why requests queued."
    )
    if report.engine == "sglang":
        how = "SGLang has no step recorder, but a log of every step would show which limit held the queue:"
        return f"{basis} {how}", "python -m sglang.launch_server --decode-log-interval 1 ... 2>&1 | tee server.log"
    how = (
        "Step records would show which limit held the queue at every step, and whether that predicts the change that "
        "pays. To record them, serve with this, keep the steps folder with the results, and benchmark with "
        "--save-detailed:"
    )
    return f"{basis} {how}", "INFERAUDIT_STEPS_DIR=steps vllm serve MODEL --scheduler-cls inferaudit.recorder.Scheduler"


def config_table(report: RegimeReport, load: LoadResult) -> Table:
    configs = configs_at(report, load)
    keys, unit = shown_latencies(configs), OBJECTIVES[report.objective][1]
    rows: list[list[str | None]] = [
        [
            config_name(report, config) + (" (best)" if config.config_id == load.best and report.best_config else ""),
            amount(report, config.objective_value),
            *(duration(config.latencies_ms[key]) if key in config.latencies_ms else None for key in keys),
            str(config.repetitions),
        ]
        for config in configs
    ]
    return Table("Configs", ["Config", unit, *map(latency_name, keys), "Runs"], rows)


def change_table(report: RegimeReport, load: LoadResult) -> Table:
    """Those that paid come first, and those of an MNS that was never reached last, since they show only noise."""
    by_id = {config.config_id: config for config in configs_at(report, load)}
    keys = shown_latencies(list(by_id.values()))
    changes = sorted(
        (c for c in report.changes if c.source in by_id), key=lambda c: (not c.paid, c.limit_never_reached)
    )
    if len(changes) > MAX_LINES:  # too many to read in the sweep's order
        changes.sort(key=lambda change: (not change.paid, change.limit_never_reached, -(change.gain or 0)))

    def latency(change: Change, key: str) -> str | None:
        moved = change.latencies_ms.get(key)
        return f"{duration(moved.before)} -> {duration(moved.after)}" if moved else None

    rows: list[list[str | None]] = [
        [
            config_name(report, by_id[change.source]),
            f"{change.limit.upper()} {change.to}",
            "yes" if change.paid else "never reached" if change.limit_never_reached else "no",
            None if change.gain is None else f"{change.gain:+.1%}",
            *(latency(change, key) for key in keys),
        ]
        for change in changes
    ]
    return Table("Changes", ["From", "To", "Paid", "Gain", *map(latency_name, keys)], rows, 3)


def log_table(report: RegimeReport) -> Table:
    by_id = {config.config_id: config for config in report.configs}
    rows: list[list[str | None]] = [
        [
            config_name(report, by_id[log.config_ids[0]]),
            _CAUSES.get(log.verdict, log.verdict),
            None if log.queued_fraction is None else f"{log.queued_fraction:.0%}",
            None if log.peak_running is None else f"{log.peak_running:,}",
            None if log.peak_kv_usage is None else f"{log.peak_kv_usage:.0%}",
        ]
        for log in sorted(report.logs, key=lambda log: (log.mns or 0, log.mbbt or 0))
        if log.verdict and log.config_ids and by_id
    ]
    headers = ["Server", "Queued because", "Queued", "Most running", "Peak KV"]
    return Table("What the server logs show, over all of a server's loads", headers, rows, 2)


def load_table(report: RegimeReport) -> Table:
    by_id = {config.config_id: config for config in report.configs}
    rows: list[list[str | None]] = [
        [
            load_name(report, load.load),
            *(config_name(report, by_id[name]) if name else None for name in (load.best, load.smallest_within_margin)),
            amount(report, by_id[load.best].objective_value) if load.best else None,
        ]
        for load in report.loads[::-1]
    ]
    smallest = f"Smallest within {report.gates.minimum_relative_winner_margin:.0%}"
    return Table("The best config at each load", ["Load", "Best", smallest, OBJECTIVES[report.objective][1]], rows, 3)
