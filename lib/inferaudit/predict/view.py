"""The predictions in plain words: what they say, how far to trust them, and what to measure next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from inferaudit.engines.limits import flag_of
from inferaudit.predict import cautions, plots
from inferaudit.predict.measured import LENGTH_KEYS
from inferaudit.predict.report import (
    FIGURES,
    Capacity,
    HeldOutRun,
    NextRun,
    Point,
    PredictReport,
    RunCheck,
    Search,
    SweepPlan,
    judged_figures,
)
from inferaudit.predict.wording import (
    SETTINGS,
    describe,
    figure_name,
    load_order,
    number,
    point_keys,
    predicted,
    setting_value,
    short_span,
    varying,
)
from inferaudit.text import count
from inferaudit.view import Block, Command, Note, Plot, Section, Table, View, first_errors, more, run_and_judge

_KEY = "~ marks a prediction. The range in the row below it should hold 90% of single runs."
_BOUNDS = {
    "slo": "the SLO",
    "overload": "overload",
    "withheld": "too little evidence",
    "search_range": "the search's range",
}
_SOURCES = {"async_scheduling": "async scheduling", "block_size": "block size"} | SETTINGS
_NAMED_POINTS = 3


def view(report: PredictReport) -> View:
    runs = report.fit.runs
    subject = runs[0].path + (f" and {count(len(report.sources) - 1, 'more run')}" if report.sources[1:] else "")
    answer, actions = _search_answer(report, report.search) if report.search else _points_answer(report)
    actions += [
        cautions.overloads(report),
        cautions.other_counts(report),
        *first_errors(report.findings),
        *_uncovered(report),
        _fit_summary(report),
        *_inferred(report),
        _held_out_summary(report),
        _assumptions(report),
        *_model_and_prefixes(report),
        cautions.trace_hits(report),
        _flag_summary(report.points),
    ]
    sections = [_predictions(report), _fit(report)]
    if report.held_out:
        sections.append(_held_out(report))
    if report.search:
        sections.insert(0, _capacities(report.search))
    if report.slo:
        table = _slo_table(report.points, point_keys(report) or ["rate"])
        sections.insert(2, Section("Against the SLO, predicted", [table]))
    next_run = _next_run(report.next_run) if report.next_run else ["Measure a point before you rely on it."]
    if report.plan:
        sections.append(Section("The single run that would help most", next_run))
    next_step = [*(_sweep(report.plan) if report.plan else next_run), cautions.random_prompts(report)]
    return View(subject, answer, actions, sections, next_step=next_step)


def _points_answer(report: PredictReport) -> tuple[str, list[Block]]:
    points = report.points
    if all(point.withheld_because for point in points):
        return f"No prediction can be made: {(points[0].withheld_because or '').rstrip('.')}.", []
    if points[1:]:
        top = max(points, key=lambda point: point.figures["output_throughput"].value or 0)
        # MNS and MBBT are named even where no point varies them: other settings of the input may give more.
        keys = [key for key in SETTINGS if key in ("mns", "mbbt", *point_keys(report))]
        most = f"{predicted(top.figures['output_throughput'])} tok/s, at {describe(top.settings, keys)}"
        return f"Predicted {len(points):,} points, not measured. The most output among them is {most}.", []
    point = points[0]
    keys = varying([point.settings, report.fit.runs[0].settings]) or ["rate"]
    output, ttft, tpot = (predicted(point.figures[n]) for n in ("output_throughput", "ttft_p50_ms", "tpot_p50_ms"))
    figures = f"{output} tok/s, median TTFT {ttft} ms, median TPOT {tpot} ms".replace("withheld ms", "withheld")
    return f"Predicted at {describe(point.settings, keys)}: {figures}.", []


def _search_answer(report: PredictReport, search: Search) -> tuple[str, list[Block]]:
    current, best = search.configs[0], search.best
    slo = f"The SLO is {report.slo.describe()}." if report.slo else None
    if not best or not best.expected_rate:
        if current.bounded_by == "withheld":
            reason = current.point.withheld_because or "a figure that it limits is withheld"
            return f"The SLO cannot be judged: {reason.rstrip('.')}.", [slo]
        lowest = f"The search went down to {setting_value(current.point.settings, 'rate')} req/s."
        return "Predicted: no setting that was searched meets the SLO, at any rate.", [slo, lowest]
    changed = varying([current.point.settings, best.point.settings])
    keys = ["mns", "mbbt", *(key for key in ("kv_tokens", "concurrency") if key in changed)]
    config = describe(best.point.settings, keys)
    upto = "up to" if best.bounded_by in ("slo", "overload") else "to at least"
    answer = f"Predicted: {config} should meet the SLO {upto} ~{number(best.expected_rate)} req/s."
    actions: list[Block] = [
        slo,
        f"To be cautious, plan for ~{number(best.cautious_rate)} req/s: it allows for the predictions' uncertainty."
        if best.cautious_rate
        else "At no rate is the whole interval within the SLO, so measure before you rely on this.",
    ]
    if search.recommended:
        now = f"reach ~{number(current.expected_rate)} req/s" if current.expected_rate else "reach no rate"
        actions.append(f"The current settings, {describe(current.point.settings, keys)}, {now}.")
    elif search.configs[1:]:
        actions.append("Keep the current settings: no other that was searched is better beyond the uncertainty.")
    return answer, [*actions, *(f"At that rate: {text.rstrip('.')}." for text in best.point.warnings.values())]


def _checked_figures(report: PredictReport, runs: Sequence[RunCheck | HeldOutRun]) -> list[str]:
    """Return the figures that some run has, the SLO's first."""
    names = dict.fromkeys([*judged_figures(report.slo), *FIGURES])
    return [name for name in names if any(name in run.figures for run in runs)]


def _in_prose(name: str) -> str:
    return figure_name(name)[0].replace("Output", "throughput")


def _largest_errors(report: PredictReport, runs: Sequence[RunCheck | HeldOutRun]) -> str:
    return ", ".join(
        f"{_in_prose(name)} {max(abs(run.figures[name].error) for run in runs if name in run.figures):.1%}"
        for name in _checked_figures(report, runs)
    )


def _held_out_summary(report: PredictReport) -> str | None:
    if not (runs := report.held_out):
        return None
    return (
        f"Predicting {count(len(runs), 'measured run')} from the others gave largest errors of: "
        f"{_largest_errors(report, runs)}. The ranges are sized with these errors."
    )


def _inferred(report: PredictReport) -> Iterator[str]:
    if share := report.fit.fitted_cached_share:
        assumed = "so that is assumed" + (" of them" if report.trace else "")
        yield f"The runs fit best if about {share:.0%} of each prompt hits the prefix cache, {assumed}."
    if report.fit.capped_by_cache:
        yield "The batch seems to be capped by a full KV cache, whose size the runs do not show. Give --kv-tokens."


def _fit_summary(report: PredictReport) -> str:
    runs = report.fit.runs
    misses = _largest_errors(report, runs)
    own = "its run" if len(runs) == 1 else f"its {len(runs)} runs"
    if missed := sum(not run.reproduced for run in runs):
        which = own if len(runs) == 1 else f"{missed} of {own}"
        return f"The fit does not reproduce {which} (largest errors: {misses}), so take the predictions as rough."
    return f"The fit reproduces {own}" + (f" (largest errors: {misses})." if misses else ".")


def _uncovered(report: PredictReport) -> Iterator[str]:
    for code in report.uncovered:
        message = next((finding.message for finding in report.findings if finding.code == code), code)
        yield f"Not covered by the model: {message.rstrip('.')}."


def _assumptions(report: PredictReport) -> str | None:
    assumed: dict[str, None] = {}
    for source in report.sources:
        for name in source.assumed:
            value = source.settings[name].value
            if name == "async_scheduling":
                assumed[f"async scheduling {'on' if report.fit.async_scheduling else 'off'}"] = None
            else:
                assumed["a KV cache that never fills" if value is None else f"{_SOURCES[name]} {value}"] = None
    flags = [key for key in ("mns", "mbbt", "kv_tokens") if any(key in source.assumed for source in report.sources)]
    remedy = f" Give {', '.join(map(flag_of, flags))} if you know better." if flags else ""
    return f"Assumed, because the input does not say: {', '.join(assumed)}.{remedy}" if assumed else None


def _model_and_prefixes(report: PredictReport) -> Iterator[str]:
    for source in report.sources[:1]:
        if (experts := source.has_experts) and experts.value and experts.source != "flag":
            yield f"The model is a mixture of experts, going by {experts.place}. Give --dense if it is not."
        if (cached := source.cached_share) and cached.value >= 0.01:
            whose = "the measured run's" if report.trace else "the"
            yield f"{cached.value:.0%} of {whose} prompt tokens hit the prefix cache, going by {cached.place}."


def _flag_summary(points: Sequence[Point]) -> str | None:
    withheld = sum(bool(point.withheld_because) for point in points)
    flagged = sum(bool(point.warnings) and not point.withheld_because for point in points)
    if len(points) == 1:
        return "This point is flagged: see below." if flagged else None
    parts = [f"{n:,} {word}" for n, word in ((flagged, "flagged (!)"), (withheld, "withheld")) if n]
    return f"Of the {len(points):,} points: {' and '.join(parts)}. The reasons are below." if parts else None


def _predictions(report: PredictReport) -> Section:
    points = report.points
    keys = point_keys(report) or ["rate"]
    differing = {*keys, *varying([point.settings for point in points])}
    as_measured = {key for key in LENGTH_KEYS if getattr(points[0].settings, key) is None}
    fixed = describe(points[0].settings, [key for key in SETTINGS if key not in differing | as_measured])
    lengths = "the lengths" if len(as_measured) == len(LENGTH_KEYS) else "otherwise the lengths"
    headers = [*(SETTINGS[key] for key in keys), *("\n".join(figure_name(name)) for name in FIGURES), "Limit"]
    workload = f"the trace in {report.trace}" if report.trace else report.fit.runs[0].path
    blocks: list[Block] = [
        Plot(partial(plots.draw_curves, report)),
        Table(headers, (row for point in points for row in _point_rows(point, keys)), len(keys)),
        Note(f"{_KEY} Limit is what would make requests queue. All have {fixed}, and {lengths} of {workload}."),
        _hit_rates(points),
        *_flags(points, keys),
        more(len(plots.curves_of(report)[1]) - plots.MAX_CURVES, "curves than the page draws"),
    ]
    return Section("Predicted, not measured", blocks)


def _hit_rates(points: Sequence[Point]) -> Table | None:
    """A trace's hits change with the cache's size and the number of requests, and with nothing else."""
    keys = ("kv_tokens", "requests")
    rates = {
        tuple(setting_value(point.settings, key) for key in keys): f"~{point.prefix_hit_rate:.1%}"
        for point in points
        if point.prefix_hit_rate is not None
    }
    if len(set(rates.values())) < 2:
        return None
    return Table([*(SETTINGS[key] for key in keys), "Prefix hits"], ([*own, rate] for own, rate in rates.items()), 2)


def _point_rows(point: Point, keys: Sequence[str]) -> Iterator[list[object]]:
    """The ranges get a row of their own, so that the table fits a terminal."""
    figures = [point.figures[name] for name in FIGURES]
    values = ["withheld" if figure.value is None else f"~{number(figure.value)}" for figure in figures]
    limit = (point.limit or "-") + (" !" if point.warnings else "")
    yield [*(setting_value(point.settings, key) for key in keys), *values, limit]
    if any(figure.interval for figure in figures):
        ranges = (short_span(figure) for figure in figures)
        yield [*("" for _ in keys), *ranges, "overload" if point.keeps_up is False else ""]


def _slo_table(points: Sequence[Point], keys: Sequence[str]) -> Table:
    names = list(dict.fromkeys(name for point in points for name in point.figures if name not in FIGURES))
    headers = [*(SETTINGS[key] for key in keys), "Meets SLO", *("\n".join(figure_name(name)) for name in names)]
    rows = (
        [
            *(setting_value(point.settings, key) for key in keys),
            "no: overload" if point.keeps_up is False else point.meets_slo,
            *(predicted(point.figures.get(name)) for name in names),
        ]
        for point in points
    )
    return Table(headers, rows, len(keys) + 1)


def _flags(points: Sequence[Point], keys: Sequence[str]) -> Iterator[str]:
    """One paragraph for each kind of warning, in the words of the first point that has it."""
    by_kind: dict[str, list[tuple[Point, str]]] = {}
    for point in points:
        own = {"Withheld": point.withheld_because} if point.withheld_because else point.warnings
        for code, message in own.items():
            by_kind.setdefault(code, []).append((point, message))
    for code, ((first, message), *others) in by_kind.items():
        label, text = "Withheld" if code == "Withheld" else "Flagged", message.rstrip(".")
        if len(others) + 1 == len(points) and all(other == message for _, other in others):
            yield f"{label}{' at every point' if others else ''}: {text}."
            continue
        named = "; ".join(describe(point.settings, keys) for point, _ in others[:_NAMED_POINTS])
        named += f"; and {len(others) - _NAMED_POINTS:,} more" if others[_NAMED_POINTS:] else ""
        yield f"{label} at {describe(first.settings, keys)}: {text}." + (f" Likewise at {named}." if others else "")


def _capacities(search: Search) -> Section:
    settings = [config.point.settings for config in search.configs]
    keys = ["mns", "mbbt", *(key for key in varying(settings) if key in ("kv_tokens", "concurrency"))]

    def row(index: int, config: Capacity) -> list[object]:
        roles = ("current",) * (index == 0) + ("advised",) * (index == search.recommended)
        rates = (rate and f"~{number(rate)}" for rate in (config.expected_rate, config.cautious_rate))
        own = (setting_value(config.point.settings, key) for key in keys)
        return [", ".join(roles), *own, *rates, _BOUNDS[config.bounded_by]]

    headers = ["Settings", *(SETTINGS[key] for key in keys), "Expected\nreq/s", "Cautious\nreq/s", "Bounded by"]
    blocks: list[Block] = [
        Table(headers, (row(*pair) for pair in enumerate(search.configs))),
        Note("At the expected rate the predicted figures meet the SLO. The cautious one allows for their ranges."),
    ]
    if settings[0].kv_tokens is None:
        blocks.append(Note("The cache's size is unknown, so a higher MNS is searched only if tried. Give --kv-tokens."))
    return Section("Highest rate within the SLO, predicted", blocks)


def _fit(report: PredictReport) -> Section:
    runs = sorted(report.fit.runs, key=lambda run: (run.settings.mns, run.settings.mbbt, load_order(run.settings)))
    keys = varying([run.settings for run in runs]) or ["rate"]
    headers = [*(SETTINGS[key] for key in keys), *("\n".join(figure_name(name)) for name in FIGURES), "Fit"]
    rows: list[list[object]] = []
    for run in runs:
        checks = [run.figures.get(name) for name in FIGURES]
        own = [setting_value(run.settings, key) for key in keys]
        rows.append(
            [*own, *(check and number(check.measured) for check in checks), "ok" if run.reproduced else "missed"]
        )
        errors = (f"{check.error:+.1%}" if check else "" for check in checks)
        rows.append([*("" for _ in keys), *errors, "" if run.fitted else "unseen"])
    unseen = " The fit did not use the unseen runs, so they test it." if not all(run.fitted for run in runs) else ""
    note = Note(f"Below each measured figure is the model's error for the same run.{unseen}")
    return Section("Measured, and the fit's errors", [Table(headers, rows, len(keys)), note], page_only=len(runs) > 4)


def _held_out(report: PredictReport) -> Section:
    runs = report.held_out
    keys, names = varying([run.settings for run in runs]) or ["rate"], _checked_figures(report, runs)

    def error(run: HeldOutRun, name: str) -> str | None:
        if not (figure := run.figures.get(name)):
            return None
        return f"{figure.error:+.1%}" + ("" if figure.interval.low <= figure.measured <= figure.interval.high else " !")

    headers = [*(SETTINGS[key] for key in keys), *(figure_name(name)[0].replace(" ", "\n") for name in names)]
    rows = ([*(setting_value(run.settings, key) for key in keys), *(error(run, n) for n in names)] for run in runs)
    factors = ", ".join(f"{_in_prose(name)} {report.widening.get(name, 1):.1f}" for name in names)
    note = Note(
        "Each was predicted by a fit that saw no run at its settings. ! marks a run outside its predicted range. "
        f"These errors multiply the width of every range: {factors}."
    )
    return Section("Errors on runs that were left out", [Table(headers, rows, len(keys)), note])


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
