"""Configs that ran at several loads, judged by the highest load that each holds within the SLO."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.regime.names import amount, config_name, duration, latency_name, main_workload, rate
from inferaudit.regime.ranking import against_slo
from inferaudit.regime.report import ConfigResult, RegimeReport
from inferaudit.runs.report import Curve, Point, Workload
from inferaudit.text import count, number
from inferaudit.view import Block, Note, Section, Table

_MAX_NAMED = 3


def _curves(report: RegimeReport, workload: Workload | None) -> list[Curve]:
    """Return a workload's curves, the one that holds the highest rate first."""
    rivals = [curve for curve in report.curves if report.slo and workload and curve.workload == workload.number]
    ids = {config.config_id for config in report.configs}
    whole = [curve for curve in rivals if all(point.group in ids for point in curve.points)]
    return sorted(whole, key=lambda curve: -_highest_load(curve))


def _highest_load(curve: Curve) -> float:
    """Configs that pass at one request rate tie, whatever the last digits of what they served."""
    return (curve.max_rate_point and curve.max_rate_point.rate) or 0


def _held(curves: list[Curve]) -> str:
    """Say what all these curves hold, which is the same load."""
    if curves[0].load == "concurrency" and (top := curves[0].max_rate_point):
        return _load(curves[0], top)
    return _rate_held(curves)


def _rate_held(curves: list[Curve]) -> str:
    held, offered = min(curve.max_rate_within_slo or 0 for curve in curves), _highest_load(curves[0])
    return f"{number(held)} req/s" + (f" (offered {offered:g})" if held < offered else "")


def _config(report: RegimeReport, point: Point) -> ConfigResult:
    return next(config for config in report.configs if config.config_id == point.group)


def _name(report: RegimeReport, curve: Curve) -> str:
    """Configs that have the same limits and tuning, such as two on different GPUs, need the curve's own name."""
    names = [
        config_name(report, _config(report, other.points[0]))
        for other in report.curves
        if other.workload == curve.workload
    ]
    name = config_name(report, _config(report, curve.points[0]))
    return curve.name if names.count(name) > 1 else name


def _load(curve: Curve, point: Point) -> str:
    if curve.load == "concurrency":
        return f"concurrency {point.concurrency:g}" if point.concurrency else "unlimited concurrency"
    return f"{point.request_rate:g} req/s" if point.request_rate else "an unlimited rate"


def _first_not_held(curve: Curve) -> Point | None:
    above = curve.points[curve.points.index(curve.max_rate_point) + 1 :] if curve.max_rate_point else curve.points
    return next((point for point in above if not point.passed), None)


def _leaders(curves: list[Curve]) -> list[Curve]:
    top = _highest_load(curves[0]) if curves else None
    return [curve for curve in curves if top and _highest_load(curve) == top]


def _is_borderline(curve: Curve, top: float | None) -> bool:
    """Whether it met the SLO at the leaders' rate in some repeats, and not in others."""
    stop = _first_not_held(curve)
    return bool(stop and stop.rate == top and stop.meets_slo is False and stop.repeats_within_slo)


def tie(report: RegimeReport) -> tuple[str, list[Block]] | None:
    """Return the answer and the next step, if several configs hold the same highest rate."""
    workload = main_workload(report)
    leaders = _leaders(curves := _curves(report, workload))
    if len(leaders) < 2 or not workload:
        return None
    top = min(curve.max_rate_within_slo or 0 for curve in leaders)
    scope = f" for {workload.name}" if len(report.workloads) > 1 else ""
    stops = {_load(curve, stop) if (stop := _first_not_held(curve)) else None for curve in leaders}
    ending = f", and fail at {stop_at}" if len(stops) == 1 and (stop_at := stops.pop()) else ""
    held = f"{len(leaders)} of {len(curves)} configs hold {_rate_held(leaders)} within the SLO{ending}"
    if all(curve.highest_load_passed for curve in leaders):
        return f"No config is shown to be best{scope}: {held}, the highest load tried.", ["Try higher loads."]
    finer = "To tell them apart, run loads between the one that they hold and the one that they fail."
    if all(curve in leaders or _is_borderline(curve, _highest_load(leaders[0])) for curve in curves):
        answer = f"No setting that was tried raises the load that the server holds{scope}: {held}."
        return answer, [f"For more than {number(top)} req/s, add replicas or change the model or the GPU. {finer}"]
    names = "; ".join(_name(report, curve) for curve in leaders[:_MAX_NAMED])
    return f"Several configs tie{scope}: {held}.", [f"Use any of them, such as {names}. {finer}"]


def loads_held(report: RegimeReport) -> Iterator[str]:
    """Say what the best config holds, where the others stop, and what they all serve when overloaded."""
    leaders = _leaders(curves := _curves(report, workload := main_workload(report)))
    if workload and len(leaders) == 1:
        yield f"Judged by the highest load within the SLO: {held_by_best(report, workload)}."
    for curve in [curve for curve in curves if curve not in leaders][:_MAX_NAMED]:
        held = f"holds {_held([curve])}" if curve.max_rate_point else "holds no load that was tried"
        stop = _first_not_held(curve)
        yield f"{_name(report, curve)}: {held}." + (f" At {_load(curve, stop)}, {_why(report, stop)}." if stop else "")
    if len(leaders) > 1:
        yield from _at_highest_load(report, curves)


def held_by_best(report: RegimeReport, workload: Workload) -> str | None:
    if not (leaders := _leaders(_curves(report, workload))):
        return None
    who = f"{count(len(leaders), 'config')} hold" if len(leaders) > 1 else f"{_name(report, leaders[0])} holds"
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
    ends = {_name(report, c): _config(report, c.points[-1]) for c in curves if c.points[-1].request_rate == highest}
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


def section(report: RegimeReport) -> Section | None:
    if not (curves := _curves(report, workload := main_workload(report))) or not workload:
        return None
    rows = (
        (
            _name(report, curve),
            _held([curve]) if curve.max_rate_point else None,
            _load(curve, stop) if (stop := _first_not_held(curve)) else None,
            _why(report, stop) if stop else None,
        )
        for curve in curves
    )
    note = Note("A config holds a load if every run there met the SLO and kept up, and no lower load missed the SLO.")
    title = "The highest load within the SLO" + (f", for {workload.name}" if len(report.workloads) > 1 else "")
    return Section(title, [Table(("Config", "Holds", "Fails at", "Because"), rows, 4), note])
