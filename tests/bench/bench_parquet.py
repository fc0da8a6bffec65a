import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.bench.measure import OURS, Row, generated, in_turn, size_of

GROUPS, GROUP_ROWS, WIDTH = 40, 10_000, 768
PEER = "import sys, pyarrow.parquet as pq; pq.ParquetFile(sys.argv[1]).read(['embedding'])"
STREAMING_PEER = """
import os, sys, pyarrow.parquet as pq
from concurrent.futures import ThreadPoolExecutor
def read(group):
    for _ in pq.ParquetFile(sys.argv[1]).iter_batches(512, [group], ["embedding"], use_threads=False):
        pass
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(read, range(pq.ParquetFile(sys.argv[1]).num_row_groups)))
"""


def write(folder):
    rng, schema = np.random.default_rng(0), pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(folder / "train.parquet", schema) as writer:
        for group in range(GROUPS):
            values = rng.standard_normal(GROUP_ROWS * WIDTH, np.float32) / np.float32(WIDTH**0.5)
            rows = pa.ListArray.from_arrays(np.arange(GROUP_ROWS + 1) * WIDTH, values)
            writer.write_table(pa.table([group * GROUP_ROWS + np.arange(GROUP_ROWS), rows], schema=schema))


def run():
    folder = generated("bank-parquet", write)
    peers = ([sys.executable, "-c", code, folder / "train.parquet"] for code in (PEER, STREAMING_PEER))
    ours, whole, streamed = in_turn([*OURS, "bank", folder], *peers)
    given = f"Parquet, {GROUPS * GROUP_ROWS:,} x {WIDTH} float32, {size_of(folder)}"
    yield Row("`bank`", given, ours, "pyarrow reads the column", whole)
    yield Row("`bank`", "the same", ours, "pyarrow streams it, a thread to a core", streamed)
