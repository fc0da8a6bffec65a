"""The recorded steps of each run, in groups of about the same size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.predict.model.measured import StepGroup
from inferaudit.runs.run import Run
from inferaudit.runs.streams.placing import Placed, RunSteps
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import keyed_task

MAX_GROUPS = 40
MORE_COLUMNS = ("prefill_requests",)
"""What the scan must keep of each step, beside its usual columns."""


@dataclass(frozen=True)
class RecordedSteps:
    groups: tuple[StepGroup, ...]
    """`context_tokens` holds the share of the KV cache in use, until `in_cache_of` scales it."""
    prefix_hit_share: float
    """Of the prompt tokens that were looked up."""

    def in_cache_of(self, kv_tokens: int | None) -> tuple[StepGroup, ...]:
        return tuple(
            group._replace(context_tokens=(group.context_tokens or 0) * kv_tokens if kv_tokens else None)
            for group in self.groups
        )


def read_steps(
    runner: Runner, runs: Sequence[Run], placed: Placed | None, findings: Findings
) -> dict[Run, RecordedSteps]:
    """Return the steps of each run that one engine served, if its stream is sound."""
    recorded = {run: run.steps for run in runs if run.steps}
    used = {rank.path for steps in recorded.values() for rank in steps.ranks}
    for rank in placed.ranks if placed else ():
        damage = rank.stream.tally.findings
        findings.merge(damage if rank.path in used else damage.as_warnings())
    sound = {
        run: steps
        for run, steps in recorded.items()
        if len(steps.ranks) == 1 and not steps.ranks[0].stream.tally.findings.error_codes()
    }
    return dict(zip(sound, _group_runs(runner, sound), strict=True))


def _group_runs(runner: Runner, runs: Mapping[Run, RunSteps]) -> list[RecordedSteps]:
    tasks = []
    for run in runs.values():
        rows, number = run.ranks[0].stream.parts[run.window]
        tasks.append(keyed_task(run.ranks[0].path, _group_window, [rows.steps, rows.sums], number))
    return list(runner.map("Grouping steps", tasks)) if tasks else []


def _group_window(tables: list[pa.Table], window: int) -> RecordedSteps:
    frames = [pl.DataFrame(table).filter(window=window) for table in tables]
    steps = pl.concat(frame for frame in frames if "submit" in frame).sort("submit", maintain_order=True)
    sums = pl.concat(frame for frame in frames if "submit" not in frame).sum().row(0, named=True)
    return RecordedSteps(group_steps(steps), sums["prefix.local.hits"] / (sums["prefix.local.queries"] or 1))


def group_steps(steps: pl.DataFrame) -> tuple[StepGroup, ...]:
    """Bin steps on a log scale by their prefill tokens and decodes. The bins widen until there are few enough."""
    # Under async scheduling a step is submitted while the one before still runs.
    began = pl.max_horizontal("submit", pl.col("complete").shift())
    timed = steps.with_columns(
        seconds=(pl.col("complete") - began) / 1e9, decodes=pl.col("tokens") - pl.col("prefill_tokens")
    ).filter("executed", pl.col("tokens") > 0, pl.col("seconds") > 0)
    ratio = 2**0.5
    while True:
        bins = {f"{name}_bin": (pl.col(name) + 1).log(ratio).ceil() for name in ("prefill_tokens", "decodes")}
        groups = (
            timed.with_columns(**bins)
            .group_by(list(bins))
            .agg(pl.len(), pl.mean("prefill_tokens", "prefill_requests", "decodes", "kv_usage"), pl.median("seconds"))
        )
        if groups.height <= MAX_GROUPS:
            return tuple(StepGroup(*row) for row in groups.sort(list(bins)).drop(list(bins)).rows())
        ratio *= 2**0.25
