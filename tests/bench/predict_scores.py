"""Scores predict and a straight line on real GPU runs, and says how wide predict's intervals should be.

    python -m tests.bench.predict_scores FOLDER...

Each FOLDER has `cases.jsonl`, the runs that it names, and `SOURCES.tsv`, which gives each run's repository. Each
repository is scored with the widths that the others call for.
"""

import csv
import json
import math
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from inferaudit.findings import Findings
from inferaudit.predict.inputs.scan import load_inputs
from inferaudit.predict.model.fitting import fit
from inferaudit.predict.points.forecast import replay_setting
from inferaudit.predict.report import FIGURES
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.scope import entry_point


@entry_point
def load_cases(folder):
    """Returns each case's repository, runs, setting to predict and measured figures."""
    with (folder / "SOURCES.tsv").open() as table:
        repositories = {
            row["file"].partition("/")[0]: row["repository"] for row in csv.DictReader(table, delimiter="\t")
        }
    cases = []
    with start(None) as runner:
        for case in map(json.loads, (folder / "cases.jsonl").read_text().splitlines()):
            runs = [
                load_inputs(runner, [folder / p], Options(), case["server"], Findings()).runs[0] for p in case["runs"]
            ]
            tried = {key: float(value) if key == "rate" else value for key, value in case["try"].items()}
            cases.append((repositories[case["family"]], runs, replace(runs[0].setting, **tried), case["measured"]))
    return cases


def straight_line(name, runs, setting):
    """Latencies are linear in the load, and so is load over throughput. One run is scaled, or else copied."""
    key = "concurrency" if setting.concurrency else "rate"
    load, known = getattr(setting, key), {getattr(run.setting, key): run.figures.get(name, math.nan) for run in runs}
    points = sorted((x, y) for x, y in known.items() if x and x < math.inf)
    if not points or load == math.inf:
        return runs[0].figures.get(name, math.nan)
    is_throughput = name == "output_throughput"
    (x0, y0), (x1, y1) = ((x, x / y if is_throughput else y) for x, y in (points[0], points[-1]))
    if x0 == x1:
        value = y0 * (math.sqrt(load / x0) if key == "concurrency" else 1)
    else:
        value = max(y0 + (y1 - y0) * (load - x0) / (x1 - x0), min(y0, y1) / 2)
    return load / value if is_throughput else value


def misses(case):
    """For each figure: the log errors of predict and of the line, and the standard deviation that predict expects."""
    _, runs, setting, measured = case
    replays = replay_setting(fit(runs), setting, FIGURES)
    return [
        (
            replays.estimates[name].centre - true,
            math.log(straight_line(name, runs, setting)) - true,
            replays.errors[name],
        )
        for name in FIGURES
        for true in [math.log(measured.get(name) or math.nan)]
    ]


def main(folders):
    loaded = {folder: load_cases(Path(folder)) for folder in folders}
    cases = [case for own in loaded.values() for case in own]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        miss, line, expected = np.array(list(pool.map(misses, cases))).transpose(2, 0, 1)
    repositories = np.array([case[0] for case in cases])
    folder_of = np.array([folder for folder, own in loaded.items() for _ in own])

    def widening(rows):
        return np.nanquantile(np.abs(miss / expected)[rows], 0.9, axis=0)

    margin = expected * np.array([widening(repositories != repository) for repository in repositories])
    covered = np.where(np.isnan(miss), np.nan, np.abs(miss) <= margin)
    print(f"{'':34}", *(f"{name:>18}" for name in FIGURES))
    print(f"{'widening from all repositories':34}", *(f"{value:18.2f}" for value in widening(slice(None))))
    for folder in folders:
        rows = folder_of == folder
        print(folder)
        for label, values in (
            ("median error", np.nanmedian(np.abs(np.expm1(miss[rows])), axis=0)),
            ("that of a straight line", np.nanmedian(np.abs(np.expm1(line[rows])), axis=0)),
            ("coverage, repository left out", np.nanmean(covered[rows], axis=0)),
        ):
            print(f"  {label:32}", *(f"{value:18.1%}" for value in values))


if __name__ == "__main__":
    main(sys.argv[1:])
