import json
import shutil
import sys

from pyarrow import json as arrow_json
from pyarrow import parquet

from inferaudit.samples import sweep
from tests.bench.measure import HERE, OURS, Row, against_duckdb, generated, in_turn, once, size_of


def padded(folder, factor):
    """A short sweep whose streams go on long after the last window."""
    sweep.main([str(folder)])
    for path in folder.glob("sessions/*/opprof/*.jsonl"):
        *lines, footer = path.read_text().splitlines()
        step, total = json.loads(lines[-1]), len(lines) * factor
        with path.open("w") as stream:
            stream.writelines(line + "\n" for line in lines)
            for index in range(len(lines), total):
                now = step["submit_mono_ns"] + 10**10
                later = step | {"step_index": index, "submit_mono_ns": now, "complete_mono_ns": now}
                stream.write(json.dumps(later, separators=(",", ":")) + "\n")
            stream.write(json.dumps(json.loads(footer) | {"written_records": total}) + "\n")
        sidecar = path.with_name(f"{path.name}.footer.json")
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"written_records": total}))


def as_parquet(root, folder):
    shutil.copytree(root, folder, ignore=shutil.ignore_patterns("steps.jsonl"), dirs_exist_ok=True)
    for path in root.glob("sessions/*/opprof/steps.jsonl"):
        parquet.write_table(arrow_json.read_json(path), folder / path.relative_to(root).with_suffix(".parquet"))


def parquet_row(root):
    """The ratio is to DuckDB on the JSONL."""
    saved = generated(f"{root.name}-parquet", lambda folder: as_parquet(root, folder))
    peer = [sys.executable, HERE / "peer_regime.py"]
    ours, on_jsonl, on_parquet = in_turn([*OURS, "regime", "--run-root", saved], [*peer, root], [*peer, saved])
    given = f"the sweep with Parquet streams, {size_of(saved)} (DuckDB on those: {on_parquet.seconds:.2f} s)"
    return Row("`regime`", given, ours, "DuckDB on the JSONL", on_jsonl)


def job(times=1):
    root = generated("sweep", lambda folder: sweep.main([str(folder), "--duration", str(1800 * times)]), times)
    return root, [*OURS, "regime", "--run-root", root]


def run():
    root, ours = job()
    yield against_duckdb("`regime`", f"sweep, {size_of(root)}", ours, "peer_regime.py", root)

    shutil.rmtree(work := root.with_name("sweep-work"), ignore_errors=True)
    once([*ours, "--work-dir", work])
    again = in_turn([*ours, "--work-dir", work, "--min-margin", "0.2"])
    yield Row("`regime`", "the same again, with `--work-dir` and other gates", *again)

    yield parquet_row(root)

    for factor in (20, 60):
        root = generated(f"sweep-padded-{factor}", lambda folder, factor=factor: padded(folder, factor))
        given = f"short windows in {size_of(root)} of steps"
        yield Row("`regime`", given, *in_turn([*OURS, "regime", "--run-root", root]))
