"""What jobs hand to the runtime, and what they get back."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa

R = TypeVar("R", covariant=True)
S = TypeVar("S")


class Part(Protocol):
    """A table that waits, away from the driver, for the second stage."""

    @property
    def size(self) -> int: ...

    def load(self) -> pa.Table: ...


@dataclass(frozen=True, slots=True)
class Input:
    """A part, under a name that says what it was made from."""

    name: str
    part: Part


@dataclass(frozen=True, slots=True)
class Task(Generic[R]):
    """A call of a pure module-level function. Its arguments must determine its result: they name its checkpoint."""

    label: str
    function: Callable[..., R]
    args: tuple[Any, ...]
    size: int = 0
    """Bytes of input, for progress and for batching small tasks."""
    inputs: tuple[Input, ...] | None = None
    """In a second stage: their tables are passed as a list, before `args`."""
    reusable: bool = True
    """False for a task that writes something, and so must run every time."""


@dataclass(frozen=True)
class Keyed(Generic[S]):
    """What a task returns when a second stage follows: a summary for the driver, and raw values by key."""

    summary: S
    tables: dict[Any, pa.Table]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A task's result once its tables are put aside."""

    value: Any
    parts: dict[Hashable, Part]
    reused: bool = False


@dataclass(frozen=True, slots=True)
class Held(Generic[S]):
    """`Keyed`, as the driver sees it."""

    summary: S
    inputs: dict[Any, Input]


def keyed_task(label: str, function: Callable[..., S], inputs: list[Input], *args: Any) -> Task[S]:
    return Task(label, function, args, sum(held.part.size for held in inputs), tuple(inputs))
