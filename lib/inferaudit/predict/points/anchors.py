"""Corrects a replay by what the model missed in the measured runs, as far as those runs resemble it.

The miss is taken as a Gaussian process with two parts: the model's own error, which nearby settings share, and the
noise from the order of requests, which settings share as far as their draws move together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inferaudit.predict.model.draws import sampling_error
from inferaudit.predict.model.fitting import Replayed
from inferaudit.predict.model.outcome import Floats
from inferaudit.predict.model.parameters import tolerance

_MODEL_ERROR, _REPEAT_NOISE, _REACH = 2.0, 0.5, 1.0
_SAME_SEED, _SAME_SEED_NEXT = 0.9, 0.25


class Corrected(NamedTuple):
    """All are in natural logarithms."""

    centre: float
    order_noise: float
    """The standard deviation that the order of requests still leaves."""
    distance: float
    """From the nearest run that measured this figure: 0 at that run, and towards 1 far from it."""
    miss: float
    """The mean absolute residual of the measured runs, scaled by the distance from them."""


def anchored(name: str, draws: Floats, batch: float, runs: Sequence[Replayed]) -> Corrected:
    """`draws` has the logarithm of the figure for each seed."""
    anchors = [run for run in runs if name in run.names]
    if not anchors:
        return Corrected(float(draws.mean()), float(draws.std()), 1.0, 0.0)
    columns = [draws, *(np.array(run.draws)[:, run.names.index(name)] for run in anchors)]
    means, common = np.array([column.mean() for column in columns]), min(map(len, columns))
    misses = np.log([run.run.figures[name] for run in anchors]) - means[1:]
    order_noise = np.cov([column[:common] for column in columns])
    sampled = np.array([sampling_error(name, run.spread, run.run.setting.requests) for run in (anchors[0], *anchors)])
    order_noise += np.outer(sampled, sampled) * name.startswith("e2e")
    # Runs that were given together mostly share a seed. The run to predict may not.
    shared = np.sqrt([_SAME_SEED_NEXT, *[_SAME_SEED] * len(anchors)])
    order_noise *= np.outer(shared, shared) + np.diag(1 - shared**2)
    places = np.array([np.log([batch, *(run.batch for run in anchors)]), means]).T
    nearness = np.exp(-np.linalg.norm(places[:, None] - places[None], axis=2) / _REACH)
    unit = tolerance(name) or 0.1
    # Misses beyond chance are the model's own. The larger they are, the closer the result keeps to the measurements.
    model_error = (_MODEL_ERROR * unit) ** 2 + max(0, np.mean(misses**2) - np.mean(np.diag(order_noise)[1:]))
    covariance = order_noise + model_error * nearness + (_REPEAT_NOISE * unit) ** 2 * np.eye(len(columns))
    weights = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    left = order_noise[0, 0] - 2 * weights @ order_noise[1:, 0] + weights @ order_noise[1:, 1:] @ weights
    distance = 1 - float(nearness[0, 1:].max())
    return Corrected(
        float(means[0] + weights @ misses), math.sqrt(max(left, 0)), distance, distance * float(np.abs(misses).mean())
    )
