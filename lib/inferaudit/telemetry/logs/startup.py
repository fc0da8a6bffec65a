"""The first pass over a log: where each server started, and with what limits."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from inferaudit.engines import limits
from inferaudit.findings import Findings
from inferaudit.redaction import without_credentials
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.telemetry import caveats
from inferaudit.telemetry.logs.fatal import FATAL_WORDS
from inferaudit.telemetry.logs.holes import NUL_RUN
from inferaudit.telemetry.logs.lines import TEXT, LogLines, with_origin
from inferaudit.telemetry.logs.settings import arguments_digest, read_arguments, read_settings
from inferaudit.telemetry.rollups import EngineSetup

# Whole phrases, because a traceback may quote `server_args=`, and vLLM's dump at a crash has `LLM engine (v`.
_SGLANG_ARGUMENTS = ("server_args=ServerArgs(", "server_args={")
_VLLM_ENGINE = {
    "Initializing an LLM engine (v": "V0",
    "Initializing a V0 LLM engine (v": "V0",
    "Initializing a V1 LLM engine (v": "V1",
}
# Each start-up message, and the stage of start-up at which it is printed.
STAGES = {
    "vLLM API server version": 0,
    "non-default args: ": 1,
    "args: Namespace(": 1,
    **dict.fromkeys(_SGLANG_ARGUMENTS, 1),
    **dict.fromkeys(_VLLM_ENGINE, 2),
    "max_total_num_tokens=": 2,
    "Chunked prefill is enabled with ": None,  # any process may print it, at any stage
    "max_num_scheduled_tokens is set to ": None,
    "PU KV cache size: ": None,
    "max_running_requests is capped to ": None,
    "Capture cuda graph bs ": None,
}
STARTUP_MARKER = "|".join(map(re.escape, STAGES))
# The recorder logs the path of its stream, whose name is the `stream_id` in that stream's header.
_RECORDING = "inferaudit records steps in "
_STREAM_ID = re.compile(r"(steps-\d{8}-\d{6}-[0-9a-f]{6}-dp\d{1,6})\.jsonl")
_SGLANG_GRAPH_BATCH = r"(?:\bcuda_graph_max_bs'?|'decode': \{[^{}]{0,200}'max_bs')(?:=|: )(\d+)"
# Arguments that vLLM sets itself, by the line that says so.
_IMPLIED: dict[str, dict[str, Any]] = {
    "Forcing --disable_chunked_mm_input": {"disable_chunked_mm_input": True},
    "Mamba cache mode is set to 'align'": {"mamba_cache_mode": "align"},
}
# After this warning vLLM builds a default config, which logs its own token budget.
_DEFAULT_CONFIG = "Current vLLM config is not set"
# Only a mixture of experts prints these.
_EXPERTS = ("Using default MoE ", " for MoE layer", " MoE backend", "Using MoEPrepare", "Expert parallelism is enabled")
_MARKERS = (*STAGES, *_IMPLIED, *_EXPERTS, _DEFAULT_CONFIG, _RECORDING)
_MARKER = "|".join(map(re.escape, _MARKERS))
SURVEYED_LINES = LogLines(f"{_MARKER}|{NUL_RUN}|{FATAL_WORDS}", reports_damage=True)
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
    has_errors: bool = False

    def merge(self, later: Survey) -> None:
        self.has_errors |= later.has_errors
        self.statements += later.statements
        self.holes.merge(later.holes)

    def move_lines(self, by: int) -> None:
        self.statements = [replace(statement, line=statement.line + by) for statement in self.statements]
        self.holes = self.holes.moved(by)


@dataclass(slots=True)
class ServerStart:
    """One start of one worker's server. It lasts until that worker's next."""

    line: int
    place: tuple[int, int]
    """As in `Statement`."""
    worker: str
    setup: EngineSetup = field(default_factory=EngineSetup)
    ranks: dict[int, EngineSetup] = field(default_factory=dict)
    """The ranks that stated their own limits."""
    stream_ids: tuple[str, ...] = ()
    """Of the step streams that the recorder began, one for each rank."""


def starts_in(shard: Shard, starts: list[ServerStart]) -> list[tuple[int, ServerStart]]:
    """Return the starts up to a shard's end, each with its line in the shard, or 0 if it came before the shard."""
    return [(s.place[1] if s.place[0] == shard.start else 0, s) for s in starts if s.place[0] <= shard.start]


def survey(marked: pl.DataFrame, sources: Sources) -> Partial:
    """Return a `Survey` for each path, from a frame of `SURVEYED_LINES`."""
    surveys: dict[str, Survey] = defaultdict(Survey)
    for source in marked.filter(TEXT.str.contains(FATAL_WORDS))["source"].unique():
        surveys[sources.shards[source].file.path].has_errors = True
    for source, line in marked.filter(TEXT.str.contains(NUL_RUN))["source", "line"].rows():
        path = sources.shards[source].file.path
        message = "a run of NUL bytes stands where lines were lost, and the verdict covers only the rest"
        surveys[path].holes.warn("log_hole", message, path, line)
    if not (marked := marked.filter(TEXT.str.contains(_MARKER))).is_empty():
        rows = with_origin(marked.with_columns(prefix=TEXT.str.replace(f"(?s)(?:{_MARKER}).*", "")))
        for source, line, text, prefix, worker, rank in rows[
            "source", "line", "text", "prefix", "worker", "rank"
        ].rows():
            shard = sources.shards[source]
            marker = next((marker for marker in _MARKERS if text.startswith(marker, len(prefix))), _RECORDING)
            process = " ".join([str(rank), *re.findall(r"\b[TPE]P\d+", prefix)])
            statement = Statement(
                line, (shard.start, line), worker, rank, process, STAGES.get(marker), _read(marker, text[len(prefix) :])
            )
            surveys[shard.file.path].statements.append(statement)
    return Partial(dict(surveys))


def _read(marker: str, text: str) -> dict[str, Any]:
    """Return what the line states: `EngineSetup` fields, or keys for `find_starts`. `text` starts at the marker."""
    rest = text[len(marker) :]
    settings: dict[str, Any]
    if marker == "max_total_num_tokens=":
        stated = {name: int(value) for name, value in re.findall(r"(\w{1,40})=(-?\d{1,10})\b", text)}
        settings = _SGLANG | {"per_rank": stated, "kv_tokens": limits.count_of(stated, "max_total_num_tokens")}
    elif marker in _SGLANG_ARGUMENTS:
        settings = _sglang_arguments(text)
    elif marker == "max_running_requests is capped to ":
        reason = "the mamba state cache" if "mamba" in rest.lower() else "the server"
        settings = _SGLANG | {"running_cap": _leading_count(rest), "running_cap_reason": reason}
    elif marker == "Capture cuda graph bs ":
        settings = _SGLANG | {"graph_batch": _largest(r"graph bs (\[[\d, ]*\])", text)}
    elif marker == "max_num_scheduled_tokens is set to ":
        settings = {"draft_budget": _leading_count(rest)}
    elif marker == "PU KV cache size: ":
        settings = {"kv_tokens": _leading_count(rest)}
    elif marker == "Chunked prefill is enabled with ":
        settings = {"chunk_budget": _leading_count(rest.removeprefix("max_num_batched_tokens="))}
    elif marker in _IMPLIED:
        settings = {"implied": _IMPLIED[marker]}
    elif marker in _EXPERTS:
        settings = {"has_experts": True}
    elif marker == _DEFAULT_CONFIG:
        settings = {"default_config": True}
    elif marker == _RECORDING:
        settings = {"stream_ids": tuple(_STREAM_ID.findall(rest))}
    elif marker == "vLLM API server version":
        settings = {"version": _version(rest)}
    elif marker in _VLLM_ENGINE:
        hint = re.search(r"compile_ranges_(?:endpoints|split_points)': \[(?:\d+, )*(\d{1,9})\]", text)
        settings = {"model": _model(text, "model"), "version": _version(rest), "mbbt_hint": hint and int(hint[1])}
        settings |= {"graph_batch": _vllm_graph_batch(text), "generation": _VLLM_ENGINE[marker]}
        settings["chunks"] = read_settings("vllm", text).get("enable_chunked_prefill") is True
    else:
        settings = _vllm_arguments(text)
    return {key: value for key, value in settings.items() if value}


def _leading_count(text: str) -> int | None:
    match = re.match(r"\d[\d,]{0,12}", text, re.ASCII)
    return int(match[0].replace(",", "")) if match else None


def _largest(pattern: str, text: str) -> int:
    """Return the largest number in the pattern's group, wherever it matches, or 0."""
    return max(map(int, re.findall(r"\d{1,9}", " ".join(re.findall(pattern, text)), re.ASCII)), default=0)


def _vllm_graph_batch(text: str) -> int:
    """vLLM sizes its graphs in tokens. A decoding request takes one, and one more for each draft token."""
    if "enforce_eager=True" in text or "CUDAGraphMode.NONE" in text:
        return 0
    tokens = _largest(r"""(?:max_capture_size|cudagraph_capture_sizes?)['"]: ?(\d+|\[[\d, ]*\])""", text)
    return tokens // (1 + _largest(r"num_spec_tokens=(\d+)", text))


def _version(text: str) -> str | None:
    match = re.match(r":? ?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)", text, re.ASCII)
    return match[1] if match else None


def _model(text: str, key: str) -> str | None:
    at = text.find(key)
    match = re.compile(rf"(?<![\w-]){key}'?(?:=|: )'([^'\x00-\x1f]{{1,300}})'").search(text, at) if at >= 0 else None
    return without_credentials(match[1]) if match else None


def _limits(engine: str, stated: limits.Arguments) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if mns := limits.tightest(stated, limits.MNS_ARGUMENTS[engine]):
        settings["mns"], settings["mns_flag"] = mns
    if mbbt := limits.tightest(stated, limits.MBBT_ARGUMENTS[engine]):
        settings["mbbt"], settings["mbbt_flag"] = mbbt
    return settings


def _vllm_arguments(text: str) -> dict[str, Any]:
    arguments = read_arguments("vllm", text)
    causes = {
        caveats.NO_CHUNKING: arguments.get("enable_chunked_prefill") is False,
        caveats.LORA: arguments.get("enable_lora") is True,
        caveats.PREFILL_INTERVAL: (limits.count_of(arguments, "prefill_schedule_interval") or 1) > 1,
        caveats.SPECULATIVE: re.search(r"speculative_config'?(?:=|: )[{S]", text),
        caveats.PIPELINE: (limits.count_of(arguments, "pipeline_parallel_size") or 1) > 1,
    }
    return _limits("vllm", arguments) | {
        "arguments": arguments,
        "arguments_digest": arguments_digest(text),
        "model": _model(text, "model_tag") or _model(text, "model"),
        "other_causes": [cause for cause, holds in causes.items() if holds],
        "caveats": caveats.long_prefill(limits.count_of(arguments, "long_prefill_token_threshold")),
    }


def _sglang_arguments(text: str) -> dict[str, Any]:
    """Under DP attention, `server_args` shows the chunk size of one rank, but the running requests of all."""
    arguments = read_arguments("sglang", text)
    ranks = limits.sharing_ranks(arguments)
    per_rank = {name: arguments[name] for name in limits.MBBT_ARGUMENTS["sglang"] if name in arguments}
    for name in limits.MNS_ARGUMENTS["sglang"]:
        if running := limits.count_of(arguments, name):
            per_rank[name] = max(1, running // ranks)
    return _SGLANG | {
        "arguments": arguments,
        "arguments_digest": arguments_digest(text),
        "per_rank": per_rank,
        "ranks": ranks,
        "graph_batch": not arguments.get("disable_cuda_graph") and _largest(_SGLANG_GRAPH_BATCH, text),
        "model": _model(text, "model_path"),
        "decode_interval": limits.count_of(arguments, "decode_log_interval"),
    }


def _with_rank_limits(setup: EngineSetup, per_rank: dict[str, Any]) -> EngineSetup:
    """Apply SGLang's limits, and restore the chunk size in `arguments` to the flag's value."""
    arguments = setup.arguments
    stated, chunk = _limits("sglang", per_rank), limits.count_of(per_rank, "chunked_prefill_size")
    # Of two equal limits, the one that takes prompts whole is tested first, and so ends the batch.
    if tied := chunk and chunk == per_rank.get("max_prefill_tokens"):
        stated["mbbt_flag"] = "--max-prefill-tokens"
    if chunk and (setup.ranks > 1 or tied):
        arguments = arguments | {"chunked_prefill_size": chunk * setup.ranks}
    return replace(setup, arguments=arguments, **stated)


def _with_chunking(setup: EngineSetup) -> EngineSetup:
    """Some versions of vLLM turn chunked prefill on whatever the flag says."""
    if setup.arguments.get("enable_chunked_prefill") is not False:
        return setup
    causes = [cause for cause in setup.other_causes if cause != caveats.NO_CHUNKING]
    return replace(setup, arguments=setup.arguments | {"enable_chunked_prefill": True}, other_causes=causes)


def _with_chunk_budget(setup: EngineSetup, budget: int) -> EngineSetup:
    """Apply the budget in a `Chunked prefill is enabled` line. vLLM prints one for every config, even an unused one.

    The line that counts is the last before the engine starts. It never overrules an argument.
    """
    if setup.generation:
        return replace(setup, mbbt=setup.mbbt or budget)
    stated = limits.tightest(setup.arguments, limits.MBBT_ARGUMENTS["vllm"])
    return _with_chunking(replace(setup, mbbt=setup.mbbt if stated or setup.mbbt_after_drafts else budget))


def find_starts(statements: list[Statement]) -> list[ServerStart]:
    """A worker has restarted when its start-up goes back a stage, or a process repeats one."""
    starts: list[ServerStart] = []
    per_rank: dict[int, dict[str, Any]] = defaultdict(dict)  # SGLang's limits so far, by the line of the start
    current: dict[str, tuple[ServerStart, set[tuple[int, str]]]] = {}
    with_default_config: set[int] = set()  # by the line of the start
    for statement in statements:
        start, seen = current.get(statement.worker, (None, set()))
        if start is None and "has_experts" in statement.settings:  # kernels print such lines long after a start, too
            continue
        again = statement.stage is not None and (
            (statement.stage, statement.process) in seen or any(stage > statement.stage for stage, _ in seen)
        )
        if start is None or again:
            start, seen = current[statement.worker] = (
                ServerStart(statement.line, statement.place, statement.worker),
                set(),
            )
            starts.append(start)
        settings = dict(statement.settings)
        stated = settings.pop("per_rank", None)
        start.stream_ids += settings.pop("stream_ids", ())
        if statement.stage is not None:
            seen.add((statement.stage, statement.process))
        if settings.pop("default_config", False):
            with_default_config.add(start.line)
        if (budget := settings.pop("chunk_budget", None)) and start.line not in with_default_config:
            start.setup = _with_chunk_budget(start.setup, budget)
        if (budget := settings.pop("draft_budget", None)) and start.setup.mbbt_flag == EngineSetup.mbbt_flag:
            start.setup = replace(start.setup, mbbt=budget, mbbt_after_drafts=True)
        if settings.pop("chunks", False):
            start.setup = _with_chunking(start.setup)
        if implied := settings.pop("implied", None):
            settings["arguments"] = start.setup.arguments | implied
        start.setup = replace(start.setup, **settings)
        if stated:
            per_rank[start.line] |= stated  # SGLang may lower its limits after it prints its arguments
            start.setup = _with_rank_limits(start.setup, per_rank[start.line])
            if statement.stage == STAGES["max_total_num_tokens="]:
                start.ranks[statement.rank] = start.setup
    return starts


def setup_of(start: ServerStart | None, rank: int, sglang: bool, mns: int | None, mbbt: int | None) -> EngineSetup:
    """Return the setup of one rank. `mns` and `mbbt` fill in only what the log does not state."""
    stated = start.ranks.get(rank, start.setup) if start else None
    if stated is None or (stated.engine == "sglang") != sglang:
        return EngineSetup(**(_SGLANG if sglang else {}), mns=mns, mbbt=mbbt)
    if stated.running_cap and stated.running_cap < (stated.mns or 0):  # the log ends before the final limits
        stated = replace(stated, mns=stated.running_cap)
    return replace(stated, mns=stated.mns or stated.running_cap or mns, mbbt=stated.mbbt or mbbt)
