import sys

import numpy as np

from inferaudit.samples.dumps import draw_hits, passages, write_dump
from tests.bench.measure import HERE, OURS, against, generated, megabytes_in

ROWS, BATCH = 10_000_000, 100_000


def write(folder):
    rng = np.random.default_rng(0)
    for first in range(0, ROWS, BATCH):
        write_dump(folder / "dump.jsonl", draw_hits(rng, passages(rng, BATCH)), first)


def run():
    folder = generated("acceptance", write)
    path, label = folder / "dump.jsonl", f"acceptance, {ROWS:,} rows, {megabytes_in(folder):.0f} MB"
    against(label, [*OURS, "acceptance", path], [sys.executable, HERE / "peer_acceptance.py", path])
