import json
import random

import polars as pl

from tests.bench.measure import STORE, against_duckdb, empty_store, generated, ingest, repeated, size_of


def mooncake(folder, megabytes):
    """Like the published conversation trace: dense ids, about 24 to a request, a third of them seen before."""
    draw, time, unused, recent = random.Random(0), 0, 1, [[0]] * 500
    with (folder / "trace.jsonl").open("w") as trace:
        left = megabytes * 10**6
        while left > 0:
            prefix = draw.choice(recent) if draw.random() < 0.35 else [0]
            added = 1 + int(draw.expovariate(1 / 15))
            ids = recent[draw.randrange(len(recent))] = [*prefix, *range(unused, unused + added)]
            row = {"timestamp": time, "input_length": 512 * len(ids) - draw.randrange(512)}
            left -= trace.write(json.dumps(row | {"output_length": draw.randrange(1, 700), "hash_ids": ids}) + "\n")
            unused += added
            time += 3000 * (draw.random() < 0.1)


def continued(text, n):
    """Later requests, with new ids."""
    time, ids = pl.col("timestamp"), pl.col("hash_ids")
    rows = pl.read_ndjson(text).with_columns(time + n * time.max(), ids + n * (ids.list.max().max() + 1))
    return rows.write_ndjson().encode().replace(b",", b", ").replace(b":", b": ")


def job(times=1):
    folder = generated("mooncake-1000", lambda folder: mooncake(folder, 1000))
    folder = repeated(folder / "trace.jsonl", times, continued)
    return folder, ingest(folder)


def run():
    folder, ours = job()
    peer = "peer_traces.py", folder / "trace.jsonl", STORE / "peer.parquet"
    yield against_duckdb("`ingest`", f"Mooncake trace, {size_of(folder)}", ours, *peer, before=empty_store)


def small_traces(folder, count):
    """Half are Mooncake traces and half Vidur's CSV, of 20 requests each."""
    draw = random.Random(0)
    for n in range(count):
        rows = [(500 * at, draw.randrange(1, 9000), draw.randrange(1, 700)) for at in range(20)]
        if n % 2:
            lines = ["arrived_at,num_prefill_tokens,num_decode_tokens", *(f"{t / 1000},{i},{o}" for t, i, o in rows)]
        else:
            keys = ("timestamp", "input_length", "output_length", "hash_ids")
            lines = [json.dumps(dict(zip(keys, (*row, [0, *row[1:]]), strict=True))) for row in rows]
        (folder / f"{n}.{'csv' if n % 2 else 'jsonl'}").write_text("\n".join(lines) + "\n")
