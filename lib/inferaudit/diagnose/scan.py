"""Read step streams, and reduce them to rollups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from inferaudit.engines import versions
from inferaudit.findings import Findings
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Partial, Sources, scan
from inferaudit.runtime.storage import File
from inferaudit.telemetry import caveats, rollups
from inferaudit.telemetry.rollups import EngineSetup
from inferaudit.telemetry.step_parts import group_parts, join_parts
from inferaudit.telemetry.step_records import (
    HITS_MBBT,
    HITS_MNS,
    KV_USAGE,
    QUEUE,
    RUNNING,
    SUBMIT,
    TOKENS,
    StepLimits,
    StreamHeader,
)
from inferaudit.telemetry.step_stream import STEP_READER, StreamScan, check_steps, rows_by_source

_NO_LIMIT = 2**62


@dataclass(frozen=True)
class StreamOrigin:
    header: StreamHeader | None
    origin_ns: int
    """When the first step was submitted."""

    @property
    def wall_origin(self) -> float | None:
        """The same moment, in Unix seconds."""
        if not self.header or self.header.wall_ns is None or self.header.mono_ns is None:
            return None
        return (self.header.wall_ns - self.header.mono_ns + self.origin_ns) / 1e9

    def setup(self, mns: int | None, mbbt: int | None) -> EngineSetup:
        if not (header := self.header):
            return EngineSetup(mns=mns, mbbt=mbbt)
        setup = EngineSetup(model=header.model, mns=header.effective_mns, mbbt=header.effective_mbbt)
        setup.version = versions.plain(header.engine_version) if header.engine == "vllm" else None
        setup.caveats = caveats.long_prefill(header.long_prefill_token_threshold)
        if header.chunked_prefill_enabled is False:
            setup.other_causes.append(caveats.NO_CHUNKING)
        if header.effective_mns != header.mns:
            setup.mns_flag = "--max-num-active-seqs"
            setup.caveats.append(f"--max-num-seqs is {header.mns}, but only {setup.mns} requests may be active.")
        if header.effective_mbbt != header.mbbt:
            setup.mbbt_flag = "--max-num-scheduled-tokens"
            setup.caveats.append(
                f"--max-num-batched-tokens is {header.mbbt}, but a step may schedule only {setup.mbbt}: "
                "--max-num-scheduled-tokens or speculative decoding lowers it."
            )
        return setup


@dataclass(frozen=True)
class ParsedStream:
    files: list[File]
    """Several, if the recorder rotated it."""
    findings: Findings
    parts: list[Partition]
    """Its rollups. Empty if it has no steps."""


def read_streams(
    runner: Runner, streams: Mapping[File, StreamOrigin], mns: int | None, mbbt: int | None
) -> list[ParsedStream]:
    """Read the files, and join those that are parts of one stream. `mns` and `mbbt` apply where there is no header."""
    recorded = group_parts((file, stream.header) for file, stream in streams.items() if stream.header)
    by_path = {file.path: stream for file, stream in streams.items()}
    for first, *later in recorded:
        by_path |= {p.file.path: replace(streams[p.file], origin_ns=streams[first.file].origin_ns) for p in later}
    given = StepLimits(mns or _NO_LIMIT, mbbt or _NO_LIMIT)
    read = scan(runner, "Reading steps", list(streams), STEP_READER, _to_rollups, given, contexts=by_path)
    scans = {path: read.summaries.get(path) or StreamScan(path) for path in by_path}

    def parsed(files: list[File], whole: StreamScan) -> ParsedStream:
        header = streams[files[0]].header
        findings = _findings(whole, from_start=not (header and header.part))
        for file in files:
            findings.merge(read.tallies[file.path].findings)
        return ParsedStream(files, findings, [read.shuffle[f.path] for f in files if f.path in read.shuffle])

    return [parsed([file], scans[file.path]) for file, stream in streams.items() if not stream.header] + [
        parsed([part.file for part in parts], join_parts(parts, [scans[part.file.path] for part in parts], "warning"))
        for parts in recorded
    ]


def _to_rollups(frame: pl.DataFrame, sources: Sources, given: StepLimits) -> Partial:
    limits = [stream.header.limits if stream.header else given for stream in sources.contexts]
    steps, scans = check_steps(frame, sources.tallies, limits)
    failed = pl.col("kv.alloc_failed")
    tests = {
        rollups.AT_MNS: HITS_MNS,
        rollups.AT_MBBT: HITS_MBBT,
        rollups.KV_FAILED: failed | (pl.col("preemptions") > 0),
        rollups.KV_HIGH: failed.is_null() & (KV_USAGE >= rollups.KV_FULL),
        rollups.NO_TOKENS: TOKENS == 0,
    }
    elapsed_ns = SUBMIT - pl.Series([stream.origin_ns for stream in sources.contexts]).gather(steps["source"])
    rows = steps.lazy().with_columns(
        waiting=QUEUE,
        deferred="queues.deferred",
        running=RUNNING,
        kv=KV_USAGE,
        time=(elapsed_ns // 1000).cast(pl.Float64),
        second=elapsed_ns // 10**9,
        kind=pl.lit(rollups.STEP, pl.Int8),
        weight=pl.lit(1, pl.Int64),
    )
    reduced = rollups.reduce(rows.with_columns(rollups.pack(tests)), ["source", "second"]).sort("source", "line")
    table = reduced.drop("source", "second").to_arrow()
    return Partial(
        {summary.path: summary for summary in scans.values()},
        {scans[source].path: table[span] for source, span in rows_by_source(reduced).items()},
    )


def _findings(whole: StreamScan, from_start: bool) -> Findings:
    """Collect a stream's findings. A cut last line is not one: the server is still writing, or was killed."""
    path, findings = whole.path, whole.findings
    if from_start and whole.first and whole.first.index:
        message = f"the stream starts at step {whole.first.index}: the diagnosis covers only what follows"
        findings.warn("starts_midway", message, path, whole.first.line)
    if whole.footer and (dropped := whole.footer.dropped_records):
        findings.error("dropped_records", f"the writer dropped {dropped} records", path, whole.footer.line)
    return findings
