"""The limits that a server chooses when it is given none. They depend on its version and its GPU."""

from __future__ import annotations

import re
from typing import NamedTuple

from inferaudit.engines.limits import Arguments, count_of, sharing_ranks


class Default(NamedTuple):
    hardware: str
    mns: int | None
    """None where the server computes it from the size of its KV cache."""
    mbbt: int | None
    """None where it is the model's context length, and that is not known."""


_VLLM = (
    Default("a GPU under 70 GiB, an A100 or a GB10", 256, 2048),
    Default("another GPU from 70 GiB, such as an H100", 1024, 8192),
    Default("a GPU from 160 GiB, such as a B200", 1024, 16384),
)
_SGLANG = (
    Default("a small GPU, such as a T4", None, 2048),
    Default("a GPU under 60 GiB, such as an L40", None, 4096),
    Default("a GPU from 60 GiB, such as an H100", None, 8192),
    Default("a GPU from 160 GiB, such as a B200", None, 16384),
)


def default_limits(engine: str, version: str | None, arguments: Arguments) -> list[Default]:
    """Return the limits of one rank, for each class of GPU. An unknown version counts as a recent one."""
    if engine == "sglang":
        return [d._replace(mbbt=d.mbbt and d.mbbt // sharing_ranks(arguments)) for d in _SGLANG]
    release = tuple(map(int, re.findall(r"\d{1,6}", version or "")[:2]))
    if (0, 2) <= release < (0, 8):  # the V0 engine. A build from source may call itself 0.1.
        return [_adjusted(Default("any GPU", 256, 2048), arguments, chunks_by_default=False)]
    classes = _VLLM[:2] if (0, 8) <= release < (0, 16) else _VLLM
    return [_adjusted(default, arguments, chunks_by_default=True) for default in classes]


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
        mbbt = min(max(mbbt, length), mns * length)
    elif length:
        mbbt = min(mbbt, mns * length)
    return Default(default.hardware, stated_mns or min(mns, mbbt), mbbt)
