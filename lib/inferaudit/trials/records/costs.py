"""What a trial cost, from its timing spans, and when that is unknown."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from inferaudit.trials.records.methods import Method

_TEXT_BUILD, _CACHE_BUILD = ("encode",), ("doc_prefill", "compress", "serialize")
_RECEIVER = ("receiver_prefill", "ttft", "decode")
_BUILD, _QUERY = (*_TEXT_BUILD, *_CACHE_BUILD), ("load", *_RECEIVER)
_BITS = {name: 1 << place for place, name in enumerate((*_BUILD, *_QUERY))}
"""A set of spans is held as a number, with one bit for each."""
IS_STUDY_METHOD = pl.col("method_id").cast(pl.String).str.contains(r"^[ABC]\d(\D|$)")
"""Whether the id is like those of the study that the record format comes from, such as A1 or B2b."""


def _bits(*spans: str) -> int:
    return sum(_BITS[name] for name in spans)


def with_costs(rows: pl.LazyFrame, methods: list[Method]) -> pl.LazyFrame:
    """Add the costs, with 0 for a missing span, and the set of `spans` that entered them.

    A method of known `kind` is costed by that kind's spans, and any other by all that it has.
    """
    any_kind = ~IS_STUDY_METHOD & ~pl.col("method_id").is_in([method.id for method in methods if method.kind])
    cache = pl.col("kind") == "cache"
    counts = dict.fromkeys(_TEXT_BUILD, any_kind | ~cache) | dict.fromkeys((*_CACHE_BUILD, "load"), any_kind | cache)
    span = {name: pl.col(f"span_{name}_ms") for name in _BITS}
    span |= {name: pl.when(counted).then(span[name]) for name, counted in counts.items()}
    build, warm = pl.col("cost_build_ms"), pl.col("cost_warm_query_ms")
    receiver = pl.sum_horizontal(span[name] for name in _RECEIVER)
    return rows.with_columns(
        receiver_ms=receiver,
        cost_build_ms=pl.sum_horizontal(span[name] for name in _BUILD),
        cost_warm_query_ms=span["load"].fill_null(0) + receiver,
        spans=pl.sum_horizontal(span[name].is_not_null() * bit for name, bit in _BITS.items()).cast(pl.UInt8),
    ).with_columns(cost_cold_ms=build + warm, cost_amortized_ms=build / pl.max_horizontal("reuse_count", 1) + warm)


def lacking(spans: Mapping[str, int]) -> pl.Expr:
    """Return the spans that a trial lacks and its method's successes have. `spans` has those for each method."""
    usual = pl.col("method_id").replace_strict(spans, default=0, return_dtype=pl.UInt8)
    return usual ^ (usual & pl.col("spans"))


def known_costs() -> dict[str, pl.Expr]:
    """Each cost, or null if the trial has no span, or is `lacking` one that enters this cost."""
    needs = {"cost_build_ms": _BUILD, "cost_warm_query_ms": _QUERY, "receiver_ms": _RECEIVER}
    needs |= dict.fromkeys(("cost_cold_ms", "cost_amortized_ms"), (*_BUILD, *_QUERY))
    return {
        cost: pl.when(pl.col("spans") > 0, (pl.col("lacking") & _bits(*spans)) == 0).then(cost)
        for cost, spans in needs.items()
    }


def with_kinds(methods: list[Method], spans: Mapping[str, int]) -> list[Method]:
    """Return `methods`, with the kind "cache" for each that states no kind and has a cache method's spans."""
    described = {method.id: method for method in methods}
    for name, present in spans.items():
        method = described.get(name) or Method(id=name)
        if present & _bits(*_CACHE_BUILD, "load") and not method.kind:
            described[name] = method.model_copy(update={"kind": "cache"})
    return list(described.values())
