"""Sorts the measured runs. The order of the files only decides which workload and server are predicted."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from inferaudit.predict.inputs.scan import MeasuredServer
from inferaudit.predict.inputs.tries import SERVER_KEYS, Tries, served_rate
from inferaudit.predict.model.draws import same_workload
from inferaudit.predict.model.measured import MeasuredRun


def ordered(inputs: MeasuredServer, tries: Tries, searching: bool) -> MeasuredServer:
    """Put the base run first: the one of middle load, among those whose untried settings match the first run's."""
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
