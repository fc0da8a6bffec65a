"""Find the rows of a table that hold totals or means of its other rows.

A row's numbers must be the sums or means of the others'. That also happens by chance, as in repeats of 990, 1010 and
1000. So the more a row looks like any other, the less likely such a coincidence must be.
"""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from inferaudit.runtime.text import cell_numbers
from inferaudit.runtime.text.csv_table import Row, folded

# A label only hints at what to check for. In any other language, a row is told by its numbers alone.
_WORDS = {
    "total": r"(sub)?total[es]?|totaal|sum(me|ma)?|somme|(ins)?gesamt|overall|all",
    "mean": r"mean|average|avg|mittel(wert)?|durchschnitt|moyenne|media|promedio",
    "statistic": r"median|std|stdd?ev|min|max",
}
_LABEL = re.compile(f"(?:^|_)(?:{'|'.join(f'(?P<{kind}>{words})' for kind, words in _WORDS.items())})(?:_|$)")
_EDGE_ROWS = 8
"""How far from the top or the bottom a row may be that sums up the whole table."""
_CHANCE_IF_ODD, _CHANCE_OF_SUM, _CHANCE_OF_MEAN = 0.05, 0.005, 0.0002
"""The likeliest coincidence to accept: for a row with an odd label, and for one that looks like a run."""

Relation = Literal["sum", "mean", "same", "statistic", "within", "outside"]


@dataclass(frozen=True)
class _Match:
    """How a row's number in one column relates to the other rows' numbers."""

    relation: Relation
    value: float
    others: list[float]
    chance: float = 1.0
    """Roughly, the probability that a run's number would be this close to the sum or mean."""


def without_summaries(
    rows: Sequence[Row], figures: Collection[str], settings: Collection[str], marks: set[str]
) -> list[Row]:
    """Return the rows that are runs. `figures` and `settings` name the mapped columns, measured and not."""
    table = _Table(rows, figures, settings, marks)
    labelled = {row.line for row in rows if _named_as(row) or table.has_odd_label(row)}
    plain = [row for row in rows if row.line not in labelled]
    if not plain:
        return list(rows)
    summaries: set[int] = set()
    section: list[Row] = []
    for number, row in enumerate(rows):
        if row.line not in labelled:
            if number and rows[number - 1].line in labelled:
                section = []
            section.append(row)
        elif table.is_summary(row, section):  # of the rows since the last subtotal
            summaries.add(row.line)
    uses = Counter(_label(row) for row in rows if _named_as(row))  # a name that comes again is a config's
    edges = [row for row in (*rows[-_EDGE_ROWS:], *rows[:_EDGE_ROWS]) if row.line in labelled and uses[_label(row)] < 2]
    for row in (*edges, plain[-1], plain[0]):
        for candidates in (plain, rows):  # a run may have such a label too
            others = [other for other in candidates if other is not row and other.line not in summaries]
            if row.line not in summaries and table.is_summary(row, others):
                summaries.add(row.line)
    return [row for row in rows if row.line not in summaries]


def _label(row: Row) -> str:
    return next((cell for cell in row.values.values() if cell), "")


def _named_as(row: Row) -> str | None:
    """Return the key of `_WORDS` that the row's label has a word of."""
    return match.lastgroup if (match := _LABEL.search(folded(_label(row)))) else None


class _Table:
    def __init__(
        self, rows: Sequence[Row], figures: Collection[str], settings: Collection[str], marks: set[str]
    ) -> None:
        self.figures, self.settings, self.marks = figures, settings, marks
        self.first_column = next(iter(rows[0].values), "")
        first_cells = [row.values.get(self.first_column) for row in rows]
        self.is_mostly_labelled = 2 * sum(map(bool, first_cells)) > len(rows)
        self.is_mostly_numbered = 2 * sum(bool(cell_numbers.possible_marks(cell)) for cell in first_cells) > len(rows)

    def has_odd_label(self, row: Row) -> bool:
        """Whether the first cell is empty among filled ones, or text among numbers."""
        cell = row.values.get(self.first_column)
        return self.is_mostly_numbered and not cell_numbers.possible_marks(cell) if cell else self.is_mostly_labelled

    def is_summary(self, row: Row, others: Sequence[Row]) -> bool:
        if not others:
            return False
        if _named_as(row):
            return self._confirms_its_label(row, others)
        figures = self._matches(row, others, self.figures)
        if len(others) < 2 or not any(match.relation in ("sum", "mean") for match in figures):
            return False
        relations = {match.relation for match in self._matches(row, others, row.values)}
        if not _are_consistent(relations):
            return False
        if self.has_odd_label(row):
            has_long_sum = len(others) > 2 and any(match.relation == "sum" for match in figures)
            return has_long_sum or any(match.chance < _CHANCE_IF_ODD for match in figures)
        settings = self._matches(row, others, self.settings)
        return len(others) > 2 and any(
            match.chance < (_CHANCE_OF_SUM if match.relation == "sum" else _CHANCE_OF_MEAN)
            for match in figures
            if not any(_is_proportional(match, setting) for setting in settings)
        )

    def _confirms_its_label(self, row: Row, others: Sequence[Row]) -> bool:
        """Whether the numbers of a row named like `Total` or `max` are a summary. A config may have such a name."""
        figures = {match.relation for match in self._matches(row, others, self.figures)}
        if "outside" in figures:
            return False
        matches = self._matches(row, others, row.values)
        relations = {match.relation for match in matches}
        has_gaps = any(cell and not row.values.get(column) for column, cell in others[0].values.items())
        is_numbered = cell_numbers.possible_marks(others[0].values.get(self.first_column))
        is_misplaced = bool(is_numbered) and not cell_numbers.possible_marks(row.values.get(self.first_column))
        is_failed_run = not figures and not is_misplaced and (bool(matches) or _named_as(row) != "total")
        if (has_gaps or is_misplaced) and not is_failed_run and relations <= {"mean", "same", "statistic"}:
            return True  # no run looks like this row, so any statistic will do
        has_sum = "sum" in figures or ("sum" in relations and len(others) > 2)  # rows numbered 1, 2, 3 are no sum
        if has_sum and _named_as(row) == "total":
            return True
        if _named_as(row) == "statistic" or (_named_as(row) == "mean" and "sum" in figures):
            return False
        return "mean" in figures and _are_consistent(relations)

    def _matches(self, row: Row, others: Sequence[Row], columns: Collection[str]) -> list[_Match]:
        """Compare the row with the others, in each of these columns in which both have numbers."""
        matches = []
        for column in columns:
            if number := self._number(row, column):
                numbers = [other_number for other in others if (other_number := self._number(other, column))]
                matches += [_match(number, numbers)] if numbers else []
        return matches

    def _number(self, row: Row, column: str) -> tuple[float, float] | None:
        """Return a cell's number, and the unit of its last digit."""
        readings = cell_numbers.readings(cell := row.values.get(column, ""), self.marks)
        if len(readings) != 1 or abs(value := readings.pop()) >= 1e15:
            return None
        decimals = re.search(r"[.,](\d+)$", cell)
        is_grouped = decimals and int(decimals[1][:20]) and value.is_integer()
        return value, 10.0 ** -len(decimals[1]) if decimals and not is_grouped else 1.0


def _match(number: tuple[float, float], numbers: Sequence[tuple[float, float]]) -> _Match:
    (value, unit), others = number, [other for other, _ in numbers]
    low, high, total = min(others), max(others), math.fsum(others)
    other_unit = min(other_unit for _, other_unit in numbers)
    rounding = (unit + other_unit) / 2 + 1e-9 * abs(value)
    # Round numbers coincide often: 100, 200 and 300 have few places for a fourth to fall.
    spacing = math.gcd(*(round(term * 1e6) for term in (value, *others))) / 1e6
    if high - low <= 2 * unit and low - unit / 2 <= value <= high + unit / 2:
        return _Match("same", value, others)
    if len(others) > 1:
        if value > high and (miss := abs(value - total)) <= rounding + other_unit * (len(others) - 1) / 2:
            return _Match("sum", value, others, max(spacing, 2 * miss) / max(abs(value), 1e-6))
        if low < high and (miss := abs(value - total / len(others))) <= rounding:
            return _Match("mean", value, others, max(spacing, 2 * miss) / (high - low))
        known = low, high, statistics.median(others), statistics.stdev(others), statistics.pstdev(others)
        if any(abs(value - statistic) <= rounding for statistic in known):
            return _Match("statistic", value, others)
    return _Match("within" if low <= value <= high else "outside", value, others)


def _are_consistent(relations: set[Relation]) -> bool:
    """Beside sums, a number within the others' range may be a weighted mean. Beside means, it shows a run."""
    return "outside" not in relations and ("sum" in relations or relations <= {"mean", "same"})


def _is_proportional(figure: _Match, setting: _Match) -> bool:
    """Whether a figure scales with a setting. Then settings such as 16, 32, 48 and 96 make its last value a sum."""
    if len(figure.others) != len(setting.others):
        return False
    pairs = zip(figure.others, setting.others, strict=True)
    return all(math.isclose(y * setting.value, x * figure.value, rel_tol=0.01) for y, x in pairs)
