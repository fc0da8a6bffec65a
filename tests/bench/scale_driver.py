"""`scale_driver.py ADDRESS FILE SHARDS KEYS [WORK_DIR]`: what the driver costs, with tasks that do next to nothing."""

import re
import sys
import time
from pathlib import Path

import pyarrow as pa

from inferaudit import Execution
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task

SIZE = 32 * 2**20
address, file, shards, keys = sys.argv[1], storage.find(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
ROW = pa.table({"n": [1]})


def first_stage(shard):
    """As in `trials`, every shard has a row for every key."""
    return Keyed(Tally(shard.file.path), dict.fromkeys(range(keys), ROW))


def second_stage(tables):
    return len(tables)


def run(runner, shards):
    pieces = (Shard(file, n * SIZE, (n + 1) * SIZE) for n in range(shards))
    tallies, shuffle = runner.shuffle("", [Task(shard.label, first_stage, (shard,), SIZE) for shard in pieces])
    counts = runner.map("", [keyed_task(f"key {key}", second_stage, [shuffle[key]]) for key in shuffle])
    assert [len(tallies), *counts] == [shards] * (1 + keys)


with start(Execution(ray=address, work_dir=sys.argv[5] if sys.argv[5:] else None)) as runner:
    run(runner, 50)
    wall, processor = time.perf_counter(), time.process_time()
    run(runner, shards)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
where = ", with a work directory" if sys.argv[5:] else ""
# Unlike `getrusage`, this leaves out the size of the process that started this one.
peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
print(
    f"{shards:,} shards by {keys} keys on Ray{where}: {wall:.0f} s; "
    f"the driver took {processor / shards * 1000:.2f} ms of CPU a shard and {peak * 1024 / 1e6:.0f} MB"
)
