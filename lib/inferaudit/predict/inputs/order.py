"""Puts the runs in an order of their own, so that the order of the files matters only where it is a choice."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from inferaudit.predict.inputs.scan import Inputs
from inferaudit.predict.inputs.tries import SERVER_KEYS, Tries, served_rate
from inferaudit.predict.model.draws import same_workload
from inferaudit.predict.model.measured import MeasuredRun


def ordered(inputs: Inputs, tries: Tries, searching: bool) -> Inputs:
    """The base run comes first: of the runs that leave the same untried as the first given, that of middle load."""
    varied = set(tries) or {"rate", "concurrency"}
    if searching:  # the first run's server is the current one, and a search has its own counts of requests
        varied = varied - set(SERVER_KEYS) if tries else varied | {"requests"}
    first = inputs.runs[0]
    pairs = sorted(zip(inputs.runs, inputs.sources, strict=True), key=lambda pair: _place(pair[0]))
    alike = [
        index
        for index, (run, _) in enumerate(pairs)
        if same_workload(run, first) and _untried(run, varied) == _untried(first, varied)
    ]
    pairs.insert(0, pairs.pop(alike[(len(alike) - 1) // 2]))
    return replace(inputs, runs=[run for run, _ in pairs], sources=[source for _, source in pairs])


def _untried(run: MeasuredRun, varied: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in asdict(run.setting).items() if key not in varied} | {
        "burstiness": run.burstiness
    }


def _place(run: MeasuredRun) -> tuple[Any, ...]:
    setting = [value or math.inf for value in asdict(run.setting).values()]
    return served_rate(run), setting, sorted(run.figures.items()), run.path
