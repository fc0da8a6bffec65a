"""`scale_driver.py ADDRESS FILE`: what the runtime itself costs, with tasks that do next to nothing."""

import resource
import sys
import time

from inferaudit import Execution
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Task

SIZE = 32 * 2**20
file = storage.find(sys.argv[2])


def plan(shards):
    """Each is as large as a shard, so each is a Ray task of its own. It returns an empty tally."""
    pieces = (Shard(file, n * SIZE, (n + 1) * SIZE) for n in range(shards))
    return [Task(shard.label, Tally, (shard,), SIZE) for shard in pieces]


with start(Execution(ray=sys.argv[1])) as runner:
    runner.map("warm", plan(50))
    wall, processor, shards = time.perf_counter(), time.process_time(), 100_000
    assert len(runner.map("", plan(shards))) == shards
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
print(
    f"{shards:,} empty shards on Ray: {wall:.0f} s, or {wall / shards * 1000:.2f} ms a task; the driver took "
    f"{processor:.0f} s of processor time and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
)
