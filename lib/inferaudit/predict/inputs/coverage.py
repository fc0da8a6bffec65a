"""What a run shows of engines and features that the model does not cover."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from inferaudit.engines.settings import argument_of, role_of
from inferaudit.findings import Findings
from inferaudit.predict.inputs.servers import stated_settings, switch_value
from inferaudit.redaction import digest
from inferaudit.results.setting_names import limit_value
from inferaudit.runs.groups.known_words import deployment_words
from inferaudit.runs.groups.variants import VARIANT
from inferaudit.runs.run import Run
from inferaudit.telemetry import caveats

# Without speculation a chunk holds one token, and the typical gap between chunks is at most about the TPOT.
_TOKENS_PER_CHUNK = 1.3
_OTHER_ENGINES = re.compile(r"sglang|tgi|trt|tensorrt|lmdeploy|deepspeed|scalellm|llama[._-]?cpp|ollama|truss")
_SPECULATIVE_KEY = re.compile(r"speculative_(config|model|method|algorithm)|num_speculative_tokens")
_MULTIMODAL_DATASET = re.compile(r"random-mm|image|vision|video|audio|mmmu")
_CHANGE_STEP_COST = ("engine", "kv_cache_dtype", "enforce_eager")
"""These change the cost of a step, as every hardware setting does."""
_CONSEQUENCES = {
    "speculative_decoding": "the model takes one token a step, so other batch sizes are less sure, and ITL is not used",
    "pipeline_parallelism": "the model runs one batch at a time",
    "data_parallelism": "the model has one scheduler, and the limits apply to each rank",
    "disaggregation": "the model prefills and decodes on one engine",
    "chunked_prefill_off": "the model splits prompts to fill each step",
    "long_prefill_threshold": "the model lets one prompt take a step's whole budget",
    "lora": "the model has no limit on the adapters in a batch",
    "multimodal": "the model has no encoder",
    "ramp_up": "the model replays one constant rate",
}

UNCOVERED = ("other_engine", *_CONSEQUENCES)
"""The codes of the findings about what the model does not cover."""


def engine_of(run: Run) -> str:
    """Return the run's engine. Without a sign of another, it is taken to be vLLM."""
    if run.steps or run.server or run.names_sglang:
        return run.engine
    stated = stated_settings(run)
    named = (_OTHER_ENGINES.search(str(stated.get(key)).lower()) for key in ("engine", "framework", "backend"))
    return next((match[0] for match in named if match), "vllm")


def has_step_gaps(run: Run) -> bool:
    """Whether the run's ITL is the time from one step to the next, with one token in each."""
    return run.summary.traits.itl_is_chunk_gap and not run.has_finding("token_bursts") and not speculation(run)


def speculation(run: Run) -> str | None:
    """Return the sign of speculative decoding, if there is one."""
    stated = stated_settings(run)
    is_set = any(_SPECULATIVE_KEY.match(key) and _is_set(value) for key, value in stated.items())
    in_log = run.server and caveats.SPECULATIVE in run.server.setup.other_causes
    if is_set or in_log or stated.get("speculative_slots") or run.is_speculative:
        return "the server uses speculative decoding"
    if (ratio := _tokens_per_chunk(run)) > _TOKENS_PER_CHUNK and not run.has_finding("token_bursts"):
        return f"ITL is {ratio:.1f} times TPOT, as under speculative decoding"
    return None


def _tokens_per_chunk(run: Run) -> float:
    if not run.summary.traits.itl_is_chunk_gap:
        return 1
    itl = run.figures.get("itl_mean_ms") or run.figures.get("itl_p50_ms")
    tpot = max(run.figures.get(name, 0) for name in ("tpot_mean_ms", "tpot_p50_ms"))
    return itl / tpot if itl and tpot else 1


def warn_of_uncovered(run: Run, findings: Findings) -> None:
    stated = stated_settings(run)
    if (engine := engine_of(run)) != "vllm":
        message = f"the server is {engine}, but the model is of vLLM's scheduler, and was tested on no other"
        findings.warn("other_engine", message, run.path, run.line)
    signs = _features(stated, len(run.steps.ranks) if run.steps else 1) | {"speculative_decoding": speculation(run)}
    for code, sign in signs.items():
        if sign:
            findings.warn(code, f"{sign}: {_CONSEQUENCES[code]}", run.path, run.line)


def _features(stated: Mapping[str, Any], ranks: int) -> dict[str, str | None]:
    stages = _count(stated, "pp")
    ranks = max(ranks, _count(stated, "dp"))
    # A store may hold the value as a digest.
    has_threshold = stated.get("long_prefill_token_threshold") not in (None, 0, digest("0"))
    is_split = any(key.startswith(("disaggregation_mode", "kv_transfer")) and _is_set(v) for key, v in stated.items())
    inputs = " ".join(str(stated.get(key)) for key in ("dataset_name", "backend", "endpoint_type")).lower()
    unchunked = switch_value(stated.get("enable_chunked_prefill")) is False or stated.get("no_enable_chunked_prefill")
    present = {
        "pipeline_parallelism": stages > 1 and f"the server has {stages} pipeline stages",
        "data_parallelism": ranks > 1 and f"the server has {ranks} data-parallel ranks",
        "disaggregation": (is_split or stated.get("kv_connector")) and "the server sends or receives KV blocks",
        "chunked_prefill_off": unchunked and "chunked prefill is off",
        "long_prefill_threshold": has_threshold and "--long-prefill-token-threshold is set",
        "lora": (switch_value(stated.get("enable_lora")) or stated.get("lora_modules")) and "LoRA is on",
        "multimodal": _MULTIMODAL_DATASET.search(inputs) and "the requests hold images, video or audio",
        "ramp_up": _is_set(stated.get("ramp_up_strategy")) and "the request rate was ramped up",
    }
    return {code: sign or None for code, sign in present.items()}


def warn_of_different_servers(runs: Sequence[Run], findings: Findings) -> None:
    """Warn of runs that differ in more than loads and limits, since one step cost is fitted to them all."""
    first: dict[str, tuple[Any, str]] = {}
    for run in runs:
        stated = stated_settings(run) | {
            "engine": engine_of(run),
            VARIANT: deployment_words(str(run.settings.get(VARIANT))) or "auto",
        }
        for name in (name for name in stated if name in (*_CHANGE_STEP_COST, VARIANT) or role_of(name) == "hardware"):
            value, path = first.setdefault(name, (stated[name], run.path))
            if value != stated[name] and "auto" not in (value, stated[name]):
                what = argument_of(name, "vllm") or name
                message = f"{what} is {stated[name]} here and {value} in {path}, but one step cost is fitted to both"
                findings.warn("servers_differ", message, run.path, run.line)


def _count(stated: Mapping[str, Any], *names: str) -> int:
    return max(limit_value(stated.get(name)) or 0 for name in names)


def _is_set(value: Any) -> bool:
    return str(value).lower() not in ("", "none", "null", "false", "0")
