"""Each job at its usual size and at ten times that, and on 100,000 files, once.

A large input (9 to 13 GB) is removed after its run.
"""

import os
import shutil
from importlib import import_module
from pathlib import Path

from tests.bench import bench_files
from tests.bench.measure import discard, empty_store, once, size_of


def measure(name, times):
    folder, command = import_module(f"tests.bench.bench_{name}").job(times)
    for file in filter(Path.is_file, folder.rglob("*")):  # into the page cache, sooner than by a warm-up run
        shutil.copyfile(file, os.devnull)
    empty_store()
    print(f"{name}, {size_of(folder)}: {once(command)}", flush=True)
    return folder


def run():
    for name in ("regime", "diagnose", "aiperf", "traces", "acceptance", "trials"):
        measure(name, 1)
        discard(measure(name, 10))
    for name in bench_files.JOBS:
        folder, command = bench_files.job(name, 100_000)
        empty_store()
        print(f"{name}, 100,000 files: {once(command)}", flush=True)
        discard(folder)
