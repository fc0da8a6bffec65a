"""One damaged bank in each format, for threads, S3 and Ray to agree on."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import inferaudit

ROWS, WIDTH = 300, 24
ZEROS = [(70, 90)]


def vectors(rows=ROWS, width=WIDTH, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width)).astype("f4")


def write_table(path, table, rows=64, **options):
    """Write Parquet, an Arrow file (.feather) or an Arrow stream (.arrow), with `rows` to a group."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows, **options)
        return
    create = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
    with create(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def write_every_format(folder):
    """Return the arguments of `verify_bank` for each file."""
    values = vectors()
    values[slice(*ZEROS[0])] = 0
    quantised, header = np.rint(values * 20).astype("i1"), np.array(values.shape, "<u4").tobytes()
    labels = pa.array(["a", "b"] * (ROWS // 2)).dictionary_encode()
    table = pa.table({"label": labels, "ids": [[1, 2]] * ROWS, "embedding": list(values)})
    for name in ("a.parquet", "a.arrow", "a.feather"):
        write_table(folder / name, table)
    write_table(folder / "zstd.feather", table, compression="zstd")
    (folder / "a.fbin").write_bytes(header + values.tobytes())
    (folder / "a.i8bin").write_bytes(header + quantised.tobytes())
    (folder / "a.u8bin").write_bytes(header + quantised.tobytes())
    np.save(folder / "int8.npy", quantised)
    np.save(folder / "bits.npy", (values.view("u4") >> 16).astype("u2"))
    values.astype("f2").tofile(folder / "keys.npy")
    values.tofile(folder / "a.bin")
    return {path.name: {} for path in folder.iterdir()} | {
        "bits.npy": {"dtype": "bfloat16"},
        "keys.npy": {"shape": (ROWS, WIDTH), "dtype": "float16"},
        "a.bin": {"shape": f"-1,{WIDTH}", "dtype": "fp32"},
    }


def check_every_format(root, arguments, execution=None):
    for name, own in arguments.items():
        report = inferaudit.verify_bank(f"{root}/{name}", chunk=100, execution=execution, **own)
        found = [(span.start, span.stop) for span in report.missing_ranges]
        assert (name, report.rows, report.width, found) == (name, ROWS, WIDTH, ZEROS)
        assert (name, report.finding_counts) == (name, {"zero_rows": 1})
