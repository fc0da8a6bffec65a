import json
import random
import shutil
import sys

from tests.bench.measure import HERE, OURS, against, generated, megabytes_in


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


def run(megabytes=1000):
    folder = generated(f"mooncake-{megabytes}", lambda folder: mooncake(folder, megabytes))
    trace, store, copy = folder / "trace.jsonl", folder.with_name("trace-store"), folder.with_name("trace.parquet")
    against(
        f"ingest of a Mooncake trace, {megabytes_in(folder):.0f} MB",
        [*OURS, "ingest", trace, "--store", store],
        [sys.executable, HERE / "peer_traces.py", trace, copy],
        before=lambda: shutil.rmtree(store, ignore_errors=True),
    )
    shutil.rmtree(store)
    copy.unlink()
