"""What a run's format implies about its figures. Other modules ask here, and do not compare the names of formats."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    is_users_table: bool = False
    """Read through a map of columns, from a table that someone's script wrote."""
    is_offline: bool = False
    """The benchmark ran an engine without a server, so its figures are not a server's."""
    has_one_duration: bool = False
    """Every rate is a total over the run's duration. Other clients may leave ramp-up and drain out of some figures."""
    itl_is_chunk_gap: bool = False
    """Its ITL is the gap between chunks. AIPerf's, for one, is each request's mean gap."""
    counts_unfinished_tokens: bool = False
    """It can have an output throughput although no request completed."""
    has_computed_percentiles: bool = False
    """Its measurements mix the client's percentiles with those that we computed from its requests."""
    numbers_runs_from_zero: bool = False


_TRAITS = {
    "vllm": Traits(has_one_duration=True, itl_is_chunk_gap=True, numbers_runs_from_zero=True),
    "sglang": Traits(has_one_duration=True, itl_is_chunk_gap=True),
    "inference_perf": Traits(itl_is_chunk_gap=True),
    "guidellm": Traits(counts_unfinished_tokens=True),
    "aiperf": Traits(has_computed_percentiles=True),
    "vllm_throughput": Traits(is_offline=True),
    "trtllm_bench": Traits(is_offline=True),
    "table": Traits(is_users_table=True),
}
_USUAL = Traits()


def traits_of(format_name: str) -> Traits:
    return _TRAITS.get(format_name, _USUAL)
