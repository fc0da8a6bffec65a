"""Reads trace files in one pass: checks them, computes their figures, and lets the caller keep their requests."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from inferaudit.findings import Findings
from inferaudit.results.formats.traces import COLUMNS, OWN
from inferaudit.results.sources import Source
from inferaudit.results.trace_figures import TraceFigures
from inferaudit.runs.options import Options
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import OPENING_BYTES, label_of, packed
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import ScanResult, scan
from inferaudit.runtime.execute.tasks import Task, keyed_task
from inferaudit.split import grouped
from inferaudit.traces import block_size, figures, json_requests
from inferaudit.traces.cache_curve import sampled_share
from inferaudit.traces.layout import Layout, unit_mismatch
from inferaudit.traces.scan import HISTOGRAMS, MAX_BUCKETS, PREFIXES, Keep, RequestReader, Scanned, Trace, summarise
from inferaudit.traces.survey import survey

FORMATS = (*json_requests.UNIT_NS, *COLUMNS, OWN)
# Azure gives dates, and BurstGPT counts from midnight.
_START_AT_ZERO = ("mooncake", "bailian", "vidur")
# A task of a later stage takes what the scan made of this much text: of many small traces, or of part of a large one.
_GROUP_BYTES, _BUCKET_BYTES = 32 * 2**20, 256 * 2**20


@dataclass(slots=True)
class TraceReading:
    findings: Findings
    kept: Any = None
    """What `keep` returned for its frames, merged."""
    figures: TraceFigures | None = None
    """None if a finding is an error."""
    row_sum: int = 0
    """The sum of the hashes of its requests, which is the same in a copy."""


def read_traces(
    runner: Runner, sources: Sequence[Source], options: Options, keep: Keep, kv_tokens: int | None = None
) -> list[TraceReading]:
    readings: dict[str, TraceReading] = {}
    alike = defaultdict(list)
    for source, layout in zip(sources, _layouts(runner, sources, options), strict=True):
        if isinstance(layout, Findings):
            readings[source.file.path] = TraceReading(layout)
        else:
            alike[source.kind, layout].append(source)
    for (kind, layout), together in alike.items():
        of_layout = _read_alike(runner, _plan(together), RequestReader(kind, layout, options.limits), keep, kv_tokens)
        if layout and (mismatch := unit_mismatch(layout)):
            for source, reading in zip(together, of_layout, strict=True):
                reading.findings.warn("unit_mismatch", mismatch, source.file.path)
        readings.update(zip((source.file.path for source in together), of_layout, strict=True))
    return [readings[source.file.path] for source in sources]


def _layouts(runner: Runner, sources: Sequence[Source], options: Options) -> list[Layout | Findings | None]:
    """Return each table's layout, or the reason that it has none."""
    paths, tasks = [], []
    for kind in (*COLUMNS, OWN):
        for pack in packed((source.file for source in sources if source.kind == kind), runner.shard_size):
            if not pack[0].start:
                files = [shard.file for shard in pack]
                paths += [file.path for file in files]
                arguments = (files, kind, options.limits, options.trace_columns)
                tasks.append(Task(label_of(pack), survey, arguments, files=len(files)))
    surveyed = dict(zip(paths, chain.from_iterable(runner.map("Reading headers", tasks)), strict=True))
    return [surveyed.get(source.file.path) for source in sources]


def _plan(sources: Sequence[Source]) -> list[Trace]:
    traces, group, room = [], 0, 0
    for number, source in enumerate(sources):
        size = source.file.size * (4 if source.file.codec else 1)
        if size + OPENING_BYTES > room:
            group, room = number, _GROUP_BYTES
        room -= size + OPENING_BYTES
        traces.append(Trace(source, number, group, min(1 + size // _BUCKET_BYTES, MAX_BUCKETS), sampled_share(size)))
    return traces


def _read_alike(
    runner: Runner, traces: list[Trace], reader: RequestReader, keep: Keep, kv_tokens: int | None
) -> list[TraceReading]:
    files, contexts = [trace.source.file for trace in traces], {trace.source.file.path: trace for trace in traces}
    first_row = reader.layout.header_line + 1 if reader.layout else 1
    scanned = scan(
        runner,
        "Reading traces",
        files,
        reader,
        summarise,
        first_row,
        keep,
        contexts=contexts,
        absolute_lines=True,  # a request's id holds its line
        reusable=False,
    )
    readings = [
        _review(trace.source, scanned.tallies.pop(trace.source.file.path), scanned.summaries.get(trace.number))
        for trace in traces
    ]
    groups = grouped(
        (trace for trace in traces if not readings[trace.number].findings.error_codes()), lambda t: t.group
    )
    curves = dict(_cache_curves(runner, groups, scanned, kv_tokens))
    for number, totals in _figures(runner, groups, scanned):
        readings[number].figures = totals.model_copy(update=vars(curves[number])) if number in curves else totals
    return readings


def _figures(runner: Runner, groups: dict[int, list[Trace]], scanned: ScanResult) -> Iterator[tuple[int, TraceFigures]]:
    adding = [
        keyed_task(groups[key[1]][0].source.file.path, figures.add_up, [scanned.shuffle[key]], key[1])
        for key in scanned.shuffle
        if key[0] == HISTOGRAMS and key[1] in groups
    ]
    _, histograms = runner.shuffle("Counting lengths", adding)
    tasks = [
        keyed_task(
            traces[0].source.file.path,
            figures.with_histograms,
            [histograms[group]] if group in histograms else [],
            {trace.number: _totals(scanned.summaries[trace.number]) for trace in traces},
        )
        for group, traces in groups.items()
    ]
    return chain.from_iterable(of_group.items() for of_group in runner.map("Summarising traces", tasks))


def _cache_curves(
    runner: Runner, groups: dict[int, list[Trace]], scanned: ScanResult, kv_tokens: int | None
) -> Iterator[tuple[int, Any]]:
    tasks = [
        keyed_task(
            traces[0].source.file.path,
            figures.cache_curves,
            [scanned.shuffle[PREFIXES, group, 0]],
            {trace.number: _block_totals(trace, scanned.summaries[trace.number].counts) for trace in traces},
            kv_tokens,
        )
        for group, traces in groups.items()
        if (PREFIXES, group, 0) in scanned.shuffle
    ]
    return chain.from_iterable(of_group.items() for of_group in runner.map("Replaying prefixes", tasks))


def _totals(scanned: Scanned) -> TraceFigures:
    clock, counts = scanned.clock, scanned.counts
    return TraceFigures(
        request_count=counts["row"],
        failed=counts["failed"] if counts["success"] else None,
        prefix_hash_count=counts["ids"] if counts["prefix_hash_count"] else None,
        first_ns=clock.least if clock else None,
        timestamp_span_ms=(clock.greatest - clock.least) / 10**6 if clock else None,
    )


def _block_totals(trace: Trace, counts: Counter[str]) -> figures.BlockTotals:
    return figures.BlockTotals(counts["ids"], block_size.infer(counts, trace.source.kind)[0], trace.sampled_share)


def _review(source: Source, tally: Tally, scanned: Scanned | None) -> TraceReading:
    scanned = scanned or Scanned(None, None, Counter())
    path, counts, findings = source.file.path, scanned.counts, tally.damage()
    if not counts["row"] and not findings.error_codes():
        findings.error("empty_file", "the trace has no requests", path)
    if not findings.error_codes():
        _warn_of_times(source, scanned, findings)
        _warn_of_lengths(source, counts, findings)
    return TraceReading(findings, scanned.kept, row_sum=counts["row_sum"] % 2**64)


def _warn_of_times(source: Source, scanned: Scanned, findings: Findings) -> None:
    clock, path, requests = scanned.clock, source.file.path, scanned.counts["row"]
    if clock and clock.first and source.kind in _START_AT_ZERO:
        message = f"the first request comes at {clock.first / 10**6:,.12g} ms, not at 0"
        findings.warn("first_timestamp_not_zero", message, path, clock.first_line)
    if clock and clock.falls:
        message = f"the timestamp is earlier than the one before it (on {clock.falls:,} of {requests:,} lines)"
        findings.warn("timestamp_falls", message, path, clock.first_fall)


def _warn_of_lengths(source: Source, counts: Counter[str], findings: Findings) -> None:
    path, requests = source.file.path, counts["row"]
    for column, what, given in (
        ("input_tokens", "input length figures", "one"),
        ("output_tokens", "output length figures", "one"),
        ("prefix_hash_count", "hit rates", "block ids"),
    ):
        if 0 < counts[column] < requests:
            message = f"the {what} cover only the {counts[column]:,} of {requests:,} requests that give {given}"
            findings.warn("partial_lengths", message, path)
    block_tokens, doubt = block_size.infer(counts, source.kind)
    if counts["ids"] and doubt:
        message = f"{doubt}, so cache sizes take a block for {block_tokens:,} tokens"
        findings.warn("block_size_unknown", message, path)
