"""Tell a hung engine from one that is busy with a long prefill."""

from __future__ import annotations

import numpy as np

from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.rollups import MIN_SAMPLES, Array, Rollups

# One step can outlast several quick scrapes.
_MIN_SECONDS = 2
HUNG_SECONDS = 120
"""An engine that holds requests and logs no tokens for this long has hung. Hardly any prefill takes as long."""


def ends_without_tokens(rollups: Rollups) -> bool:
    """Whether the last periodic line shows requests that could run, but no tokens."""
    tests = rollups.tests.item(-1)
    held = rollups.running.item(-1) > 0 or tests & (r.QUEUED | r.ONLY_DEFERRED) == r.QUEUED
    return bool(rollups.kind.item(-1) == r.SAMPLE and tests & r.NO_TOKENS and held)


def find_stalls(rollups: Rollups, second: Array) -> Array:
    """Mark the rollups in which the engine held requests and made no progress."""
    silent = rollups.passed(r.NO_TOKENS)
    if not np.count_nonzero(silent):
        return silent
    if rollups.kind[0] == r.STEP:
        return _stalled_steps(rollups, second)
    silent &= rollups.passed(r.QUEUED) | (rollups.running > 0)
    return _stalled_samples(rollups, second, silent) if np.count_nonzero(silent) else silent


def _stalled_steps(rollups: Rollups, second: Array) -> Array:
    """Under async scheduling a healthy step can be empty, so a stall needs two seconds of only empty steps."""
    empty = rollups.tests & (r.QUEUED | r.NO_TOKENS | r.ONLY_DEFERRED) == r.QUEUED | r.NO_TOKENS
    slot = np.cumsum(np.diff(second, prepend=second[0]) > 0)
    idle = np.pad(np.bincount(slot, ~empty) == 0, 1)
    return np.asarray((idle[1:-1] & (idle[:-2] | idle[2:]))[slot])


def _stalled_samples(rollups: Rollups, second: Array, silent: Array) -> Array:
    """vLLM counts a prompt at its first output token, so a long prefill has no throughput either. But its KV use grows.

    An iteration line between two samples is progress, and ends a run of them.
    """
    (rows,) = (silent & ~rollups.passed(r.KV_UNKNOWN)).nonzero()
    stalled = np.zeros(len(rollups), bool)
    if len(rows):
        kv = rollups.kv[rows]
        starts = np.append(True, (np.diff(rows) > 1) | (kv[1:] != kv[:-1])).nonzero()[0]
        sizes = np.diff(starts, append=len(rows))
        enough = np.add.reduceat(rollups.weight[rows], starts, dtype=np.int64) >= MIN_SAMPLES
        lasting = second[rows[starts + sizes - 1]] - second[rows[starts]] >= _MIN_SECONDS
        stalled[rows] = (enough & lasting).repeat(sizes)
    # If nothing runs, no prefill is under way: it is enough that a queue stood for a whole interval without tokens.
    refused = (rollups.running == 0) & (rollups.tests & (r.QUEUED | r.ONLY_DEFERRED) == r.QUEUED)
    stood = refused[:-1] & refused[1:] & silent[1:] & (np.diff(second) >= _MIN_SECONDS)
    stalled[:-1] |= stood
    stalled[1:] |= stood
    return stalled
