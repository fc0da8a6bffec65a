"""The table of settings: what each one is called, what it decides, and its argument in each engine.

Every setting here may be shown in reports. Any other goes through the allow-list.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

EngineName = Literal["vllm", "sglang"]
Role = Literal["limit", "tuning", "hardware", "load", "workload", "run_length", "repetition", "unknown"]
"""A config is its limits, tuning, hardware and unknown settings. `hardware` includes precision and speculation."""


@dataclass(frozen=True)
class SettingSpec:
    name: str
    role: Role
    arguments: Mapping[EngineName, str] = field(default_factory=dict)
    """Its snake_case name among each engine's arguments."""
    spellings: tuple[str, ...] = ()
    """Its other names."""


def _specs(role: Role, engines: tuple[EngineName, ...], names: str) -> Iterator[SettingSpec]:
    """Yield a spec for each of the space-separated names, which these engines spell the same way."""
    return (SettingSpec(name, role, dict.fromkeys(engines, name)) for name in names.split())


_LENGTHS = " ".join(
    f"{dataset}{side}_{length}"
    for dataset in ("", "random_", "sharegpt_", "sonnet_", "hf_", "custom_")
    for side in ("input", "output", "prefix")
    for length in ("len", "length", "length_stddev")
)
SETTINGS = (
    SettingSpec(
        "mns", "limit", {"vllm": "max_num_seqs", "sglang": "max_running_requests"}, ("max_num_seq", "max_seqs")
    ),
    SettingSpec(
        "mbbt",
        "limit",
        {"vllm": "max_num_batched_tokens", "sglang": "chunked_prefill_size"},
        ("mnbt", "max_batched_tokens"),
    ),
    SettingSpec("request_rate", "load", spellings=("rate", "qps", "rps")),
    SettingSpec(
        "concurrency", "load", spellings=("streams", "max_concurrency", "conc", "users", "num_concurrent_requests")
    ),
    SettingSpec("repetition", "repetition", spellings=("rep", "run_number", "repeat", "trial")),
    *_specs("repetition", (), "seed random_seed"),
    *_specs("load", (), "requests_in_flight"),
    SettingSpec("gpus", "hardware", spellings=("num_gpus", "n_gpus", "gpu_count")),
    *_specs("hardware", (), "price_per_hour"),
    *_specs("tuning", ("vllm", "sglang"), "kv_cache_dtype attention_backend"),
    *_specs(
        "tuning",
        ("vllm",),
        "max_num_active_seqs max_num_scheduled_tokens gpu_memory_utilization kv_cache_memory_bytes "
        "num_gpu_blocks_override block_size max_model_len enable_prefix_caching enable_chunked_prefill "
        "disable_chunked_mm_input long_prefill_token_threshold max_num_partial_prefills max_long_partial_prefills "
        "prefill_schedule_interval enforce_eager async_scheduling scheduling_policy swap_space",
    ),
    *_specs(
        "tuning",
        ("sglang",),
        "max_running_requests_cap "
        "max_prefill_tokens mem_fraction_static max_total_tokens page_size context_length schedule_policy "
        "schedule_conservativeness enable_mixed_chunk disable_overlap_schedule disable_radix_cache "
        "enable_hierarchical_cache disable_cuda_graph cuda_graph_max_bs enable_torch_compile",
    ),
    SettingSpec("tp", "hardware", {"vllm": "tensor_parallel_size", "sglang": "tp_size"}),
    SettingSpec("pp", "hardware", {"vllm": "pipeline_parallel_size", "sglang": "pp_size"}),
    SettingSpec("dp", "hardware", {"vllm": "data_parallel_size", "sglang": "dp_size"}),
    *_specs("hardware", ("vllm", "sglang"), "dtype quantization cpu_offload_gb enable_lora"),
    *_specs("hardware", ("vllm",), "enable_expert_parallel max_loras"),
    *_specs(
        "hardware",
        ("sglang",),
        "attn_dp_size "
        "ep_size nnodes enable_dp_attention disaggregation_mode speculative_algorithm speculative_num_steps "
        "speculative_num_draft_tokens speculative_eagle_topk",
    ),
    *_specs("hardware", (), "gpu num_speculative_tokens speculative_method"),
    *_specs("workload", (), f"model served_model dataset dataset_name workload isl osl random_range_ratio {_LENGTHS}"),
    *_specs(
        "run_length",
        (),
        "num_prompts max_prompts total_prompts num_requests max_requests total_requests request_count max_seconds "
        "num_warmups warmup_requests warmup_request_count duration duration_s benchmark_duration "
        "stage stage_id",
    ),
)


def _names(spec: SettingSpec) -> tuple[str, ...]:
    return spec.name, *spec.arguments.values(), *spec.spellings


_BY_NAME = {name.replace("_", ""): spec for spec in SETTINGS for name in _names(spec)}
_OF_WORKLOADS = re.compile(
    r"gsp_\w+|dataset_path|parameters\.model|(workload|prompt)_(name|type|file|set)|scenario|regime"
    r"|((input|output|prompt|in|out)_)+(len|length)|isl_osl"
)


def snake_case(key: str) -> str:
    return re.sub(r"[^\w.]+", "_", key.lower()).strip("_")


@lru_cache(maxsize=4096)
def spec_of(key: str) -> SettingSpec | None:
    """Look a setting up by any of its names. Letter case, hyphens and underscores make no difference."""
    return _BY_NAME.get(snake_case(key).replace("_", ""))


@lru_cache(maxsize=4096)
def setting_name(key: str) -> str:
    """Return one name for every spelling of a setting. An unknown key comes back in lower snake_case."""
    return spec.name if (spec := spec_of(key)) else snake_case(key)


@lru_cache(maxsize=4096)
def role_of(key: str) -> Role:
    return spec.role if (spec := spec_of(key)) else "workload" if _OF_WORKLOADS.fullmatch(key) else "unknown"


def spellings_of(name: str) -> tuple[str, ...]:
    return _names(_BY_NAME[name.replace("_", "")])


def argument_of(name: str, engine: EngineName) -> str | None:
    """Return the engine's own name for a setting, or None if it has no such argument."""
    return spec.arguments.get(engine) if (spec := spec_of(name)) else None


def arguments_of(engine: EngineName) -> list[str]:
    return [spec.arguments[engine] for spec in SETTINGS if engine in spec.arguments]


_ONLY_SGLANG = re.compile(
    "|".join(
        rf"(?<![a-z]){name.replace('_', '[-_ ]?')}"
        for name in sorted({*arguments_of("sglang")} - {*arguments_of("vllm")})
        # People also use these for other servers.
        if not name.endswith(("p_size", "nnodes", "context_length", "disaggregation_mode"))
    )
)


@lru_cache(maxsize=4096)
def names_sglang_argument(text: str) -> bool:
    """Whether a key, a path or a pattern holds the name of an argument that only SGLang has."""
    return _ONLY_SGLANG.search(text.lower()) is not None
