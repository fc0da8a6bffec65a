"""Arrays that are stored in chunks, as in HDF5 and Zarr. A chunk that is not there reads as the fill value."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from inferaudit.bank.formats.access import Undecodable
from inferaudit.bank.formats.arrays import Read, bytes_of
from inferaudit.stats.arithmetic import ceil_div

_MOST_HELD_BYTES = 2**29


@dataclass(frozen=True, slots=True)
class Bands:
    """A band is the chunks that share a range of the first axis."""

    size: int
    """In bytes."""
    lost: frozenset[int] = frozenset()

    def reader(self, array: Any) -> Read:
        """Keep the last bands that were decoded, because a band may be larger than a block."""
        first, held = 0, memoryview(b"")
        total = math.prod(array.shape) * array.dtype.itemsize

        def read(start: int, stop: int) -> Any:
            nonlocal first, held
            bands = range(start // self.size, ceil_div(stop, self.size))
            if not self.lost.isdisjoint(bands):
                raise Undecodable
            if self.size > _MOST_HELD_BYTES:
                return bytes_of(array, start, stop)
            if not first <= start <= stop <= first + len(held):
                edge = bands.start * self.size
                first, held = edge, memoryview(bytes_of(array, edge, min(total, bands.stop * self.size)))
            return held[start - first : stop - first]

        return read


def bands_of(array: Any, chunk: Sequence[int], stored: Iterable[tuple[int, ...]], fill: Any) -> Bands:
    """`stored` has the place of each chunk in the grid.

    A band is lost if its values would not show that a chunk is missing. They do if whole vectors are zero or NaN.
    """
    grid = [ceil_div(length, size) for length, size in zip(array.shape, chunk, strict=True)]
    places = [place for place in stored if all(at < count for at, count in zip(place, grid, strict=True))]
    if fill and math.isfinite(fill):
        in_band = Counter(place[0] for place in places)
        lost = {band for band in range(grid[0]) if in_band[band] < math.prod(grid[1:])}
    else:
        in_vector = Counter(place[:-1] for place in places)
        lost = {place[0] for place, count in in_vector.items() if place and count < grid[-1]}
    return Bands(max(1, chunk[0] * math.prod(array.shape[1:]) * array.dtype.itemsize), frozenset(lost))
