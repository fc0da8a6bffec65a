"""Benchmarked speculation in plain words: the measured speed first, then the acceptance that explains it."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.acceptance.benchmarked.charts import speed_by_load
from inferaudit.acceptance.benchmarked.report import Benchmarked, Point
from inferaudit.acceptance.report import AcceptanceReport
from inferaudit.acceptance.views.names import subject_of
from inferaudit.acceptance.views.next_step import draft_length, next_step, other_advice
from inferaudit.runs.groups.names import load_name
from inferaudit.split import split_by
from inferaudit.text import count, number
from inferaudit.view import MAX_SECTIONS, Choice, Note, Section, Table, View, date_range, more

_OPENINGS = {"faster": "Faster than", "slower": "Slower than", "within_noise": "No clear difference in speed from"}
_HEADERS = ("Config", "Speed-up", "Output\ntok/s", "Tokens\na round", "Drafts")
_LEGEND = Note("Speeds are medians of the runs that do not mislead. A speed-up with ≈ is within noise.")


def benchmarked_view(report: AcceptanceReport, benchmarked: Benchmarked) -> View:
    best = benchmarked.points[benchmarked.headline]
    answer, *support = _sentences(benchmarked, best)
    rivals = [point for point in benchmarked.points if (point.workload, point.load) == (best.workload, best.load)]
    cost = report.draft_cost if report.draft_cost_source == "inferred" else None
    inferred = (
        f"From the speeds of its draft lengths, a draft step costs {cost:.2g} of a target step." if cost else None
    )
    lengths = " ".join(filter(None, (other_advice(report), inferred)))
    return View(
        subject_of(report),
        answer,
        [*support, _by_load(benchmarked, best), lengths, _LEGEND if best.verdict else None],
        list(_sections(benchmarked, best)),
        next_step=[next_step(report)],
        table=Table(_HEADERS, map(_row, rivals)).without_empty_columns(),
        model=benchmarked.model,
        dates=date_range(benchmarked.dates),
        key_figures={
            "Speed-up": _speedup(best),
            "Output tok/s": number(best.output_throughput),
            "Tokens a round": f"{best.tokens_per_round:.2f}",
            "Best draft length": draft_length(report),
        },
        first_codes=("low_acceptance", "cold_start"),
    )


def _at(point: Point) -> str:
    return f" at {load_name(point.load)}" if point.load else ""


def _sentences(benchmarked: Benchmarked, best: Point) -> Iterator[str]:
    reference = "the baseline" if any(point.role == "baseline" for point in benchmarked.points) else "plain decoding"
    drafts = f" of {count(best.drafts, 'draft')}" if best.drafts else ""
    accepted = f"a round{drafts} gives {best.tokens_per_round:.2f} tokens"
    if not best.verdict:
        config = f"With {best.config}" if len({point.config for point in benchmarked.points}) > 1 else "As benchmarked"
        yield f"{config}{_at(best)}, {accepted}."
        why = best.set_aside or f"there is no sound run of {reference} on the same model, workload and load"
        yield f"Whether that is faster is unknown: {why}."
        return
    yield (
        f"{_OPENINGS[best.verdict]} {reference}{_at(best)}: {best.config} gives {best.measured_speedup:.2f}x the "
        f"speed of {best.against}, with {number(best.output_throughput)} tok/s."
    )
    if best.also_differs_in:
        yield f"The two also differ in {', '.join(best.also_differs_in)}, which may explain the difference."
    if best.verdict == "within_noise" and "request_rate" in best.load:
        yield "Servers that keep up with a rate have equal throughput: inferaudit compare shows their latency."
    workloads = len({point.workload for point in benchmarked.points})
    scope = f" That is on {best.workload}, one of {workloads:,} workloads." if workloads > 1 else ""
    yield f"There, {accepted}.{scope}"


def _by_load(benchmarked: Benchmarked, best: Point) -> str:
    same = [point for point in benchmarked.points if (point.workload, point.config) == (best.workload, best.config)]
    gains = [f"{_speedup(point)}{_at(point)}" for point in same if point.verdict]
    parts = (
        [] if benchmarked.stops_paying_at is None else [f"It stops paying at {load_name(benchmarked.stops_paying_at)}."]
    )
    return " ".join(parts + ([f"By load: {'; '.join(gains)}."] if len(gains) > 1 else []))


def _sections(benchmarked: Benchmarked, best: Point) -> Iterator[Section]:
    workloads = split_by(benchmarked.points, lambda point: point.workload)
    workloads = sorted(workloads, key=lambda points: points[0].workload != best.workload)
    options = [_workload(points, best) for points in workloads[:MAX_SECTIONS]]
    if len(options) > 1:
        yield Section("Speed by load", [Choice("Workload", options), more(len(workloads) - MAX_SECTIONS, "workloads")])
    else:
        yield options[0]
    if benchmarked.cold_runs:
        yield Section("Cold runs, set aside", [Table(("File",), ([path] for path in benchmarked.cold_runs), paths=0)])
    if benchmarked.skipped:
        rows = ((file.path, file.reason.partition(". ")[0]) for file in benchmarked.skipped)
        yield Section("Skipped", [Table(("File", "Why"), rows, 2, paths=0)])


def _workload(points: list[Point], best: Point) -> Section:
    rows = ((point.config, load_name(point.load) if point.load else None, *_row(point)[1:]) for point in points)
    table = Table((_HEADERS[0], "Load", *_HEADERS[1:]), rows, 2).without_empty_columns()
    is_in_answer = all((point.workload, point.load) == (best.workload, best.load) for point in points)
    remarks = dict.fromkeys(
        (remark, point.config + _at(point) * bool(point.set_aside)) for point in points if (remark := _remark(point))
    )
    notes = [
        Note(f"{same[0][0]}: {'; '.join(config for _, config in same)}.")
        for same in split_by(remarks, lambda remark: remark[0])
    ]
    return Section(points[0].workload, [speed_by_load(points, best), None if is_in_answer else table, *notes])


def _row(point: Point) -> tuple[object, ...]:
    speed = "set aside" if point.set_aside else number(point.output_throughput)
    tokens = f"{point.tokens_per_round:.2f}" if point.tokens_per_round else None
    return point.config, _speedup(point), speed, tokens, point.drafts if point.role == "speculative" else point.role


def _speedup(point: Point) -> str | None:
    return point.verdict and f"{'≈' * (point.verdict == 'within_noise')}{point.measured_speedup:.2f}x"


def _remark(point: Point) -> str | None:
    if point.set_aside:
        return f"Set aside ({point.set_aside})"
    if point.against and not point.verdict:
        return f"No speed-up, as {point.against} is set aside"
    if point.also_differs_in:
        return f"Against {point.against}, which also differs in {', '.join(point.also_differs_in)}"
    return point.against and f"Against {point.against}"
