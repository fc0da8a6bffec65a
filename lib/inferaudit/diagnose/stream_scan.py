"""Step streams, as cells."""

from __future__ import annotations

import re
from dataclasses import dataclass

import polars as pl

from inferaudit.findings import Findings
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.telemetry import caveats, cells
from inferaudit.telemetry.cells import Setup
from inferaudit.telemetry.step_records import KV_USAGE, QUEUE, RUNNING, SUBMIT, TOKENS, Header, Limits, read_header
from inferaudit.telemetry.step_stream import StreamScan, step_frames

_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Stream:
    header: Header | None
    origin_ns: int
    """When the first step was submitted."""

    @property
    def wall_origin(self) -> float | None:
        """The same moment, in Unix seconds."""
        if not self.header or self.header.wall_ns is None or self.header.mono_ns is None:
            return None
        return (self.header.wall_ns - self.header.mono_ns + self.origin_ns) / 1e9

    def setup(self, mns: int | None, mbbt: int | None) -> Setup:
        if not (header := self.header):
            return Setup(mns=mns, mbbt=mbbt)
        setup = Setup(model=header.model, mns=header.effective_mns, mbbt=header.effective_mbbt)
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


def recognise(path: str, head: bytes) -> Stream | None:
    header = read_header(path, head)
    if not header and not re.search(rb'(?m)^(?:\xef\xbb\xbf)?[ \t]*\{.*"step_index"\s*:', head):
        return None
    first = re.search(rb'"submit_mono_ns"\s*:\s*(\d{1,18})\b', head)
    return Stream(header, int(first[1]) if first else 0) if header or first else None


def scan_stream(shard: Shard, stream: Stream, mns: int | None, mbbt: int | None) -> Keyed[StreamScan]:
    limits = stream.header.limits if stream.header else Limits(mns or _NO_LIMIT, mbbt or _NO_LIMIT)
    failed = pl.col("kv.alloc_failed")
    tests = {
        cells.AT_MNS: limits.hits_mns(),
        cells.AT_MBBT: limits.hits_mbbt(),
        cells.KV_FAILED: failed | (pl.col("preemptions") > 0),
        cells.KV_HIGH: failed.is_null() & (KV_USAGE >= cells.KV_FULL),
        cells.NO_TOKENS: TOKENS == 0,
    }
    scan, parts = StreamScan(Tally(shard.file.path)), []
    for frame in step_frames(shard, scan, limits.rules()):
        rows = frame.lazy().with_columns(
            waiting=QUEUE,
            deferred="queues.deferred",
            running=RUNNING,
            kv=KV_USAGE,
            time=((SUBMIT - stream.origin_ns) // 1000).cast(pl.Float64),
            kind=pl.lit(cells.STEP, pl.Int8),
            weight=pl.lit(1, pl.Int64),
        )
        rows = rows.with_columns(cells.pack(tests), second=(SUBMIT - stream.origin_ns) // 10**9)
        parts.append(cells.reduce(rows, ["second"]).drop("second"))
    return Keyed(scan, {None: pl.concat(parts, rechunk=True).to_arrow()} if parts else {})


def stream_findings(path: str, scans: list[StreamScan]) -> Findings:
    whole = StreamScan(Tally(path))
    for scan in scans:
        whole.merge(scan)
    findings = whole.tally.findings  # a cut last line is left out: the server is still writing, or was killed
    if whole.first and whole.first.index:
        message = f"the stream starts at step {whole.first.index}: the diagnosis covers only what follows"
        findings.warn("starts_midway", message, path, whole.first.line)
    if whole.footer and (dropped := whole.footer.dropped_records):
        findings.error("dropped_records", f"the writer dropped {dropped} records", path, whole.footer.line)
    return findings
