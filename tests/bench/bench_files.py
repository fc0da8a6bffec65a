"""Each job on 10,000 small files and on 100,000, once."""

from itertools import islice

import numpy as np

from inferaudit.samples import sweep
from inferaudit.samples.attempts import write_attempts
from inferaudit.samples.dumps import draw_hits, passages, write_dump
from tests.bench.bench_aiperf import small_exports
from tests.bench.bench_bank import unit_rows
from tests.bench.bench_results import named_results, small_results
from tests.bench.bench_traces import small_traces
from tests.bench.measure import OURS, Row, discard, empty_store, generated, in_turn, ingest, once, size_of

SAMPLE = (
    "INFO 12-25 18:00:{:02} [loggers.py:259] Engine 000: Avg prompt throughput: {:.1f} tokens/s, Avg generation "
    "throughput: 300.0 tokens/s, Running: 8 reqs, Waiting: {} reqs, GPU KV cache usage: {:.1f}%\n"
)


def regime(folder, count):
    """Each run has two files, about five requests, and about 10 KB of its config's step stream."""
    repetitions = count // (2 * len(sweep.CONFIGS))
    sweep.main([str(folder), "--repetitions", str(repetitions), "--duration", "0.2", "--max-output", "9"])


def diagnose(folder, count):
    rng = np.random.default_rng(0)
    for n in range(count):
        draws = rng.uniform((100, 0, 5), (2000, 7, 55), (6, 3)).tolist()
        lines = (SAMPLE.format(10 * at, prompt, int(waiting), kv) for at, (prompt, waiting, kv) in enumerate(draws))
        (folder / f"{n}.log").write_text("".join(lines))


def acceptance(folder, count):
    rng = np.random.default_rng(0)
    for n in range(count):
        write_dump(folder / f"{n}.jsonl", draw_hits(rng, passages(rng, 32)))


def trials(folder, count):
    write_attempts(whole := folder / "whole", count)
    with whole.open() as lines:
        for n in range(count):
            (folder / f"{n}.jsonl").write_text("".join(islice(lines, 5)))
    whole.unlink()


def bank(folder, count):
    for n in range(count):
        np.save(folder / f"shard_{n}.npy", unit_rows(16, 256, seed=n))


def stored_results(folder, count):
    (results := folder / "results").mkdir()
    small_results(results, count)
    once([*OURS, "ingest", results, "--store", folder / "store"])


JOBS = {
    "inspect": (small_results, lambda folder: [*OURS, "inspect", folder]),
    "regime": (regime, lambda folder: [*OURS, "regime", "--run-root", folder]),
    "diagnose": (diagnose, lambda folder: [*OURS, "diagnose", folder, "--mns", 8]),
    "ingest": (small_results, ingest),
    "traces": (small_traces, ingest),
    "aiperf": (small_exports, ingest),
    "compare": (stored_results, lambda folder: [*OURS, "compare", "--store", folder / "store"]),
    "compare-results": (small_results, lambda folder: [*OURS, "compare", folder]),
    "compare-names": (named_results, lambda folder: [*OURS, "compare", folder]),
    "acceptance": (acceptance, lambda folder: [*OURS, "acceptance", folder]),
    "trials": (trials, lambda folder: [*OURS, "trials", folder, "--baseline", "A1"]),
    "bank": (bank, lambda folder: [*OURS, "bank", folder]),
}


def job(name, count):
    write, command = JOBS[name]
    count = count // 3 if name == "aiperf" else count  # an export is three files
    folder = generated(f"{name}-files-{count}", lambda folder: write(folder, count))
    return folder, command(folder)


def run():
    for name in JOBS:
        folder, command = job(name, 10_000)
        yield Row(name, f"10,000 small files, {size_of(folder)}", *in_turn(command, before=empty_store))
        discard(folder)
