"""Timing whole processes, in turn with their peers."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
INPUTS = Path(os.environ.get("INFERAUDIT_BENCH_DIR", HERE.parents[1] / "build/bench"))
ROUNDS = int(os.environ.get("INFERAUDIT_BENCH_ROUNDS", "3"))
OURS = [sys.executable, "-m", "inferaudit"]
# A child's peak memory starts at its parent's size, so a small process starts the command.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


@dataclass
class Cost:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def generated(name, write):
    """An input, made once by `write(folder)`."""
    folder = INPUTS / name
    if not (done := INPUTS / f"{name}.done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        started = time.monotonic()
        write(folder)
        done.touch()
        print(f"(generated {name} in {time.monotonic() - started:.0f} s)", flush=True)
    return folder


def megabytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def once(command, exit_code=0):
    ended = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True)
    seconds, megabytes, code = ended.stdout.split()
    assert int(code) == exit_code, f"{command} exited {code}: {ended.stderr}"
    return Cost(float(seconds), float(megabytes))


def in_turn(*commands, before=lambda: None, exit_code=0):
    """For each command, the median wall time and the largest peak memory. A first round warms the page cache."""
    rounds = []
    for _ in range(ROUNDS + 1):
        before()
        rounds.append([once(command, exit_code) for command in commands])
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*rounds[1:], strict=True)
    ]


def against(label, ours, peer, peer_name="DuckDB", **options):
    mine, theirs = in_turn(ours, peer, **options)
    print(f"{label}: {mine}; {peer_name}: {theirs}; ratio {mine.seconds / theirs.seconds:.2f}", flush=True)
    return mine, theirs
