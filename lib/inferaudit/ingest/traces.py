"""Request traces: shards write their rows, and later stages join what they counted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from inferaudit.findings import Findings
from inferaudit.ingest.sources import Target
from inferaudit.results.content import content_id, digest
from inferaudit.results.formats.traces import COLUMNS
from inferaudit.results.parsed import Parsed, Summary, TraceFigures
from inferaudit.results.sources import Source
from inferaudit.runs.build import Found, build_runs
from inferaudit.runs.read import Reading
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import OPENING_BYTES, label_of, packed
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Scan, scan
from inferaudit.runtime.execute.tasks import Task, keyed_task
from inferaudit.store.copies import Content
from inferaudit.traces import csv_requests, json_requests
from inferaudit.traces import figures as trace_figures
from inferaudit.traces.csv_requests import Layout
from inferaudit.traces.scan import HISTOGRAMS, IDS, MAX_BUCKETS, Requests, Scanned, Trace, summarise

FORMATS = (*json_requests.UNIT_NS, *COLUMNS)
# Azure gives dates, and BurstGPT counts from midnight.
_START_AT_ZERO = ("mooncake", "bailian", "vidur")
# The block ids of this much text are counted at a time.
_BUCKET_BYTES = 32 * 2**20


def read(runner: Runner, sources: list[Source], target: Target) -> list[Reading]:
    readings: dict[str, Reading] = {}
    alike = defaultdict(list)
    for source, layout in zip(sources, _layouts(runner, sources, target.limits.max_line_bytes), strict=True):
        if isinstance(layout, Findings):
            readings[source.file.path] = Reading(findings=layout)
        else:
            alike[source.kind, layout].append(source)
    for (kind, layout), own in alike.items():
        found = _read_alike(runner, _plan(own), Requests(kind, layout, target.limits), target)
        readings.update(zip((source.file.path for source in own), found, strict=True))
    return [readings[source.file.path] for source in sources]


def _layouts(runner: Runner, sources: list[Source], max_line: int) -> list[Layout | Findings | None]:
    """Return each CSV file's layout, or the reason that it has none."""
    paths, tasks = [], []
    for kind in COLUMNS:
        for pack in packed((source.file for source in sources if source.kind == kind), runner.shard_size):
            if not pack[0].start:
                files = [shard.file for shard in pack]
                paths += [file.path for file in files]
                tasks.append(Task(label_of(pack), csv_requests.survey, (files, kind, max_line), files=len(files)))
    surveyed = dict(zip(paths, chain.from_iterable(runner.map("Reading headers", tasks)), strict=True))
    return [surveyed.get(source.file.path) for source in sources]


def _plan(sources: Sequence[Source]) -> list[Trace]:
    traces, group, room = [], 0, 0
    for number, source in enumerate(sources):
        size = source.file.size * (4 if source.file.codec else 1)
        if size + OPENING_BYTES > room:
            group, room = number, _BUCKET_BYTES
        room -= size + OPENING_BYTES
        traces.append(Trace(source, number, group, min(1 + size // _BUCKET_BYTES, MAX_BUCKETS)))
    return traces


def _read_alike(runner: Runner, traces: list[Trace], reader: Requests, target: Target) -> list[Reading]:
    files, contexts = [trace.source.file for trace in traces], {trace.source.file.path: trace for trace in traces}
    first_row = reader.layout.header_line + 1 if reader.layout else 1
    scanned = scan(
        runner,
        "Reading traces",
        files,
        reader,
        summarise,
        first_row,
        target,
        contexts=contexts,
        absolute_lines=True,  # a request's id holds its line
        reusable=False,
    )
    readings = [
        _review(trace.source, scanned.tallies.pop(trace.source.file.path), scanned.summaries.get(trace.number))
        for trace in traces
    ]
    sound = [trace for trace in traces if not readings[trace.number].findings.error_codes()]
    for number, figures in _figures(runner, sound, scanned):
        run = Parsed(Summary(format=reader.kind, requests=figures.request_count, trace=figures))
        rows = scanned.summaries.pop(number).counts["row_sum"] % 2**64
        found = Found(run, Content((digest([content_id(run), rows]),)))
        readings[number].runs = build_runs(traces[number].source, [found], target.options, Findings())
    return readings


def _figures(runner: Runner, traces: list[Trace], scanned: Scan) -> Iterator[tuple[int, TraceFigures]]:
    """Compute the figures of each trace, paired with its number."""
    labels, shuffle = {trace.group: trace.source.file.path for trace in traces}, scanned.shuffle
    ids, lengths = ([key for key in shuffle if key[0] == of and key[1] in labels] for of in (IDS, HISTOGRAMS))
    distinct: Counter[int] = Counter()
    counting = [keyed_task(labels[key[1]], trace_figures.distinct_ids, [shuffle[key]]) for key in ids]
    for counts in runner.map("Counting blocks", counting):
        distinct.update(counts)
    adding = [keyed_task(labels[key[1]], trace_figures.add_up, [shuffle[key]], key[1]) for key in lengths]
    _, histograms = runner.shuffle("Counting lengths", adding)
    totals = defaultdict[int, dict[int, trace_figures.Totals]](dict)
    for trace in traces:
        totals[trace.group][trace.number] = _totals(scanned.summaries[trace.number], distinct[trace.number])
    summing = [
        keyed_task(labels[group], trace_figures.figures, [histograms[group]] if group in histograms else [], own)
        for group, own in totals.items()
    ]
    return chain.from_iterable(own.items() for own in runner.map("Summarising traces", summing))


def _review(source: Source, tally: Tally, scanned: Scanned | None) -> Reading:
    scanned = scanned or Scanned([], None, Counter())
    path, counts, findings = source.file.path, scanned.counts, tally.damage()
    reading = Reading(findings=findings, request_files=scanned.request_files)
    if not counts["row"] and not findings.error_codes():
        findings.error("empty_file", "the trace has no requests", path)
    if findings.error_codes():
        return reading
    if clock := scanned.clock:
        if clock.first and source.kind in _START_AT_ZERO:
            message = f"the first request comes at {clock.first / 10**6:,.12g} ms, not at 0"
            findings.warn("first_timestamp_not_zero", message, path, clock.first_line)
        if clock.falls:
            message = f"the timestamp is earlier than the one before it (on {clock.falls:,} of {counts['row']:,} lines)"
            findings.warn("timestamp_falls", message, path, clock.first_fall)
    for side in ("input", "output"):
        if 0 < (known := counts[f"{side}_tokens"]) < counts["row"]:
            message = f"the {side} length figures cover only the {known:,} of {counts['row']:,} requests that give one"
            findings.warn("partial_lengths", message, path)
    return reading


def _totals(scanned: Scanned, distinct_ids: int) -> trace_figures.Totals:
    clock, counts = scanned.clock, scanned.counts
    span_ns = clock.greatest - clock.least if clock else None
    return trace_figures.Totals(
        counts["row"], span_ns, counts["ids"] if counts["prefix_hash_count"] else None, distinct_ids
    )
