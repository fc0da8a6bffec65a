"""The limits that a server chooses when it is given none. They depend on its version and its GPU."""

from __future__ import annotations

from typing import NamedTuple

from inferaudit.engines import versions
from inferaudit.engines.limits import Arguments, count_of, sharing_ranks


class Default(NamedTuple):
    hardware: str
    mns: int | None
    """None where the server computes it from the size of its KV cache."""
    mbbt: int | None
    """None where it is the model's context length, and that is not known."""


_H100 = Default("another GPU from 70 GiB, such as an H100", 1024, 8192)
_B200 = Default("a GPU from 160 GiB, such as a B200", 1024, 16384)
# By vLLM's engine, and the release from which a row holds. The newest comes first.
_VLLM: dict[str, dict[str, tuple[Default, ...]]] = {
    "V1": {
        "0.33": (Default("a GPU under 70 GiB, an A100 or a GB10", 256, 2048), _H100, _B200),
        "0.28": (Default("a GPU under 70 GiB, or an A100", 256, 2048), _H100, _B200),
        "0.9": (Default("a GPU under 70 GiB, or an A100", 256, 2048), _H100),
        "0.8.5": (Default("a GPU under 70 GiB", 256, 2048), Default("a GPU from 70 GiB", 1024, 8192)),
        "0.2": (Default("any GPU but an H100 or H200", 1024, 2048), Default("an H100 or H200", 1024, 8192)),
    },
    "V0": {
        "0.7": (Default("any GPU", 256, 2048),),
        "0.2": (Default("any GPU", 256, 512),),
    },
}
_LEAST_UNCHUNKED_MBBT = 2048
_V0_CHUNKS_ABOVE = 32768
"""V0 chunks prompts by default only for a longer context."""
# With data and expert parallelism, these backends have an MBBT of their own.
_BATCHED_BACKENDS, _BATCHED_MBBT = ("deepep_low_latency", "nixl_ep", "mooncake_ep", "alltoall_batched"), 256
_SGLANG = (
    Default("a small GPU, such as a T4", None, 2048),
    Default("a GPU under 60 GiB, such as an L40", None, 4096),
    Default("a GPU from 60 GiB, such as an H100", None, 8192),
    Default("a GPU from 160 GiB, such as a B200", None, 16384),
)


def default_limits(
    engine: str, version: str | None, arguments: Arguments, generation: str | None = None
) -> list[Default]:
    """Return the limits of one rank, for each class of GPU. An unknown version counts as the newest.

    `generation` is vLLM's engine, V0 or V1, where the log names it.
    """
    if engine == "sglang":
        return [default._replace(mbbt=default.mbbt and default.mbbt // sharing_ranks(arguments)) for default in _SGLANG]
    generation = generation or ("V1" if versions.has("V1 by default", version) else "V0")
    classes = next(row for first, row in _VLLM[generation].items() if versions.is_from(first, version))
    if _has_batched_experts(arguments) and versions.is_from("0.24", version):
        classes = tuple(default._replace(mbbt=_BATCHED_MBBT) for default in classes)
    chunks = generation == "V1" or (count_of(arguments, "max_model_len") or 0) > _V0_CHUNKS_ABOVE
    return [_adjusted(default, arguments, chunks) for default in classes]


def _has_batched_experts(arguments: Arguments) -> bool:
    spread = arguments.get("enable_expert_parallel") is True and (count_of(arguments, "data_parallel_size") or 1) > 1
    return spread and arguments.get("all2all_backend") in _BATCHED_BACKENDS


def _adjusted(default: Default, arguments: Arguments, chunks_by_default: bool) -> Default:
    """Apply what vLLM does to its defaults in view of the other arguments."""
    factor = 2 if arguments.get("performance_mode") == "throughput" else 1
    stated_mns, length = count_of(arguments, "max_num_seqs"), count_of(arguments, "max_model_len")
    mns, mbbt = stated_mns or factor * (default.mns or 0), factor * (default.mbbt or 0)
    if stated_mbbt := count_of(arguments, "max_num_batched_tokens"):
        mbbt = stated_mbbt
    elif not arguments.get("enable_chunked_prefill", chunks_by_default):
        if not length:
            return Default(default.hardware, mns, None)
        mbbt = min(max(mbbt, length, _LEAST_UNCHUNKED_MBBT), mns * length)
    elif length:
        mbbt = min(mbbt, mns * length)
    return Default(default.hardware, stated_mns or min(mns, mbbt), mbbt)
