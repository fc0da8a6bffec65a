"""The first pass over a log: where each server started, and with what limits."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.redaction import without_credentials
from inferaudit.runtime.decode.shards import Shard
from inferaudit.telemetry import caveats
from inferaudit.telemetry.cells import Setup
from inferaudit.telemetry.logs.holes import NUL_RUN
from inferaudit.telemetry.logs.lines import TEXT, line_frames, with_origin

# By the stage of a start-up at which they are printed.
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
_SGLANG: dict[str, Any] = {
    "engine": "sglang",
    "mns_flag": "--max-running-requests",
    "mbbt_flag": "--chunked-prefill-size",
}


@dataclass(frozen=True)
class Statement:
    """The few settings that we take from one start-up line. The line itself can hold keys, and is not kept."""

    line: int
    worker: str
    rank: int
    process: str
    stage: int | None
    settings: dict[str, Any]


@dataclass
class Survey:
    lines: int = 0
    statements: list[Statement] = field(default_factory=list)
    damage: str | None = None
    holes: Findings = field(default_factory=Findings)


@dataclass
class ServerStart:
    """One start of one worker's server. It lasts until that worker's next."""

    line: int
    worker: str
    setup: Setup = field(default_factory=Setup)
    ranks: dict[int, Setup] = field(default_factory=dict)
    """Those that stated limits of their own."""


def survey(shard: Shard) -> Survey:
    found = Survey()
    try:
        for count, marked in line_frames(shard, 1, f"{STARTUP_MARKER}|{NUL_RUN}"):
            found.lines += count
            if marked.is_empty():
                continue
            for line in marked.filter(TEXT.str.contains(NUL_RUN))["line"]:
                message = "a stretch of NUL bytes stands where lines were lost, and the verdict covers only the rest"
                found.holes.warn("log_hole", message, shard.file.path, line)
            if (marked := marked.filter(TEXT.str.contains(STARTUP_MARKER))).is_empty():
                continue
            marked = marked.with_columns(prefix=TEXT.str.replace(f"(?s)(?:{STARTUP_MARKER}).*", ""))
            for line, text, prefix, worker, rank in with_origin(marked)[
                "line", "text", "prefix", "worker", "rank"
            ].rows():
                marker = next(marker for marker in STAGES if text.startswith(marker, len(prefix)))
                process = " ".join([str(rank), *re.findall(r"\b[TPE]P\d+", prefix)])
                found.statements.append(Statement(line, worker, rank, process, STAGES[marker], _read(marker, text)))
    except DamagedFile as damage:
        found.damage = damage.reason
    return found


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
    elif marker == "server_args=":  # its limits may yet be reduced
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


def find_starts(surveys: list[Survey]) -> list[ServerStart]:
    """A worker has restarted when its start-up goes back a stage, or a process repeats one."""
    starts: list[ServerStart] = []
    current: dict[str, tuple[ServerStart, set[tuple[int, str]]]] = {}
    offset = 0
    for found in surveys:
        for said in found.statements:
            start, seen = current.get(said.worker, (None, set()))
            again = said.stage is not None and (
                (said.stage, said.process) in seen or any(stage > said.stage for stage, _ in seen)
            )
            if start is None or again:
                start, seen = current[said.worker] = ServerStart(offset + said.line, said.worker), set()
                starts.append(start)
            settings = said.settings
            if said.stage is not None:
                seen.add((said.stage, said.process))
            elif start.setup.mbbt_flag != Setup.mbbt_flag:  # a tighter budget was stated
                settings = {}
            start.setup = replace(start.setup, **settings)
            if start.setup.engine == "sglang" and "mns" in settings:
                start.ranks[said.rank] = start.setup
        offset += found.lines
    return starts


def setup_of(start: ServerStart | None, rank: int, sglang: bool, mns: int | None, mbbt: int | None) -> Setup:
    """Flags fill in only what the log does not state."""
    stated = start.ranks.get(rank, start.setup) if start else None
    if stated is None or (stated.engine == "sglang") != sglang:
        stated = Setup(**_SGLANG) if sglang else Setup()
    return replace(stated, mns=stated.mns or mns, mbbt=stated.mbbt or mbbt)
