import numpy as np

from inferaudit.samples.dumps import STRIDE, draw_hits, passages, write_dump
from tests.bench.measure import OURS, against_duckdb, generated, repeated, size_of

ROWS, BATCH = 10_000_000, 100_000


def write(folder):
    rng = np.random.default_rng(0)
    for first in range(0, ROWS, BATCH):
        write_dump(folder / "dump.jsonl", draw_hits(rng, passages(rng, BATCH)), first)


def deeper(text, n):
    rows = text.split(b'{"pos":')[1:]
    return b"".join(b'{"pos":%d%s' % (STRIDE * at, row[row.index(b",") :]) for at, row in enumerate(rows, n * ROWS + 1))


def job(times=1):
    folder = repeated(generated("acceptance", write) / "dump.jsonl", times, deeper)
    return folder, [*OURS, "acceptance", folder]


def run():
    folder, ours = job()
    given = f"{ROWS:,} rows, {size_of(folder)}"
    yield against_duckdb("`acceptance`", given, ours, "peer_acceptance.py", folder / "dump.jsonl")
