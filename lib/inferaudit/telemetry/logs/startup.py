"""The first pass over a log: where each server started, and with what limits."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from inferaudit.findings import Findings
from inferaudit.redaction import without_credentials
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.telemetry import caveats
from inferaudit.telemetry.cells import Setup
from inferaudit.telemetry.logs.holes import NUL_RUN
from inferaudit.telemetry.logs.lines import TEXT, LogLines, with_origin

# Each start-up message, and the stage of start-up at which it is printed.
STAGES = {
    "vLLM API server version": 0,
    "non-default args: ": 1,
    "args: Namespace(": 1,
    "server_args=": 1,
    "LLM engine (v": 2,
    "max_total_num_tokens=": 2,
    "Chunked prefill is enabled with ": None,  # any process may print it, at any stage
}
STARTUP_MARKER = "|".join(map(re.escape, STAGES))
SURVEYED_LINES = LogLines(f"{STARTUP_MARKER}|{NUL_RUN}", reports_damage=True)
_SGLANG: dict[str, Any] = {
    "engine": "sglang",
    "mns_flag": "--max-running-requests",
    "mbbt_flag": "--chunked-prefill-size",
}


@dataclass(frozen=True, slots=True)
class Statement:
    """The few settings that we take from one start-up line. The line itself can hold keys, and is not kept."""

    line: int
    place: tuple[int, int]
    """The first byte of its shard, and its line within that shard."""
    worker: str
    rank: int
    process: str
    stage: int | None
    settings: dict[str, Any]


@dataclass
class Survey:
    statements: list[Statement] = field(default_factory=list)
    holes: Findings = field(default_factory=Findings)

    def merge(self, later: Survey) -> None:
        self.statements += later.statements
        self.holes.merge(later.holes)

    def move_lines(self, by: int) -> None:
        self.statements = [replace(said, line=said.line + by) for said in self.statements]
        relative, self.holes = self.holes, Findings()
        self.holes.merge(relative, by)


@dataclass(slots=True)
class ServerStart:
    """One start of one worker's server. It lasts until that worker's next."""

    line: int
    place: tuple[int, int]
    """As in `Statement`."""
    worker: str
    setup: Setup = field(default_factory=Setup)
    ranks: dict[int, Setup] = field(default_factory=dict)
    """The ranks that stated their own limits."""


def starts_in(shard: Shard, starts: list[ServerStart]) -> list[tuple[int, ServerStart]]:
    """The starts up to a shard's end, each with its line within the shard. That is 0 for those before the shard."""
    return [(s.place[1] if s.place[0] == shard.start else 0, s) for s in starts if s.place[0] <= shard.start]


def survey(marked: pl.DataFrame, sources: Sources) -> Partial:
    """Return a `Survey` for each path, from a frame of `SURVEYED_LINES`."""
    found: dict[str, Survey] = defaultdict(Survey)
    for source, line in marked.filter(TEXT.str.contains(NUL_RUN))["source", "line"].rows():
        path = sources.shards[source].file.path
        message = "a stretch of NUL bytes stands where lines were lost, and the verdict covers only the rest"
        found[path].holes.warn("log_hole", message, path, line)
    if not (marked := marked.filter(TEXT.str.contains(STARTUP_MARKER))).is_empty():
        rows = with_origin(marked.with_columns(prefix=TEXT.str.replace(f"(?s)(?:{STARTUP_MARKER}).*", "")))
        for source, line, text, prefix, worker, rank in rows[
            "source", "line", "text", "prefix", "worker", "rank"
        ].rows():
            shard = sources.shards[source]
            marker = next(marker for marker in STAGES if text.startswith(marker, len(prefix)))
            process = " ".join([str(rank), *re.findall(r"\b[TPE]P\d+", prefix)])
            said = Statement(line, (shard.start, line), worker, rank, process, STAGES[marker], _read(marker, text))
            found[shard.file.path].statements.append(said)
    return Partial(dict(found))


def _read(marker: str, text: str) -> dict[str, Any]:
    def value(key: str, pattern: str) -> str | None:
        at = text.find(key)
        match = re.compile(rf"(?<![\w-]){key}'?(?:=|: ){pattern}").search(text, at) if at >= 0 else None
        return match[1] if match else None

    def number(key: str) -> int | None:
        return int(value(key, r"(\d{1,9})\b") or 0) or None

    def tightest(limit: str, *keys: str) -> dict[str, Any]:
        stated = [(found, key) for key in keys if (found := number(key))]
        if not stated:
            return {}
        size, key = min(stated, key=lambda pair: pair[0])
        return {limit: size, f"{limit}_flag": "--" + key.replace("_", "-")}

    name = r"'([^'\x00-\x1f]{1,300})'"
    settings: dict[str, Any]
    if marker == "max_total_num_tokens=":
        tokens = tightest("mbbt", "chunked_prefill_size", "max_prefill_tokens")
        settings = _SGLANG | tightest("mns", "max_running_requests") | tokens
    elif marker == "server_args=":  # SGLang may lower these limits later
        settings = _SGLANG | {"model": value("model_path", name), "decode_interval": number("decode_log_interval")}
    elif marker == "LLM engine (v":
        hint = re.search(r"compile_ranges_(?:endpoints|split_points)': \[(?:\d+, )*(\d{1,9})\]", text)
        settings = {"model": value("model", name), "mbbt_hint": int(hint[1]) if hint else None}
    else:
        settings = tightest("mns", "max_num_seqs", "max_num_active_seqs")
        settings |= tightest("mbbt", "max_num_batched_tokens", "max_num_scheduled_tokens")
        settings["model"] = value("model_tag", name) or value("model", name)
    if model := settings.get("model"):
        settings["model"] = without_credentials(model)
    if STAGES[marker] == 1 and marker != "server_args=":
        causes = {
            caveats.NO_CHUNKING: value("enable_chunked_prefill", "(False)"),
            caveats.LORA: value("enable_lora", "(True)"),
            caveats.PREFILL_INTERVAL: (number("prefill_schedule_interval") or 1) > 1,
            caveats.SPECULATIVE: value("speculative_config", "([{S])"),
            caveats.PIPELINE: (number("pipeline_parallel_size") or 1) > 1,
        }
        settings["other_causes"] = [cause for cause, holds in causes.items() if holds]
        settings["caveats"] = caveats.long_prefill(number("long_prefill_token_threshold"))
    return {key: found for key, found in settings.items() if found}


def find_starts(statements: list[Statement]) -> list[ServerStart]:
    """A worker has restarted when its start-up goes back a stage, or a process repeats one."""
    starts: list[ServerStart] = []
    current: dict[str, tuple[ServerStart, set[tuple[int, str]]]] = {}
    for said in statements:
        start, seen = current.get(said.worker, (None, set()))
        again = said.stage is not None and (
            (said.stage, said.process) in seen or any(stage > said.stage for stage, _ in seen)
        )
        if start is None or again:
            start, seen = current[said.worker] = ServerStart(said.line, said.place, said.worker), set()
            starts.append(start)
        settings = said.settings
        if said.stage is not None:
            seen.add((said.stage, said.process))
        elif start.setup.mbbt_flag != Setup.mbbt_flag:  # a tighter budget was stated
            settings = {}
        start.setup = replace(start.setup, **settings)
        if start.setup.engine == "sglang" and "mns" in settings:
            start.ranks[said.rank] = start.setup
    return starts


def setup_of(start: ServerStart | None, rank: int, sglang: bool, mns: int | None, mbbt: int | None) -> Setup:
    """Flags fill in only what the log does not state."""
    stated = start.ranks.get(rank, start.setup) if start else None
    if stated is None or (stated.engine == "sglang") != sglang:
        return Setup(**(_SGLANG if sglang else {}), mns=mns, mbbt=mbbt)
    return replace(stated, mns=stated.mns or mns, mbbt=stated.mbbt or mbbt)
