"""A table's columns as numbers, for checking what they mean against each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.runtime.text import cell_numbers
from inferaudit.runtime.text.csv_table import Row

Values = NDArray[np.float64]
"""One number for each row. NaN is unknown."""
_MOST = 0.7


class Numbers:
    def __init__(self, rows: Sequence[Row], marks: set[str]) -> None:
        self.rows, self.marks = rows, marks
        self.names = list(dict.fromkeys(name for row in rows for name in row.values))
        self._read: dict[str | None, Values] = {}

    def __getitem__(self, name: str | None) -> Values:
        """A column that is not there has only unknowns."""
        if name not in self._read:
            self._read[name] = np.array([self._number(row.values.get(name or "")) for row in self.rows])
        return self._read[name]

    def _number(self, cell: Any) -> float:
        number = max(cell_numbers.readings(cell, self.marks), default=np.nan)
        return number if 0 <= number < 1e15 else np.nan

    def numeric(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if known(self[name]).size]

    def first(self, names: Iterable[str]) -> str | None:
        return next(iter(self.numeric(names)), None)

    def distinct(self, names: Iterable[str]) -> list[str]:
        """Leave out each column that only repeats an earlier one."""
        kept: list[str] = []
        for name in names:
            if not any(agree(self[name], self[other], 0.999, 1.001) for other in kept):
                kept.append(name)
        return kept


def known(values: Values) -> Values:
    return values[np.isfinite(values)]


def either(*alternatives: Values) -> Values:
    """For each row, the first value that is known."""
    values = alternatives[0]
    for other in alternatives[1:]:
        values = np.where(np.isfinite(values), values, other)
    return values


def agree(values: Values, expected: Values, low: float, high: float) -> bool | None:
    """Whether most rows lie between `low` and `high` times what is expected. None if no row has both."""
    ratios = known(values / expected)
    return bool(((ratios >= low) & (ratios <= high)).mean() >= _MOST) if ratios.size else None


def are_round(values: Values) -> bool:
    """Whether they look chosen, not measured: each has two digits at most, or is a multiple of 0.25."""
    return all(float(f"{value:.2g}") == value or value % 0.25 == 0 for value in known(values))
