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
STORE = INPUTS / "store"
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
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


@dataclass
class Row:
    """A line of the table in docs/performance.md."""

    job: str
    given: str
    ours: Cost
    peer: str = ""
    theirs: Cost | None = None

    HEADER = "| Job | Input | Ours | Peer | Ratio | Peak memory |\n|---|---|---|---|---|---|"

    def __str__(self):
        peer = ratio = ""
        if self.theirs:
            peer, ratio = f"{self.peer}, {self.theirs.seconds:.2f} s", f"{self.ours.seconds / self.theirs.seconds:.2f}"
        cells = self.job, self.given, f"{self.ours.seconds:.2f} s", peer, ratio, f"{self.ours.megabytes:.0f} MB"
        return f"| {' | '.join(cells)} |"


def generated(name, write, times=1):
    """An input, made once by `write(folder)`. `times` tells a larger one from the usual one."""
    name += f"-x{times}" if times > 1 else ""
    folder = INPUTS / name
    if not (done := INPUTS / f"{name}.done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        started = time.monotonic()
        write(folder)
        done.touch()
        print(f"(generated {name} in {time.monotonic() - started:.0f} s)", flush=True)
    return folder


def repeated(file, times, changed):
    """The folder of a file `times` as long, whose nth part is `changed(text, n)`. It is quicker than generating one."""

    def write(folder):
        text = file.read_bytes()
        with (folder / file.name).open("wb") as longer:
            longer.writelines(changed(text, n) for n in range(times))

    return generated(file.parent.name, write, times) if times > 1 else file.parent


def discard(folder):
    folder.with_name(f"{folder.name}.done").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def size_of(folder):
    return f"{sum(path.stat().st_size for path in folder.rglob('*') if path.is_file()) / 1e6:,.0f} MB"


def ingest(path):
    """Call `empty_store` before each run: a repeat would add nothing."""
    return [*OURS, "ingest", path, "--store", STORE]


def empty_store():
    shutil.rmtree(STORE, ignore_errors=True)


def once(command, exit_code=0):
    ended = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True)
    seconds, megabytes, code = ended.stdout.split()
    assert int(code) == exit_code, f"{command} exited {code}: {ended.stderr}"
    return Cost(float(seconds), float(megabytes))


def in_turn(*commands, before=lambda: None):
    """For each command, the median wall time and the largest peak memory. A first round warms the page cache."""
    timed = []
    for _ in range(ROUNDS + 1):
        before()
        timed.append([once(command) for command in commands])
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*timed[1:], strict=True)
    ]


def against_duckdb(job, given, ours, peer, *arguments, **options):
    mine, theirs = in_turn(ours, [sys.executable, HERE / peer, *arguments], **options)
    return Row(job, given, mine, "DuckDB", theirs)
