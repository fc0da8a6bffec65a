"""Where a limit is not stated: the verdict under each default that the server may have."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from inferaudit.diagnose.report import Engine, UnderDefault, Verdict
from inferaudit.engines.defaults import default_limits
from inferaudit.engines.versions import is_newer_than_known
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.causes import TimedRollups, classify, verdict_of
from inferaudit.telemetry.rollups import EngineSetup


def under_defaults(engine: Engine, setup: EngineSetup, seen: TimedRollups) -> list[UnderDefault]:
    """Judge again under each default that the server may have, if the verdict or its advice needs the limit."""
    needed = {"unknown": not setup.mns or not setup.mbbt, "mbbt": not setup.mbbt}
    if not needed.get(engine.verdict) or not engine.queued_fraction or is_newer_than_known(setup.version):
        return []
    verdicts: dict[int | None, Verdict | None] = {setup.mns: engine.verdict}
    by_limits: dict[tuple[int | None, int | None], UnderDefault] = {}
    for hardware, mns, mbbt in default_limits(setup.engine, setup.version, setup.arguments, setup.generation):
        mns, mbbt = setup.mns or mns, setup.mbbt or mbbt
        if (mns, mbbt) == (setup.mns, setup.mbbt):
            continue
        if mns and mns not in verdicts:
            verdicts[mns] = _verdict_under(mns, setup, seen) if (engine.peak_running or 0) <= mns else None
        if same := by_limits.get((mns, mbbt)):
            same.hardware += f", or {hardware}"
        else:
            by_limits[mns, mbbt] = UnderDefault(hardware=hardware, mns=mns, mbbt=mbbt, verdict=verdicts[mns])
    return list(by_limits.values())


def _verdict_under(mns: int, setup: EngineSetup, seen: TimedRollups) -> Verdict:
    """Rollups keep no token counts, so a default MBBT can be blamed only by elimination."""
    running, tests = seen.rollups.running.astype(np.int64), seen.rollups.tests.copy()
    tests[running >= mns] |= r.AT_MNS
    tests[running >= r.least_near_mns(mns)] |= r.NEAR_MNS
    assumed, setup = replace(seen, rollups=replace(seen.rollups, tests=tests)), replace(setup, mns=mns)
    return verdict_of(assumed.rollups, classify(assumed, setup), setup)
