import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.bench.measure import OURS, Row, generated, in_turn, size_of

GROUPS, GROUP_ROWS, WIDTH = 40, 10_000, 768
PEER = "import sys, pyarrow.parquet as pq; pq.ParquetFile(sys.argv[1]).read(['embedding'])"


def write(folder):
    rng, schema = np.random.default_rng(0), pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(folder / "train.parquet", schema) as writer:
        for _ in range(GROUPS):
            values = rng.standard_normal(GROUP_ROWS * WIDTH, np.float32) / np.float32(WIDTH**0.5)
            rows = pa.ListArray.from_arrays(np.arange(GROUP_ROWS + 1) * WIDTH, values)
            writer.write_table(pa.table([np.arange(GROUP_ROWS), rows], schema=schema))


def run():
    folder = generated("bank-parquet", write)
    ours, theirs = in_turn([*OURS, "bank", folder], [sys.executable, "-c", PEER, folder / "train.parquet"])
    given = f"Parquet, {GROUPS * GROUP_ROWS:,} x {WIDTH} float32, {size_of(folder)}"
    yield Row("`bank`", given, ours, "pyarrow reads the column", theirs)
