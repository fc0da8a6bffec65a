from inferaudit.samples.attempts import write_attempts
from tests.bench.measure import OURS, Row, against_duckdb, generated, in_turn, size_of


def job(times=1):
    folder = generated("trials", lambda folder: write_attempts(folder / "attempts.jsonl", 250_000 * times), times)
    return folder, [*OURS, "trials", folder, "--baseline", "A1"]


def run():
    folder, ours = job()
    yield against_duckdb("`trials`", f"attempts, {size_of(folder)}", ours, "peer_trials.py", folder / "attempts.jsonl")
    yield Row("`trials --out`", "the same", *in_turn([*ours, "--out", folder.with_name("trials-out")]))
