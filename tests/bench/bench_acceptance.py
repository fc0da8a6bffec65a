import numpy as np

from inferaudit.samples.dumps import draw_hits, passages, write_dump
from tests.bench.measure import OURS, against_duckdb, generated, size_of

ROWS, BATCH = 10_000_000, 100_000


def write(folder, rows):
    rng = np.random.default_rng(0)
    for first in range(0, rows, BATCH):
        write_dump(folder / "dump.jsonl", draw_hits(rng, passages(rng, BATCH)), first)


def job(times=1):
    folder = generated("acceptance", lambda folder: write(folder, ROWS * times), times)
    return folder, [*OURS, "acceptance", folder]


def run():
    folder, ours = job()
    given = f"{ROWS:,} rows, {size_of(folder)}"
    yield against_duckdb("`acceptance`", given, ours, "peer_acceptance.py", folder / "dump.jsonl")
