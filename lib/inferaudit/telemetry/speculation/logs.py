"""Sum the speculation lines of logs by engine and period, in bounded memory."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from inferaudit.findings import Findings
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Partial, Sources, scan
from inferaudit.runtime.storage import File
from inferaudit.telemetry.logs.clock import has_year
from inferaudit.telemetry.logs.lines import LogLines
from inferaudit.telemetry.rollups import Array
from inferaudit.telemetry.speculation.lines import UNREADABLE, WANTED, counts_of
from inferaudit.telemetry.speculation.periods import MAX_PERIODS, Periods, SpeculationInput, engine_name

_DAY = 86_400
_ROTATION = re.compile(r"(?<=\.log)[.-][\d_-]+(?=$|\.\w+$)")
_CODEC = re.compile(r"\.(?:gz|zst|bz2|xz|lz4)$")


@dataclass
class _Bins:
    """Rows of time, line and sums. Bins widen by doubling, so the result does not depend on the shards."""

    rows: Array
    width: int = 1

    def merge(self, later: _Bins) -> None:
        self.rows, self.width = np.vstack([self.rows, later.rows]), max(self.width, later.width)
        self.reduce()

    def reduce(self) -> None:
        times, lines = self.rows[:, 0], self.rows[:, 1]
        places = np.where(np.isnan(times), -lines, times)  # a line without a time is placed by its number
        while len(np.unique(places // self.width)) > MAX_PERIODS:
            self.width *= 2
        order = np.lexsort((lines, places // self.width))
        rows, starts = self.rows[order], np.unique((places // self.width)[order], return_index=True)[1]
        self.rows = np.hstack([rows[starts, :2], np.add.reduceat(rows[:, 2:], starts)])


def read_logs(runner: Runner, files: Sequence[File]) -> list[SpeculationInput]:
    """Return an input for each file. The engines of a rotated log are all listed under its first file."""
    if not files:
        return []
    reader = LogLines(WANTED, reports_damage=True)
    scanned = scan(runner, "Reading logs", files, reader, _scan_lines, absolute_lines=True)
    inputs = {
        path: SpeculationInput([path], [], _findings(tally), tally.read, tally.rejected)
        for path, tally in scanned.tallies.items()
    }
    parts = defaultdict(list)
    for (path, worker, rank, k, server), bins in sorted(scanned.summaries.items()):
        parts[_ROTATION.sub("", _CODEC.sub("", path)), worker, rank, k, server].append((path, bins.rows))
    for (_, worker, rank, _, server), rotated in parts.items():
        path, rows = rotated[0][0], _in_order([rows for _, rows in rotated])
        lines = rows[:, 1] * (len(rotated) == 1)
        inputs[path].engines.append(Periods(path, engine_name(worker, rank), rows[:, 0], lines, rows[:, 2:], server))
    return list(inputs.values())


def _scan_lines(frame: pl.DataFrame, sources: Sources) -> Partial:
    partial = Partial()
    for counts in counts_of(frame, sources.tallies):
        by_engine = counts.partition_by("source", "worker", "rank", "k", "server", as_dict=True)
        for (source, worker, rank, k, server), rows in by_engine.items():
            sums = rows.select("time", "line", "rounds", "accepted", "drafted", readings=1).cast(pl.Float64).to_numpy()
            survival = rows["survival"].list.to_array(k).to_numpy() if k else np.empty((len(rows), 0))
            bins = _Bins(np.hstack([sums, survival * sums[:, 2:3]]))
            bins.reduce()
            partial.summaries[sources.tallies[source].path, worker, rank, k, server] = bins
    return partial


def _findings(tally: Tally) -> Findings:
    """Processes that share a log garble a few lines, which is no damage."""
    only_garbled = tally.findings.error_codes() == [UNREADABLE]
    return (
        tally.findings.as_warnings() if only_garbled and tally.rejected <= max(1, tally.read / 10) else tally.findings
    )


def _in_order(parts: list[Array]) -> Array:
    """Join the parts of a rotated log. A period that two parts both hold is counted once."""
    rows = np.vstack(parts[::-1])  # the part with the highest number is the oldest
    if np.isnan(rows[:, 0]).any():
        return np.vstack([part[part[:, 1].argsort()] for part in parts[::-1]])
    rows = rows[np.unique(rows[:, [0, 2, 3]], axis=0, return_index=True)[1]]
    gaps = np.diff(rows[:, 0])
    if not has_year(rows[0, 0]) and gaps.max(initial=0) > 183 * _DAY:  # New Year, in a log without years
        rows[: gaps.argmax() + 1, 0] += 366 * _DAY
    return rows[rows[:, 0].argsort(kind="stable")]
