"""Sentences about the configs of one load: which is best, and what each limit gains and costs."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.regime.changes import beats, mns_cannot_bind, series
from inferaudit.regime.ranking import against_slo, why_not_ranked
from inferaudit.regime.report import ACTIONS, Action, ConfigResult, LoadResult, RegimeReport
from inferaudit.regime.views.names import FIGURES, config_name, duration, latency_name, limits, pairs, rate
from inferaudit.regime.views.tables import main_latencies


def latencies_against_slo(report: RegimeReport, config: ConfigResult) -> str:
    near = against_slo(config, report.slo) if report.slo else ()
    parts = [f"{latency_name(key)} of {_against(ms, limit)}" for key, ms, limit in near]
    return f", with {' and '.join(parts)}" if parts else ""


def _against(ms: float, limit_ms: float) -> str:
    """Show more digits where rounding would hide a near miss."""
    if duration(ms) == duration(limit_ms):
        return f"{round(ms, 1):,.10g} ms against {limit_ms:,.10g} ms"
    return f"{duration(ms)} against {duration(limit_ms)}"


def about_load(report: RegimeReport, load: LoadResult, configs: list[ConfigResult]) -> Iterator[str]:
    by_id, margin = {config.config_id: config for config in configs}, report.gates.minimum_relative_winner_margin
    if load.nearest_to_slo and len(report.loads) > 1:
        nearest = by_id[load.nearest_to_slo]
        how_near = latencies_against_slo(report, nearest)
        yield f"No config meets the SLO: the nearest is {config_name(report, nearest)}{how_near}."
    elif load.nearest_to_slo and load.best:
        yield "No config served 95% of its requests within the SLO: lower the load, or add capacity."
    if not (load.best and load.smallest_within_margin) or len(configs) < 2:
        return
    best, smallest = by_id[load.best], by_id[load.smallest_within_margin]
    line = f"Highest: {config_name(report, best)} ({rate(report, best.objective_value)})."
    twins = [c for c in configs if mns_cannot_bind(c) and (c.mbbt, c.settings) == (best.mbbt, best.settings)]
    twin = min(twins, key=lambda config: config.mns or 0) if best in twins else best
    if not (best.mns or best.mbbt):
        yield line if best.settings else f"{line} Label its limits to compare them with the others'."
    elif smallest is best and twin is not best:
        yield (
            f"{line} Its lead over {config_name(report, twin)} ({rate(report, twin.objective_value)}) cannot come "
            "from MNS: repeat both runs, and check what else differed."
        )
    elif smallest is best:
        close = [c for c in configs if c is not best and not beats(best.objective_value, c.objective_value, margin)]
        within_slo = " and meets the SLO" if any(config.meets_slo is False for config in close) else ""
        yield f"{line} No smaller setting comes within {margin:.0%} of it{within_slo}."
    else:
        near = f"{config_name(report, smallest)} ({rate(report, smallest.objective_value)})"
        yield f"{line} Smallest setting within {margin:.0%} of it: {near}."
    for limit, group in _swept_through(configs, best).items():
        yield _effect_of_limit(report, group, best, limit)
        yield from _side_effects(report, group, limit)
    yield from _lowest_latencies(report, configs, best)
    yield from _other_settings(report, configs)


def _lowest_latencies(report: RegimeReport, configs: list[ConfigResult], best: ConfigResult) -> Iterator[str]:
    margin = report.gates.minimum_relative_winner_margin
    usable = [config for config in configs if not why_not_ranked(config, report.slo)]
    for key in main_latencies(report, configs):
        known = [config for config in usable if key in config.latencies_ms]
        lowest = min(known, key=lambda config: config.latencies_ms[key], default=best)
        if key in best.latencies_ms and beats(best.latencies_ms[key], lowest.latencies_ms[key], margin):
            yield (
                f"If {latency_name(key)} matters most: {config_name(report, lowest)} gives "
                f"{duration(lowest.latencies_ms[key])} against {duration(best.latencies_ms[key])}, "
                f"at {rate(report, lowest.objective_value)}."
            )


def effects_of_limits(report: RegimeReport, configs: list[ConfigResult], best: ConfigResult) -> list[str]:
    return [_effect_of_limit(report, group, best, limit) for limit, group in _swept_through(configs, best).items()]


def mns_as_noise(configs: list[ConfigResult]) -> Iterator[str]:
    if len(unreached := {config.mns or 0 for config in configs if mns_cannot_bind(config)}) > 1:
        yield f"An MNS of {min(unreached)} or more is never reached at this load: differences above it are noise."


def _swept_through(configs: list[ConfigResult], best: ConfigResult) -> dict[Action, list[ConfigResult]]:
    """Return, by limit, the best config and those that differ from it in that limit alone."""
    return {limit: group for limit in ACTIONS for group in series(configs, limit) if best in group}


def _effect_of_limit(report: RegimeReport, group: list[ConfigResult], best: ConfigResult, limit: Action) -> str:
    """Describe one limit over its whole range, since small gains can add up. `group` holds the best config."""
    lowest, name, figure = group[0], limit.upper(), FIGURES[report.objective]
    low, top, high = (getattr(config, limit) for config in (lowest, best, group[-1]))
    if limit == "mns" and mns_cannot_bind(lowest):
        return (
            f"MNS {low} to {high} made no real difference: at a concurrency of {lowest.concurrency} it is never "
            "reached, so those runs are repeats of one config."
        )
    margin = report.gates.minimum_relative_winner_margin
    unreached = [config for config in group if limit == "mns" and mns_cannot_bind(config)]
    if best in unreached and beats(best.objective_value, unreached[0].objective_value, margin):
        best, top = unreached[0], unreached[0].mns  # MNS gets no credit for a lead that it cannot have caused
    most = max(group, key=lambda config: config.objective_value)
    if why := why_not_ranked(most, report.slo):
        return f"{name} {getattr(most, limit)} has the most {figure} ({rate(report, most.objective_value)}), but {why}."
    if best is lowest:
        return f"Raising {name} above {low} gained nothing."
    if not beats(best.objective_value, lowest.objective_value, min(margin, 0.02)):
        return f"Raising {name} from {low} to {top} made no real difference to {figure}."
    start = lowest.objective_value
    gain = f"added {best.objective_value / start - 1:,.0%}" if start else "gave all the"
    return f"Raising {name} from {low} to {top} {gain} {figure}{_beyond(group, best, limit, margin)}."


def _beyond(group: list[ConfigResult], best: ConfigResult, limit: Action, margin: float) -> str:
    """End the sentence with what is known of still higher values."""
    highest, is_unreached = group[-1], limit == "mns" and mns_cannot_bind(best)
    if is_unreached and beats(highest.objective_value, best.objective_value, margin):
        return ""
    if best is not highest:
        after = highest.objective_value / best.objective_value - 1
        return (
            f"; it {'levels off' if after > -0.05 else 'falls'} after that ({after:+.0%} at {getattr(highest, limit)})"
        )
    if len(group) > 2 and not beats(best.objective_value, group[-2].objective_value, 0.02):
        return f"; it had levelled off by {getattr(group[-2], limit)}"
    return (
        "; a higher MNS cannot add more at this concurrency"
        if is_unreached
        else ", and was not tried higher with these settings"
    )


def _side_effects(report: RegimeReport, group: list[ConfigResult], limit: Action) -> Iterator[str]:
    lowest, highest, margin = group[0], group[-1], report.gates.minimum_relative_winner_margin
    unreached = [config for config in group if limit == "mns" and mns_cannot_bind(config)]
    if lowest in unreached:
        return
    yield from mns_as_noise(unreached)
    keys = [key for key in main_latencies(report, group) if key in lowest.latencies_ms and key in highest.latencies_ms]
    moves = [
        f"{latency_name(key)} from {duration(lowest.latencies_ms[key])} to {duration(highest.latencies_ms[key])}"
        for key in keys
    ]
    rose = any(beats(highest.latencies_ms[key], lowest.latencies_ms[key], margin) for key in keys)
    fell = any(beats(lowest.latencies_ms[key], highest.latencies_ms[key], margin) for key in keys)
    if rose or fell:
        span = f"From {getattr(lowest, limit)} to {getattr(highest, limit)}, {limit.upper()}"
        yield f"{span} {'trades latencies:' if rose and fell else 'takes'} {', '.join(moves)}."


def _other_settings(report: RegimeReport, configs: list[ConfigResult]) -> Iterator[str]:
    """Compare configs that have equal limits and differ in one other server setting."""
    first: dict[tuple[int | None, int | None], ConfigResult] = {}
    lines, margin = [], report.gates.minimum_relative_winner_margin
    for config in configs:
        other = first.setdefault((config.mns, config.mbbt), config)
        keys = [key for key in config.settings | other.settings if config.settings.get(key) != other.settings.get(key)]
        if len(keys) == 1 and other.objective_value:
            old, new = ("its default" if (v := c.settings.get(keys[0])) is None else v for c in (other, config))
            gain = config.objective_value / other.objective_value - 1
            effect = "made no real difference" if abs(gain) < margin else "mattered"
            where = ", ".join(pairs(limits(config)))
            lines.append(f"At {where}, {keys[0]} {new} in place of {old} {effect} ({gain:+.1%}).")
    yield from lines[:3]
