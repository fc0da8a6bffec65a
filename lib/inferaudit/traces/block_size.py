"""The tokens that one block id stands for. No format states it, so it is inferred from the prompts' lengths."""

from __future__ import annotations

from collections import Counter

import polars as pl

_CANDIDATES = tuple(2**power for power in range(13))
_LEAST_AGREEMENT = 0.9


def evidence() -> dict[str, pl.Expr]:
    """The columns whose sums `infer` needs. A prompt's last, partial block may have an id or none."""
    tokens, ids = pl.col("input_tokens"), pl.col("prefix_hash_count")
    has_both = tokens.is_not_null() & (ids > 0)
    fits = {f"fits {size}": has_both & ((ids * size - tokens).abs() < size) for size in _CANDIDATES}
    return fits | {"sized requests": has_both, "sized tokens": tokens * has_both, "sized ids": ids * has_both}


def infer(sums: Counter[str], kind: str) -> tuple[int, str | None]:
    """Return the block size, and why it is in doubt, if it is."""
    usual = 16 if kind == "bailian" else 512
    if not sums["sized requests"]:
        return usual, "no request gives both its length and its block ids"
    best = max(_CANDIDATES, key=lambda size: (sums[f"fits {size}"], size == usual, -size))
    if sums[f"fits {best}"] >= _LEAST_AGREEMENT * sums["sized requests"]:
        return best, None
    mean = max(1, round(sums["sized tokens"] / sums["sized ids"]))
    return mean, "the numbers of block ids fit the prompts' lengths at no usual block size"
