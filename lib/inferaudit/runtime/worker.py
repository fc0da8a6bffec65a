"""What runs on a worker, the same under both executors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from inferaudit.runtime import cancel, checkpoints
from inferaudit.runtime.tasks import Keyed, Outcome, Task


@dataclass(frozen=True, slots=True)
class Call:
    task: Task[Any]
    checkpoint: str | None
    """Where to keep the result."""
    saved: bool
    """Whether something was there when the run started."""


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def run(self, batches: Sequence[Sequence[Call]]) -> Iterator[tuple[int, list[Outcome]]]:
        """Each batch's index and outcomes, as they finish. Raises rather than leave one out."""


def execute(call: Call) -> tuple[Outcome, dict[Any, pa.Table]]:
    """The outcome, and the tables that the executor must still find a place for."""
    cancel.check()
    if call.checkpoint and call.saved and (outcome := checkpoints.load(call.checkpoint)):
        return outcome, {}
    task = call.task
    tables = () if task.inputs is None else ([held.part.load() for held in task.inputs],)
    result = task.function(*tables, *task.args)
    value, keyed = (result.summary, result.tables) if isinstance(result, Keyed) else (result, {})
    if call.checkpoint:
        return checkpoints.save(call.checkpoint, value, keyed), {}
    return Outcome(value, {}), keyed
