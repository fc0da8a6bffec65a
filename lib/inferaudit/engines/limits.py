"""Each engine's scheduler limits: their flags, and how a log's figures relate to them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Arguments = Mapping[str, Any]
"""A server's arguments, by their snake_case names."""

# The arguments that bound running requests (MNS) and tokens per step (MBBT). The smallest applies.
# The first is the usual one. In vLLM the second is an inner limit, which cannot exceed the first.
MNS_ARGUMENTS = {"vllm": ("max_num_seqs", "max_num_active_seqs"), "sglang": ("max_running_requests",)}
MBBT_ARGUMENTS = {
    "vllm": ("max_num_batched_tokens", "max_num_scheduled_tokens"),
    "sglang": ("chunked_prefill_size", "max_prefill_tokens"),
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
    """
    return (count_of(arguments, "dp_size") or 1) if arguments.get("enable_dp_attention") is True else 1


def largest_batch(mns: int, arguments: Arguments) -> int:
    """Return the most requests that one batch holds. SGLang divides MNS among its pipeline stages."""
    return max(1, mns // (count_of(arguments, "pp_size") or 1))
