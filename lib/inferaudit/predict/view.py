"""The predictions in plain words: what they say, how far to trust them, and what to measure next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.predict.model.measured import LENGTH_KEYS
from inferaudit.predict.report import NextRun, Point, PredictReport, Search, SweepPlan
from inferaudit.predict.views import basis, cautions, charts, tables
from inferaudit.predict.views.wording import (
    SETTINGS,
    describe,
    estimate,
    figure_name,
    number,
    point_keys,
    predicted,
    setting_value,
    some_of,
    varying,
)
from inferaudit.text import count
from inferaudit.view import Block, Command, Note, Section, View, date_range, more, run_and_judge

_MAX_BASIS = 5
_KEY = "~ marks a prediction, and ! one with a caution."
_HEADLINE_FIGURES = ("output_throughput", "ttft_p50_ms", "tpot_p50_ms")


def view(report: PredictReport) -> View:
    runs, search, top = report.fit.runs, report.search, _top_point(report)
    subject = runs[0].path + (f" and {count(len(report.sources) - 1, 'more run')}" if len(report.sources) > 1 else "")
    answer, about_answer = _search_answer(report, search) if search else (_points_answer(report, top), [])
    paragraphs = [text for text in (*about_answer, *_trust(report)) if text]
    next_run = _next_run(report.next_run) if report.next_run else ["Measure a point before you rely on it."]
    sections = [
        _predictions(report),
        Section("Highest rate within the SLO, predicted", _about_search(search) if search else []),
        Section("What else this rests on", paragraphs[_MAX_BASIS:]),
        tables.measured(report),
        *([tables.held_out(report)] if report.held_out else []),
        Section("The single run that would help most", next_run if report.plan else []),
    ]
    return View(
        subject,
        answer,
        paragraphs[:_MAX_BASIS],
        sections,
        next_step=[*(_sweep(report.plan) if report.plan else next_run), cautions.random_prompts(report)],
        table=tables.capacities(search) if search else tables.main_figures(report, top),
        model=report.model,
        dates=date_range(source.date for source in report.sources),
        key_figures=_key_figures(report, top),
        first_codes=report.uncovered,
    )


def _top_point(report: PredictReport) -> Point:
    return max(report.points, key=lambda point: point.figures["output_throughput"].value or 0)


def _trust(report: PredictReport) -> list[str | None]:
    """Say how far to trust the answer, a failed fit first. A search's points keep their cautions in the details."""
    fit = " ".join(filter(None, (basis.fit_summary(report), basis.held_out_summary(report))))
    is_reproduced = all(run.reproduced for run in report.fit.runs)
    uncovered = (
        "The model does not cover all that this server does, as the warnings say, so take the predictions as rough."
    )
    assumed = [*basis.inferred(report), basis.assumptions(report), *basis.model_and_prefixes(report)]
    return [
        " ".join(filter(None, (uncovered if report.uncovered else None, None if is_reproduced else fit))),
        None if report.search else " ".join(filter(None, (cautions.overloads(report), _flag_summary(report)))),
        cautions.trace_hits(report),
        " ".join(filter(None, assumed)),
        fit if is_reproduced else None,
        None if report.search else cautions.other_counts(report),
    ]


def _key_figures(report: PredictReport, top: Point) -> dict[str, str | None]:
    if search := report.search:
        best = search.best
        rates = {"Predicted rate": best and best.expected_rate, "Cautious rate": best and best.cautious_rate}
        return {name: f"~{number(rate)} req/s" for name, rate in rates.items() if rate}
    return {
        f"{figure_name(name)[0]}, predicted": f"{estimate(top.figures[name])} {figure_name(name)[1]}"
        for name in _HEADLINE_FIGURES
        if top.figures[name].value is not None
    }


def _points_answer(report: PredictReport, top: Point) -> str:
    points = report.points
    if all(point.withheld_because for point in points):
        return f"No prediction can be made: {(points[0].withheld_because or '').rstrip('.')}."
    output, ttft, tpot = (predicted(top.figures[name]) for name in _HEADLINE_FIGURES)
    if len(points) > 1:
        # MNS and MBBT are named even where no point varies them: other settings of the input may give more.
        keys = [key for key in SETTINGS if key in ("mns", "mbbt", *point_keys(report))]
        overload = ", which overloads the server" if top.keeps_up is False else ""
        most = f"{output} tok/s, at {describe(top.settings, keys)}{overload}"
        return f"Predicted, not measured: the most output of {len(points):,} points is {most}."
    keys = varying([top.settings, report.fit.runs[0].settings]) or ["rate"]
    figures = f"{output} tok/s, median TTFT {ttft} ms, median TPOT {tpot} ms".replace("withheld ms", "withheld")
    return f"Predicted at {describe(top.settings, keys)}: {figures}."


def _search_answer(report: PredictReport, search: Search) -> tuple[str, list[str]]:
    """Return the answer, and the paragraphs that go with it."""
    current, best = search.configs[0], search.best
    slo = f"The SLO is {report.slo.describe()}." if report.slo else ""
    if not best or not best.expected_rate:
        if current.bounded_by == "withheld":
            reason = current.point.withheld_because or "a figure that it limits is withheld"
            return f"The SLO cannot be judged: {reason.rstrip('.')}.", [slo]
        lowest = f"The search went down to {setting_value(current.point.settings, 'rate')} req/s."
        return "Predicted: no setting that was searched meets the SLO, at any rate.", [f"{slo} {lowest}"]
    changed = varying([current.point.settings, best.point.settings])
    keys = ["mns", "mbbt", *(key for key in ("kv_tokens", "concurrency") if key in changed)]
    upto = "up to" if best.bounded_by in ("slo", "overload") else "to at least"
    config = describe(best.point.settings, keys)
    answer = f"Predicted: {config} should meet the SLO {upto} ~{number(best.expected_rate)} req/s."
    sentences = [
        slo,
        f"To be cautious, plan for ~{number(best.cautious_rate)} req/s: it allows for the predictions' uncertainty."
        if best.cautious_rate
        else "At no rate is the whole interval within the SLO, so measure before you rely on this.",
    ]
    if search.recommended:
        now = f"reach ~{number(current.expected_rate)} req/s" if current.expected_rate else "reach no rate"
        sentences.append(f"The current settings, {describe(current.point.settings, keys)}, {now}.")
    elif len(search.configs) > 1:
        sentences.append("Keep the current settings: no other that was searched is better beyond the uncertainty.")
    warnings = "; ".join(text.rstrip(".") for text in best.point.warnings.values())
    return answer, [" ".join(sentences), warnings and f"At that rate: {warnings}."]


def _about_search(search: Search) -> list[Block]:
    unknown = "The cache's size is unknown, so a higher MNS is searched only if tried. Give --kv-tokens."
    return [
        "At the expected rate the predicted figures meet the SLO. The cautious one allows for their ranges.",
        unknown if search.configs[0].point.settings.kv_tokens is None else None,
    ]


def _flag_summary(report: PredictReport) -> str | None:
    """Give the first caution in full. The section on predictions has them all."""
    flags = list(_flags(report.points, point_keys(report) or ["rate"]))
    if not flags or all(point.withheld_because for point in report.points):
        return None
    return flags[0] + (f" The details have {count(len(flags) - 1, 'more caution')}." if len(flags) > 1 else "")


def _predictions(report: PredictReport) -> Section:
    points = report.points
    keys = point_keys(report) or ["rate"]
    differing = {*keys, *varying([point.settings for point in points])}
    as_measured = {key for key in LENGTH_KEYS if getattr(points[0].settings, key) is None}
    fixed = describe(points[0].settings, [key for key in SETTINGS if key not in differing | as_measured])
    lengths = "the lengths" if len(as_measured) == len(LENGTH_KEYS) else "otherwise the lengths"
    workload = f"the trace in {report.trace}" if report.trace else report.fit.runs[0].path
    blocks: list[Block] = [
        charts.curves(report),
        more(len(charts.curves_of(report)[1]) - charts.MAX_CURVES, "curves than the page draws"),
        tables.predictions(report),
        Note(f"{_KEY} Limit is what would make requests queue. All have {fixed}, and {lengths} of {workload}."),
        *_flags(points, keys),
        *([cautions.overloads(report), cautions.other_counts(report)] if report.search else []),
        "These ranges should hold 90% of single runs:" if (ranges := tables.ranges(report)) else None,
        ranges,
        tables.hit_rates(points),
    ]
    return Section("Predicted, not measured", blocks)


def _flags(points: Sequence[Point], keys: Sequence[str]) -> Iterator[str]:
    """One paragraph for each kind of warning, in the words of the first point that has it."""
    by_kind: dict[str, list[tuple[Point, str]]] = {}
    for point in points:
        messages = {"Withheld": point.withheld_because} if point.withheld_because else point.warnings
        for code, message in messages.items():
            by_kind.setdefault(code, []).append((point, message))
    for code, ((first, message), *others) in by_kind.items():
        label, text = "Withheld" if code == "Withheld" else "Caution (!)", message.rstrip(".")
        if len(others) + 1 == len(points) and all(other == message for _, other in others):
            yield f"{label}{' at every point' if others else ''}: {text}."
            continue
        likewise = f" Likewise at {some_of([point.settings for point, _ in others], keys)}." if others else ""
        yield f"{label} at {describe(first.settings, keys)}: {text}.{likewise}"


def _next_run(run: NextRun) -> list[Block]:
    blocks: list[Block] = [run.reason]
    if run.serve_flags:
        blocks += ["Start the server with:", Command(run.serve_flags), "Then run:"]
    note = Note("Put your own dataset's flags in place of the random prompts. Then predict from all the results.")
    return [*blocks, Command(run.command), note]


def _sweep(plan: SweepPlan) -> list[Block]:
    pairs = ", ".join(f"{config['max_num_seqs']}/{config['max_num_batched_tokens']}" for config in plan.configs)
    rates = ", ".join(f"{load['request_rate']:g}" for load in plan.loads)
    example = "Its prompts are random, of the predicted workload's mean lengths. For your dataset, give --bench-cmd."
    about = (
        f"This sweep runs MNS/MBBT {pairs} at {rates} req/s. The last rate should miss the SLO or overload the server."
    )
    time = f"Its runs should take about {plan.minutes or 0:,} min. With --num-runs 1 they take a third of that."
    return [about, time if plan.minutes else None, *run_and_judge(plan, example)]
