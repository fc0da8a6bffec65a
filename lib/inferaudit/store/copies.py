"""Telling which runs are copies of others."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any

from inferaudit.redaction import is_digest
from inferaudit.runtime.storage import CODECS
from inferaudit.store.tables import TABLES

_figures_of = itemgetter("format", "trace", *(name for name, kind in TABLES["runs"].items() if kind.is_numeric()))


@lru_cache(maxsize=1024)
def parse_parameters(text: str | None) -> Mapping[str, Any]:
    """Parse a cell of the column `parameters`. To save memory, repeats share the result and all runs share the keys."""
    return {sys.intern(key): value for key, value in json.loads(text or "{}").items()}


@dataclass(frozen=True, slots=True)
class Content:
    """What a commit says of a run's content."""

    ids: tuple[str, ...]
    """Runs that share one of these ids are copies."""
    covers: tuple[str, ...] = ()
    """The ids of a summary file that this run makes redundant."""


@dataclass(eq=False, slots=True)
class Identity:
    artifact_id: str
    run_id: str
    path: str | None
    content: Content | None
    """None in a commit that has no content ids. The figures then decide."""
    figures: tuple[Any, ...] | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, row: Mapping[str, Any], content: Content | None) -> Identity:
        """Build an identity from a row of `runs`, whose `parameters` may be JSON text or already parsed."""
        figures = _figures_of(row)
        if row["format"] == "table":  # its figures may be rounded, so only the same row of the same file matches
            stem, suffix = os.path.splitext(row["path"] or "")
            figures += (stem if suffix.lower() in CODECS else row["path"], row["run_id"].rpartition("-")[2])
        parameters = given if isinstance(given := row["parameters"], dict) else parse_parameters(given)
        return cls(row["artifact_id"], row["run_id"], row["path"], content, figures, parameters)


class Originals:
    """The runs seen so far, indexed by content."""

    def __init__(self, runs: Iterable[Identity] = ()) -> None:
        self._by_id: defaultdict[str, list[Identity]] = defaultdict(list)
        self._by_figures: defaultdict[tuple[bool, object], list[Identity]] = defaultdict(list)
        self._removed: set[Identity] = set()
        for run in runs:
            self.add(run)

    def add(self, run: Identity) -> None:
        for key in (*run.content.ids, *run.content.covers) if run.content else ():
            self._by_id[key].append(run)
        if run.figures:
            self._by_figures[run.content is None, run.figures].append(run)

    def remove(self, runs: Iterable[Identity]) -> None:
        self._removed.update(runs)

    def matching(self, run: Identity) -> list[Identity]:
        """Return the known runs of which `run` is a copy."""
        alike = self._by_figures.get((True, run.figures), [])
        if run.content is None:
            alike = alike + self._by_figures.get((False, run.figures), [])
        found = self.with_ids(run.content.ids if run.content else ())
        return found + [other for other in alike if other not in self._removed and _settings_agree(run, other)]

    def with_ids(self, ids: Iterable[str]) -> list[Identity]:
        return [other for key in ids for other in self._by_id.get(key, ()) if other not in self._removed]

    def original_of(self, run: Identity) -> Identity | None:
        """Return the run that this one copies. If there is none, add this one and return None."""
        if found := self.matching(run):
            return found[0]
        self.add(run)
        return None


def _settings_agree(one: Identity, other: Identity) -> bool:
    """Compare two runs' settings, ignoring labels that only one has and values that only one stores as a digest."""
    pairs = ((value, other.parameters.get(key, value)) for key, value in one.parameters.items())
    return all(a == b or is_digest(str(a)) != is_digest(str(b)) for a, b in pairs)
