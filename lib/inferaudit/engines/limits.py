"""Each engine's scheduler limits: their flags, and how a log's figures relate to them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from inferaudit.engines.settings import SETTINGS

Arguments = Mapping[str, Any]
"""A server's arguments, by their snake_case names."""

_MNS, _MBBT = (spec.arguments for spec in SETTINGS if spec.role == "limit")
# The arguments that bound running requests (MNS) and tokens per step (MBBT). The smallest applies.
# The first is the usual one. The second can only lower it, except for --max-prefill-tokens.
MNS_ARGUMENTS = {"vllm": (_MNS["vllm"], "max_num_active_seqs"), "sglang": (_MNS["sglang"], "max_running_requests_cap")}
MBBT_ARGUMENTS = {
    "vllm": (_MBBT["vllm"], "max_num_scheduled_tokens"),
    "sglang": (_MBBT["sglang"], "max_prefill_tokens"),
}


def flag_of(argument: str) -> str:
    return "--" + argument.replace("_", "-")


def count_of(arguments: Arguments, name: str) -> int | None:
    """Return an argument that is a positive integer. SGLang turns a limit off with -1."""
    value = arguments.get(name)
    return value if type(value) is int and 0 < value < 2**31 else None


def sharing_ranks(arguments: Arguments) -> int:
    """Return how many ranks share SGLang's --max-running-requests and --chunked-prefill-size.

    Only DP attention divides them. Under plain data parallelism each rank has the flags' whole values.
    From 0.5.23 its size is `attn_dp_size`, and `dp_size` stays 1.
    """
    earlier = count_of(arguments, "dp_size") if arguments.get("enable_dp_attention") is True else None
    return max(count_of(arguments, "attn_dp_size") or 1, earlier or 1)


def largest_batch(mns: int, arguments: Arguments) -> int:
    """Return the most requests that one batch holds. SGLang divides MNS among its pipeline stages."""
    stages = count_of(arguments, "pp_size") or 1
    return mns if stages == 1 else min(mns, count_of(arguments, "pp_max_micro_batch_size") or max(1, mns // stages))


def tightest(arguments: Arguments, names: tuple[str, ...]) -> tuple[int, str] | None:
    """Return the smallest of the stated limits, and its flag."""
    stated = [(size, name) for name in names if (size := count_of(arguments, name))]
    if not stated:
        return None
    size, name = min(stated, key=lambda pair: pair[0])
    return size, flag_of(name)


def takes_whole_prompts(mbbt_flag: str, arguments: Arguments) -> bool:
    """Whether a batch stops short of the token limit when the next prompt does not fit, instead of splitting it."""
    return mbbt_flag == "--max-prefill-tokens" or arguments.get("enable_chunked_prefill") is False


def mixes_chunks(arguments: Arguments) -> bool:
    """Whether SGLang's running decodes use up part of the token budget, which `#new-token` does not show."""
    return arguments.get("enable_mixed_chunk") is True
