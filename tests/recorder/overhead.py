"""The recorder's cost a step: an engine with it and one without take the same steps in turn."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow.json
import pyarrow.parquet

from tests.recorder.rig import Engine, prompts

RUNNING, STEPS = 200, 800


def milliseconds(engine):
    """Processor time of all threads, so the writer counts and other programs do not."""
    started = time.process_time()
    engine.step()
    return (time.process_time() - started) * 1000


def measure(folder, overlap, form):
    os.environ["INFERAUDIT_STEPS_FORMAT"] = form
    stock = Engine(folder, 256, 8192, overlap=overlap, scheduler_cls=None)
    recorded = Engine(folder, 256, 8192, overlap=overlap)
    for engine in (stock, recorded):
        for prompt in prompts(RUNNING, 30):
            engine.add(prompt, STEPS + 100)
    pairs = [(milliseconds(stock), milliseconds(recorded)) for _ in range(STEPS)]
    recorded.scheduler.shutdown()
    recorded.scheduler._recording.writer.join()
    read = pyarrow.parquet.read_table if form == "parquet" else pyarrow.json.read_json
    _, *steps = read(recorded.stream).to_pylist()
    assert steps[-1]["queues"]["running"] == steps[-1]["decode_requests"] == RUNNING
    print(
        f"{RUNNING} running, async {'on' if overlap else 'off'}, {form}: "
        f"the recorder adds {median(ours - theirs for theirs, ours in pairs):.3f} ms a step (goal 0.2) "
        f"to {median(theirs for theirs, _ in pairs):.2f} ms; "
        f"{recorded.stream.stat().st_size / len(steps):.0f} bytes a step{' (goal 40)' if form == 'parquet' else ''}"
    )


if __name__ == "__main__":
    for overlap in (True, False):
        for form in ("jsonl", "parquet"):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), overlap, form)
