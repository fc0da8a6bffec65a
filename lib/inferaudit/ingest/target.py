"""Where an ingest's tasks write."""

from __future__ import annotations

from dataclasses import dataclass

from inferaudit.results.sources import Limits
from inferaudit.runs.options import Options
from inferaudit.store.write import Draft


@dataclass(frozen=True, slots=True)
class Target:
    """The same for every task of an ingest. Tasks that write to it must not be `reusable`."""

    draft: Draft
    options: Options
    kv_tokens: int | None = None

    @property
    def limits(self) -> Limits:
        return self.options.limits
