import sys

from inferaudit.samples.attempts import write_attempts
from tests.bench.measure import HERE, OURS, against, generated, in_turn, megabytes_in


def run():
    folder = generated("trials", lambda folder: write_attempts(folder / "attempts.jsonl", 250_000))
    size, ours = megabytes_in(folder), [*OURS, "trials", folder, "--baseline", "A1"]
    peer = [sys.executable, HERE / "peer_trials.py", folder / "attempts.jsonl"]
    cost, _ = against(f"trials, {size:.0f} MB", ours, peer)
    (with_rows,) = in_turn([*ours, "--out", folder.with_name("trials-out")])
    print(f"  {size / cost.seconds:.0f} MB/s; with --out: {with_rows}, {size / with_rows.seconds:.0f} MB/s")
