"""Let engines share their equal parts, because a report may hold 100,000 of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from inferaudit.diagnose.report import Advice, Engine
from inferaudit.models import M, lean_copy


@dataclass
class Compactor:
    _advice: dict[tuple[Any, ...], Advice] = field(default_factory=dict)
    _arguments: dict[str, dict[str, Any]] = field(default_factory=dict)

    def engine(self, engine: Engine) -> Engine:
        engine.notes[:] = map(_shared, engine.notes)
        engine.causes.update({cause: _shared(share) for cause, share in engine.causes.items()})
        engine.arguments = self._arguments.setdefault(repr(engine.arguments), engine.arguments)
        engine.episodes[:] = map(_compact, engine.episodes)
        engine.worst_episode = engine.worst_episode and _compact(engine.worst_episode)
        return _compact(engine)

    def advice(self, advice: list[Advice]) -> list[Advice]:
        return [self._advice.setdefault(tuple(vars(item).values()), item) for item in advice]


def _compact(model: M) -> M:
    values = {name: _shared(value) if type(value) in (float, str) else value for name, value in vars(model).items()}
    return lean_copy(model, values)


@lru_cache(maxsize=4096)
def _shared(value: Any) -> Any:
    """An equal float or string that was seen lately, or else `value`."""
    return value
