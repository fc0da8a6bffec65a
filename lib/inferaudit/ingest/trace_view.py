"""What a trace holds, and how large a prefix cache it needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.charts import BLUE, GREEN, ORANGE, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.ingest.report import IngestedRun
from inferaudit.results.trace_figures import TraceFigures
from inferaudit.text import count, number
from inferaudit.view import MAX_SECTIONS, Block, Choice, Note, Section, Table

# A trace that starts before the year 2001 counts from its own start, or from midnight.
_FIRST_DATE_S = 10**9


def headline(trace: TraceFigures) -> str:
    if trace.prefix_reuse and trace.tokens_for_90_percent:
        return (
            f"A prefix cache of {_tokens(trace.tokens_for_90_percent)} tokens gives 90% of this trace's possible hits, "
            f"which are {trace.prefix_reuse:.1%} of its prompt blocks."
        )
    peak = f", at up to {number(trace.peak_rate)} req/s" if trace.peak_rate else ""
    return f"This trace has {count(trace.request_count, 'request')}{_duration(trace)}{peak}."


def key_figures(trace: TraceFigures) -> dict[str, str | None]:
    size = trace.tokens_for_90_percent
    return {
        "Peak load": f"{number(trace.peak_rate)} req/s" if trace.peak_rate else None,
        "Mean prompt": f"{number(trace.mean_input_length)} tokens" if trace.mean_input_length else None,
        "Possible hits": _percent(trace.prefix_reuse),
        "Cache for 90% of them": f"{_tokens(size)} tokens" if size else None,
    }


def facts(trace: TraceFigures, kv_tokens: int | None) -> list[Block]:
    return [" ".join(_cache(trace, kv_tokens)), " ".join(_load(trace)), _about_cache(trace)]


def overview(runs: Sequence[IngestedRun], kv_tokens: int | None) -> Table:
    headers = "Trace", "Requests", "Mean\nreq/s", "Peak\nreq/s", "Mean\nprompt", "Mean\nanswer", "Possible\nhits"
    asked = [f"Hits at\n{kv_tokens:,}"] if kv_tokens else []
    rows = (_row(run.path, run.trace, kv_tokens) for run in runs if run.trace)
    return Table((*headers, "Tokens for\n90% of them", *asked), rows, paths=0)


def sections(runs: Sequence[IngestedRun], kv_tokens: int | None, is_in_answer: bool) -> list[Section]:
    """`is_in_answer` says that there is one trace, whose facts the answer has already."""
    options = [
        Section(run.path, [*([] if is_in_answer else [*facts(trace, kv_tokens), lengths(trace)]), *_charts(trace)])
        for run in runs[:MAX_SECTIONS]
        if (trace := run.trace)
    ]
    return [Section("Each trace", [Choice("Trace", options)])] if len(options) > 1 else options


def _charts(trace: TraceFigures) -> list[Block]:
    curve = _cache_chart(trace) if trace.prefix_reuse else None
    return [curve, _load_chart(trace), _lengths_chart(trace)]


def _row(path: str, trace: TraceFigures, kv_tokens: int | None) -> list[str | None]:
    means = trace.mean_rate, trace.peak_rate, trace.mean_input_length, trace.mean_output_length
    asked = [_percent(trace.kv_tokens_hit_rate)] if kv_tokens else []
    size = _tokens(trace.tokens_for_90_percent) if trace.tokens_for_90_percent else None
    return [path, f"{trace.request_count:,}", *map(number, means), _percent(trace.prefix_reuse), size, *asked]


def _load(trace: TraceFigures) -> Iterator[str]:
    sessions = f" in {count(trace.session_count, 'session')}" if trace.session_count else ""
    yield f"{count(trace.request_count, 'request')}{sessions}{_duration(trace)}."
    if trace.failed:
        yield f"{trace.failed:,} of them failed. They count towards the rates, and not towards the lengths."
    if trace.mean_rate:
        peak = f"{number(trace.peak_rate)} in the busiest {trace.peak_window_s} s"
        bursts = f" Burstiness {trace.burstiness:.1g} (1 is Poisson, less is burstier)." if trace.burstiness else ""
        yield f"{number(trace.mean_rate)} req/s on average, and {peak}.{bursts}"


def lengths(trace: TraceFigures) -> Table:
    sides = (
        ("Prompt", trace.mean_input_length, trace.input_length, trace.max_input_length),
        ("Answer", trace.mean_output_length, trace.output_length, trace.max_output_length),
    )
    rows = (
        [side, *map(number, (mean, spread.p50, spread.p95, spread.p99, most))]
        for side, mean, spread, most in sides
        if spread
    )
    return Table(("Tokens", "Mean", "p50", "p95", "p99", "Most"), rows)


def _cache(trace: TraceFigures, kv_tokens: int | None) -> Iterator[str]:
    if trace.prefix_reuse is None:
        yield "The trace has no block ids, so its prefix cache hits are unknown."
        return
    if not trace.prefix_reuse:
        yield "No prefix comes twice, so a prefix cache of any size has no hits."
        return
    yield f"An endless prefix cache would hit {trace.prefix_reuse:.1%} of the prompt blocks."
    sizes = {"Half": trace.tokens_for_50_percent, "90%": trace.tokens_for_90_percent}
    yield " ".join(f"{share} of those hits take {_tokens(size)} tokens." for share, size in sizes.items() if size)
    if kv_tokens and trace.kv_tokens_hit_rate is not None:
        yield f"With {kv_tokens:,} tokens, the hit rate is {trace.kv_tokens_hit_rate:.1%}."
    elif kv_tokens:
        yield f"The sample is too thin to give the hit rate of {kv_tokens:,} tokens: ingest part of the trace."


def _about_cache(trace: TraceFigures) -> Note | None:
    if not (trace.block_tokens and trace.prefix_reuse):
        return None
    sample = f" Estimated from {trace.sampled_share:.2%} of the prefixes." if trace.sampled_share != 1 else ""
    return Note(f"For one LRU cache of {trace.block_tokens:,}-token blocks, beside what running requests hold.{sample}")


def _duration(trace: TraceFigures) -> str:
    return "" if trace.timestamp_span_ms is None else f" over {trace.timestamp_span_ms / 1000:,.0f} s"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _tokens(size: int) -> str:
    return f"{number(size / 10**6)} million" if size >= 10**6 else f"{size:,}"


def _load_chart(trace: TraceFigures) -> Chart:
    window, first_s = trace.rates_window_s or 1, (trace.first_ns or 0) / 10**9
    if first_s > _FIRST_DATE_S:
        time, start, step = Axis("Time, UTC", "time"), first_s, float(window)
    else:
        time, start, step = Axis("Minutes from the first request", "elapsed"), 0, window / 60
    points = [Point(start + at * step, rate) for at, rate in enumerate(trace.rates or ())]
    panel = Panel(time, Axis("req/s"), [Series("arrivals", points, "steps")])
    return Chart(f"The load, in windows of {window:,} s.", [panel])


def _lengths_chart(trace: TraceFigures) -> Chart:
    series = [
        Series(name, [Point(length_bin.up_to, length_bin.requests) for length_bin in bins or ()], colour=colour)
        for name, bins, colour in (("prompts", trace.input_bins, BLUE), ("answers", trace.output_bins, ORANGE))
    ]
    panel = Panel(Axis("Tokens, up to", "log"), Axis("Requests"), series)
    return Chart("Each point counts the lengths from half its own up to it.", [panel])


def _cache_chart(trace: TraceFigures) -> Chart:
    points = [Point(point.tokens, 100 * point.hit_rate) for point in trace.cache_curve or ()]
    sizes = (("half", trace.tokens_for_50_percent, ORANGE), ("90%", trace.tokens_for_90_percent, GREEN))
    markers = [Marker(f"{share} of the possible hits", x=size, colour=colour) for share, size, colour in sizes if size]
    panel = Panel(Axis("Cache size, tokens", "log"), Axis("Hit rate, %"), [Series("hit rate", points)], markers)
    return Chart("The hit rate against the cache's size.", [panel])
