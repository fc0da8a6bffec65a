"""A list that is kept compressed in memory, for values that an ingest gathers and reads only at its end."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
_BATCH_ITEMS = 500


class CompressedList(Generic[T]):
    """Do not change an item after appending it: iterating may give a copy."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._batches: list[bytes] = []
        self._recent: list[T] = []
        for item in items:
            self.append(item)
        self.flush()

    def append(self, item: T) -> None:
        self._recent.append(item)
        if len(self._recent) == _BATCH_ITEMS:
            self.flush()

    def flush(self) -> None:
        """Compress the latest items too. Each object that stays alive keeps Python from freeing the memory near it."""
        if self._recent:
            self._batches.append(zlib.compress(pickle.dumps(self._recent), level=1))
            self._recent = []

    def __iter__(self) -> Iterator[T]:
        for batch in self._batches:
            yield from pickle.loads(zlib.decompress(batch))
        yield from self._recent
