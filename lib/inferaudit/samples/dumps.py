"""Simulated acceptance dumps, in which neighbouring positions are correlated as they are in real text."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

RATES = (0.68, 0.38, 0.20, 0.10)
STRIDE = 16


def passages(rng: np.random.Generator, rows: int, mean_length: int = 8) -> NDArray[np.float64]:
    """Draw how easy each row's passage is, from -1 to 1."""
    return rng.uniform(-1, 1, rows + 1)[np.cumsum(rng.random(rows) < 1 / mean_length)]


def draw_hits(rng: np.random.Generator, ease: NDArray[Any], shift: float | NDArray[Any] = 0.0) -> NDArray[np.bool_]:
    """Slot j hits at RATES[j] + shift on average."""
    rates = np.array(RATES)
    chance = rates + np.reshape(shift, (-1, 1)) + 0.9 * np.minimum(rates, 1 - rates) * ease[:, None]
    return np.asarray(rng.random(chance.shape) < chance)


def draw_accepted(rng: np.random.Generator, hits: NDArray[np.bool_], rate: float) -> NDArray[np.int64]:
    """Verification agrees with slot 0, and then accepts each further draft at `rate`."""
    return np.asarray(hits[:, 0] * np.minimum(rng.geometric(1 - rate, len(hits)), hits.shape[1]))


def write_dump(
    path: Path, hits: NDArray[np.bool_], first_row: int = 0, accepted: NDArray[np.int64] | None = None
) -> None:
    """Appends. Every arm has the same targets."""
    index = first_row + np.arange(len(hits))
    targets = (index[:, None] * 7919 + np.arange(hits.shape[1]) * 104_729) % 50_000
    ends = [""] * len(hits) if accepted is None else [f',"accepted":{length}' for length in accepted.tolist()]
    rows = zip(index.tolist(), (targets + ~hits).tolist(), targets.tolist(), hits.tolist(), ends, strict=True)
    with path.open("a") as dump:
        dump.writelines(
            f'{{"pos":{STRIDE * (row + 1)},"drafts":{drafts},"targets":{wanted},"hits":{json.dumps(row_hits)}{end}}}\n'
            for row, drafts, wanted, row_hits, end in rows
        )
