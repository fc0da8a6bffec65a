"""Keeping the report of a sweep with tens of thousands of runs small in memory."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from inferaudit.models import M
from inferaudit.regime.report import Checks

_VALUES_KEPT = 2**16


class Compactor:
    """Makes finished report models share what they have in common. Nothing in them may be changed afterwards."""

    def __init__(self) -> None:
        self._layouts: dict[type, dict[str, Any]] = {}
        self._floats: dict[float, float] = {}
        self._dicts: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._lists: dict[tuple[str, ...], list[str]] = {}
        self._checks: dict[tuple[tuple[str, bool], ...], Checks] = {}

    def compact(self, model: M) -> M:
        if type(model) not in self._layouts:
            self._layouts[type(model)] = _key_sharing_dict(model)
        if len(self._floats) > _VALUES_KEPT:
            self._floats.clear()
        values, shared_float = self._layouts[type(model)].copy(), self._floats.setdefault
        for name, value in model.__dict__.items():
            if (kind := type(value)) is float:
                value = shared_float(value, value)
            elif kind is dict:
                value = self.shared_dict(value)
            elif kind is list and len(value) < 2:
                value = self._lists.setdefault(tuple(value), value)
            elif kind is Checks:
                value = self._checks.setdefault(tuple(value.invariants.items()), value)
            elif kind in self._layouts or (kind is not int and isinstance(value, BaseModel)):
                self.compact(value)
            values[name] = value
        object.__setattr__(model, "__dict__", values)
        return model

    def shared_dict(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return an equal dictionary that was seen before, if it holds only plain values."""
        kinds = tuple(map(type, values.values()))  # 1 equals True, but a report must tell them apart
        if not {bool, int, str}.issuperset(kinds):
            for value in {id(value): value for value in values.values()}.values():  # phases may share a model
                if isinstance(value, BaseModel):
                    self.compact(value)
            return values
        if len(self._dicts) > _VALUES_KEPT:
            self._dicts.clear()
        return self._dicts.setdefault((*values, *values.values(), *kinds), values)


def _key_sharing_dict(model: BaseModel) -> dict[str, Any]:
    """Copies of a plain object's `__dict__` share one table of keys (PEP 412), which halves their size."""
    plain = type("Fields", (), {})()
    for name in model.__dict__:
        setattr(plain, name, None)
    for _ in range(32):  # CPython keeps room for 30 keys in each copy, and one less with every new instance
        type(plain)()
    fields: dict[str, Any] = vars(plain)
    return fields
