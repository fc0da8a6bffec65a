"""Configs that ran at several loads, judged by the highest load that each holds within the SLO."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.regime.ranking import against_slo
from inferaudit.regime.report import ConfigResult, RegimeReport
from inferaudit.regime.views.names import amount, config_name, duration, latency_name, main_workload, rate
from inferaudit.runs.report import Curve, Point, Workload
from inferaudit.stats.noise import differ
from inferaudit.text import count, number
from inferaudit.view import Block, Note, Table

_MAX_NAMED = 3


def curves_of(report: RegimeReport, workload: Workload | None) -> list[Curve]:
    """Return a workload's curves, the one that sustains the highest rate within the SLO first."""
    rivals = [curve for curve in report.curves if report.slo and workload and curve.workload == workload.number]
    ids = {config.config_id for config in report.configs}
    whole = [curve for curve in rivals if all(point.group in ids for point in curve.points)]
    return sorted(whole, key=lambda curve: -(curve.max_rate_within_slo or 0))


def _rates(curves: list[Curve]) -> str:
    rates = sorted(curve.max_rate_within_slo or 0 for curve in curves)
    return " to ".join(dict.fromkeys(number(end) or "" for end in (rates[0], rates[-1]))) + " req/s"


def _held(curves: list[Curve]) -> str:
    """Say what these curves sustain, and the load that they were given, if that is one load and another figure."""
    held = _rates(curves)
    loads = {load_of(curve, curve.max_rate_point) for curve in curves if curve.max_rate_point}
    if len(loads) > 1 or (load := loads.pop()) == held:
        return held
    return (
        f"{held} (offered {load.removesuffix(' req/s')})" if curves[0].load == "request_rate" else f"{held} at {load}"
    )


def _config(report: RegimeReport, point: Point) -> ConfigResult:
    return next(config for config in report.configs if config.config_id == point.group)


def curve_name(report: RegimeReport, curve: Curve) -> str:
    """Name a curve by its config or, if another has the same limits and tuning, by its own name."""
    names = [
        config_name(report, _config(report, other.points[0]))
        for other in report.curves
        if other.workload == curve.workload
    ]
    name = config_name(report, _config(report, curve.points[0]))
    return curve.name if names.count(name) > 1 else name


def load_of(curve: Curve, point: Point) -> str:
    if curve.load == "concurrency":
        return f"concurrency {point.concurrency:g}" if point.concurrency else "unlimited concurrency"
    return f"{point.request_rate:g} req/s" if point.request_rate else "an unlimited rate"


def _first_not_held(curve: Curve) -> Point | None:
    above = curve.points[curve.points.index(curve.max_rate_point) + 1 :] if curve.max_rate_point else curve.points
    return next((point for point in above if not point.passed), None)


def _leaders(curves: list[Curve]) -> list[Curve]:
    """Return the curves whose sustained rate is within noise of the highest."""
    holding = [(held, curve) for curve in curves if (held := curve.max_rate_within_slo)]
    return [curve for held, curve in holding if not differ([held], [holding[0][0]])]


def _is_borderline(curve: Curve, leader: Curve) -> bool:
    """Whether it met the SLO at the leader's load in some repeats, and not in others."""
    stop, top = _first_not_held(curve), leader.max_rate_point
    is_same_load = stop and top and load_of(curve, stop) == load_of(leader, top)
    return bool(stop and is_same_load and stop.meets_slo is False and stop.repeats_within_slo)


def leads(report: RegimeReport, config: ConfigResult) -> bool:
    """Whether this config holds the highest load. One that ran at a single load is on no curve."""
    leaders = _leaders(curves_of(report, main_workload(report)))
    return any(point.group == config.config_id for curve in leaders for point in curve.points)


def highest_rate(report: RegimeReport) -> str:
    """Say what rate the leaders sustain."""
    return _held(_leaders(curves_of(report, main_workload(report))))


def key_figures(report: RegimeReport) -> dict[str, str | None]:
    leaders = _leaders(curves := curves_of(report, main_workload(report)))
    return {"Sustained within the SLO": _rates(leaders), "Configs that hold it": f"{len(leaders)} of {len(curves)}"}


def tie(report: RegimeReport, scope: str) -> tuple[str, str | None] | None:
    """If several configs sustain the highest rate, return the answer, and the next step unless it is to use one."""
    leaders = _leaders(curves := curves_of(report, main_workload(report)))
    if len(leaders) < 2:
        return None
    stops = {load_of(curve, stop) if (stop := _first_not_held(curve)) else None for curve in leaders}
    ending = f", and fail at {stop_at}" if len(stops) == 1 and (stop_at := stops.pop()) else ""
    held = f"{len(leaders)} of {len(curves)} configs hold {_held(leaders)} within the SLO{ending}"
    if all(curve.highest_load_passed for curve in leaders):
        return f"No config is shown to be best{scope}: {held}, the highest load tried.", "Try higher loads."
    if all(curve in leaders or _is_borderline(curve, leaders[0]) for curve in curves):
        top = number(leaders[0].max_rate_within_slo)
        more = f"For more than {top} req/s, add replicas or change the model or the GPU."
        return f"No setting that was tried raises the load that the server holds{scope}: {held}.", more
    return f"Several configs tie{scope}: {held}.", None


def near_misses(report: RegimeReport) -> Iterator[str]:
    """Name the configs that met the SLO at the leaders' load in some repeats, but not in all."""
    leaders = _leaders(curves := curves_of(report, main_workload(report)))
    for curve in curves[len(leaders) :] if leaders else ():
        if _is_borderline(curve, leaders[0]) and (stop := _first_not_held(curve)):
            yield f"{curve_name(report, curve)} is borderline: at {load_of(curve, stop)}, {_why(report, stop)}."


def held_by_best(report: RegimeReport, workload: Workload) -> str | None:
    if not (leaders := _leaders(curves_of(report, workload))):
        return None
    who = f"{count(len(leaders), 'config')} hold" if len(leaders) > 1 else f"{curve_name(report, leaders[0])} holds"
    return f"{who} {_held(leaders)}{', the highest load tried' * leaders[0].highest_load_passed}"


def _why(report: RegimeReport, point: Point) -> str:
    if point.broken or point.meets_slo is None:
        return "a run is broken" if point.broken else "the results do not show whether it met the SLO"
    if point.meets_slo:
        return "it did not keep up" if point.kept_up is False else "the run was too short to show that it kept up"
    config = _config(report, point)
    runs = [run for run in report.runs if run.config_id == config.config_id]
    over = [
        f"{latency_name(key)} {' and '.join(f'{ms:,.0f}' for ms in sorted(values)[-_MAX_NAMED:])} ms"
        for key, _, limit in (against_slo(config, report.slo) if report.slo else ())
        if max(values := [run.figures.get(f"{key}_ms", 0) for run in runs]) > limit
    ]
    missed = len(runs) - (point.repeats_within_slo or 0)
    what = f"{missed} of {len(runs)} runs missed the SLO" if point.repeats_within_slo else "it missed the SLO"
    return what + (f" ({', '.join(over)})" if over else "")


def _at_highest_load(report: RegimeReport, curves: list[Curve]) -> Iterator[str]:
    highest = max(curve.points[-1].request_rate or 0 for curve in curves)
    ends = {
        curve_name(report, c): _config(report, c.points[-1]) for c in curves if c.points[-1].request_rate == highest
    }
    if len(ends) < 2:
        return
    values = [config.objective_value for config in ends.values()]
    line = (
        f"At {highest:g} req/s, {len(ends)} configs give {amount(report, min(values))} to {rate(report, max(values))}."
    )
    tails = {
        name: config.latencies_ms["ttft_p99"] for name, config in ends.items() if "ttft_p99" in config.latencies_ms
    }
    if slow := {name: ms for name, ms in tails.items() if ms > 2 * min(tails.values())}:
        rest = max(ms for name, ms in tails.items() if name not in slow)
        named = " and ".join(f"{duration(ms)} with {name}" for name, ms in list(slow.items())[:_MAX_NAMED])
        line += f" TTFT p99 is {named}, against at most {duration(rest)} for the others."
    yield line


def table(report: RegimeReport, curves: list[Curve], explained: bool = False) -> Table:
    def row(curve: Curve) -> list[object]:
        top, stop = curve.max_rate_point, _first_not_held(curve)
        values: list[object] = [curve_name(report, curve), number(curve.max_rate_within_slo) if top else "none"]
        values += [top and load_of(curve, top), load_of(curve, stop) if stop else "none tried"]
        return values + [stop and _why(report, stop)] * explained

    headers = ["Config", "Holds,\nreq/s", "At a load of", "Fails at", *["Because"] * explained]
    return Table(headers, map(row, curves), (0, 4)).without_empty_columns()


def details(report: RegimeReport, curves: list[Curve]) -> list[Block]:
    note = Note(
        "A config holds a load if every run there met the SLO and kept up, and no lower load missed the SLO. "
        "Its rate is what it was shown to sustain, which may be less than it was offered."
    )
    return [table(report, curves, explained=True), note, *_at_highest_load(report, curves)]
