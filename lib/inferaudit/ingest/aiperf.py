"""AIPerf exports: the stages that read them into the store."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl
import pyarrow as pa

from inferaudit.benchmarks import aiperf_records
from inferaudit.benchmarks.aiperf import read_summary
from inferaudit.benchmarks.content import content_id
from inferaudit.benchmarks.contradictions import check_consistent
from inferaudit.benchmarks.sources import Limits, Source
from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.ingest import aiperf_inputs
from inferaudit.ingest.lines import numbered_shards
from inferaudit.ingest.sources import Reading, Target
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task
from inferaudit.runtime.storage import File
from inferaudit.store.copies import Content

_Parts = dict[int, list[Partition]]  # by the index of their source


@dataclass
class _Scanned:
    tally: records.Tally
    request_files: list[str] = field(default_factory=list)


def read(runner: Runner, sources: list[Source], target: Target) -> list[Reading]:
    readings = [Reading() for _ in sources]
    parts = _scan_records(runner, sources, readings, target)
    _add_sessions(runner, sources, readings, parts, target.limits)
    finishing = {
        n: replace(
            keyed_task(source.file.path, _finish, parts.get(n, []), source, readings[n].request_files, target),
            reusable=False,
        )
        for n, source in enumerate(sources)
        if not readings[n].findings.totals
    }
    for n, reading in zip(finishing, runner.map("Checking AIPerf runs", list(finishing.values())), strict=True):
        target.draft.delete(set(readings[n].request_files) - set(reading.request_files))
        readings[n] = reading
    return readings


def _scan_records(runner: Runner, sources: list[Source], readings: list[Reading], target: Target) -> _Parts:
    """The requests of each sound export."""
    exports = [n for n, source in enumerate(sources) if source.kind == "aiperf"]
    plans = dict(zip(exports, numbered_shards(runner, [sources[n].file for n in exports]), strict=True))
    tasks = [
        Task(shard.label, _scan, (shard, before, sources[n], target), shard.size, reusable=False)
        for n, plan in plans.items()
        for shard, before in plan
    ]
    scanned, parts = iter(runner.map_keyed("Reading AIPerf records", tasks)), {}
    for n, plan in plans.items():
        shards, reading = list(islice(scanned, len(plan))), readings[n]
        tally = records.total(sources[n].file.path, (shard.summary.tally for shard in shards))
        reading.findings = tally.damage()
        reading.request_files = [file for shard in shards for file in shard.summary.request_files]
        if not tally.read and not reading.findings.totals:
            reading.findings.error("damaged_file", "the file is empty", tally.path, 1)
        if not reading.findings.totals:
            parts[n] = [part for shard in shards for part in shard.inputs.values()]
    return parts


def _scan(shard: Shard, lines_before: int, source: Source, target: Target) -> Keyed[_Scanned]:
    """Writes the shard's requests, and hands on what the figures and the search for copies need."""
    scanned, measured = _Scanned(records.Tally(shard.file.path)), []
    kept = (*aiperf_records.FOR_FIGURES, *aiperf_records.FOR_COPIES, *(("session_id", "turn") if source.inputs else ()))
    for requests in aiperf_records.read_requests(shard, lines_before, scanned.tally, target.limits):
        scanned.request_files.append(target.write_requests(source, requests))
        measured.append(requests.select(kept))
    return Keyed(scanned, {"measured": pl.concat(measured).to_arrow()} if measured else {})


def _add_sessions(
    runner: Runner, sources: list[Source], readings: list[Reading], parts: _Parts, limits: Limits
) -> None:
    """Exports may share an inputs.json, which is then read once."""
    users = defaultdict(list)
    for n in parts:
        if inputs := sources[n].inputs:
            users[inputs].append(n)
    tasks = [
        replace(keyed_task(file.path, _read_inputs, [p for n in using for p in parts[n]], file, limits), size=file.size)
        for file, using in users.items()
    ]
    for using, held in zip(users.values(), runner.map_keyed("Reading AIPerf inputs", tasks), strict=True):
        for n in using:
            readings[n].findings.merge(held.summary)
            parts[n] += held.inputs.values()


def _read_inputs(requests: list[pa.Table], file: File, limits: Limits) -> Keyed[Findings]:
    sent = pl.concat(pl.DataFrame(table.select(["session_id"])) for table in requests).unique()
    try:
        return Keyed(Findings(), {"sessions": aiperf_inputs.read_sessions(file, limits, sent).to_arrow()})
    except DamagedFile as damage:
        return Keyed(_findings(damage), {})


def _finish(tables: list[pa.Table], source: Source, request_files: list[str], target: Target) -> Reading:
    """`tables` are the requests of each shard, then the sessions if there is an inputs.json."""
    reading, summary = Reading(request_files=request_files), source.summary
    if source.kind == "aiperf_summary":
        summary = source.file
    try:
        parsed = read_summary(summary, target.limits) if summary else None
    except DamagedFile as damage:
        return replace(reading, findings=_findings(damage))
    content = Content((content_id(parsed),) if parsed else ())
    if parsed is None or source.kind == "aiperf":
        sessions = pl.DataFrame(tables.pop()) if source.inputs else None
        requests, copies = aiperf_records.without_copies(pl.concat(pl.DataFrame(table) for table in tables))
        parsed = aiperf_records.summarise(requests, parsed)
        aiperf_records.warn_of_copies(parsed, copies)
        content = Content((content_id(replace(parsed, requests=requests)),), covers=content.ids)
        if len(copies):
            ids = [f"{target.run_id(source)}/{line}" for line in copies]
            reading.request_files = [target.draft.without(file, "request_id", ids) for file in request_files]
        if sessions is not None:
            parsed.run = parsed.run.model_copy(update={"correlation": aiperf_inputs.correlate(requests, sessions)})
    check_consistent(parsed, (summary or source.file).path, reading.findings)
    return replace(reading, runs=[parsed], contents=[content])


def _findings(damage: DamagedFile) -> Findings:
    findings = Findings()
    findings.error("damaged_file", damage.reason, damage.path, damage.line)
    return findings
