"""Keeping the report of a sweep with tens of thousands of runs small in memory."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from inferaudit.models import M, Model, lean_copy
from inferaudit.regime.report import Binding, Checks, Coverage, Mechanism, Outcome, Prefill, Prefix, Run, State
from inferaudit.stats.percentiles import Distribution, Percentiles

_VALUES_KEPT = 2**16
_MODELS: set[type[Model]] = {
    *(Run, Outcome, Percentiles, Binding, Coverage, State),
    *(Mechanism, Distribution, Prefill, Prefix, Checks),
}


class Compactor:
    """Copies finished models so that they share what they have in common. Nothing in a copy may be changed."""

    def __init__(self) -> None:
        self._floats: dict[float, float] = {}
        self._ints: dict[int, int] = {}
        self._dicts: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._lists: dict[tuple[str, ...], list[str]] = {}
        self._checks: dict[tuple[tuple[str, bool], ...], Checks] = {}

    def compact(self, model: M) -> M:
        for numbers in (self._floats, self._ints):
            if len(numbers) > _VALUES_KEPT:
                numbers.clear()
        copy: M = self._copy(model, {})
        return copy

    def shared_dict(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return an equal dictionary of plain values that was seen before."""
        if len(self._dicts) > _VALUES_KEPT:
            self._dicts.clear()
        kinds = map(type, values.values())  # 1 equals True, but a report must tell them apart
        return self._dicts.setdefault((*values, *values.values(), *kinds), values)

    def _copy(self, model: BaseModel, copied: dict[int, BaseModel]) -> Any:
        """`copied` is by the original's id: phases may share a model."""
        if id(model) in copied:
            return copied[id(model)]
        values, shared_float = {}, self._floats.setdefault
        for name, value in model.__dict__.items():
            if (kind := type(value)) is float:
                value = shared_float(value, value)
            elif kind is int:
                value = self._ints.setdefault(value, value)
            elif kind is Checks:
                value = self._checks.setdefault(tuple(value.invariants.items()), value)
            elif kind in _MODELS:
                value = self._copy(value, copied)
            elif name == "phases":
                value = {key: phase and self._copy(phase, copied) for key, phase in value.items()}
            elif kind is dict:
                value = self.shared_dict(value)
            elif kind is list:
                value = self._lists.setdefault(tuple(value), value)
            values[name] = value
        copied[id(model)] = lean_copy(model, values)
        return copied[id(model)]
