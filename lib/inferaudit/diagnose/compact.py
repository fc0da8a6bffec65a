"""Let engines share their equal parts, because a report may hold 100,000 of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from inferaudit.diagnose.report import Advice, Engine
from inferaudit.models import Model

M = TypeVar("M", bound=Model)


@dataclass
class Compactor:
    _advice: dict[tuple[Any, ...], Advice] = field(default_factory=dict)

    def engine(self, engine: Engine) -> Engine:
        engine.notes[:] = map(_shared, engine.notes)
        engine.causes.update({cause: _shared(share) for cause, share in engine.causes.items()})
        engine.episodes[:] = map(_compact, engine.episodes)
        engine.worst_episode = engine.worst_episode and _compact(engine.worst_episode)
        return _compact(engine)

    def advice(self, advice: list[Advice]) -> list[Advice]:
        return [self._advice.setdefault(tuple(vars(item).values()), item) for item in advice]


def _compact(model: M) -> M:
    """An equal model in less memory. pydantic gives each instance its own table of field names."""
    copy = object.__new__(type(model))
    for name, value in vars(model).items():
        # Attributes that are set one by one share their keys with the class.
        object.__setattr__(copy, name, _shared(value) if type(value) in (float, str) else value)
    object.__setattr__(copy, "__pydantic_fields_set__", model.model_fields_set)
    object.__setattr__(copy, "__pydantic_extra__", None)
    object.__setattr__(copy, "__pydantic_private__", None)
    return copy


@lru_cache(maxsize=4096)
def _shared(value: Any) -> Any:
    """An equal float or string that was seen lately, or else `value`."""
    return value
