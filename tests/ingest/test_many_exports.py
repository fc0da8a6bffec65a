import json
import shutil

import polars as pl

from inferaudit import ingest_files
from inferaudit.runtime.execute.execution import Execution
from inferaudit.store.read import read_store
from tests.bench.bench_aiperf import small_exports


def mixed_exports(folder):
    """Sound exports, among some with every kind of fault."""
    small_exports(folder, 12)
    records = {n: folder / f"run-{n}/profile_export.jsonl" for n in range(12)}
    lines = {n: path.read_text().splitlines(keepends=True) for n, path in records.items()}
    records[1].write_text("".join([*lines[1], lines[1][0]]))
    records[2].write_text("".join([*lines[2], "{broken\n"]))
    (folder / "run-3/inputs.json").write_text('{"data": [')
    (folder / "run-4/profile_export_aiperf.json").write_text('{"input_config": 4, "error_summary": []}')
    records[5].write_text("".join(lines[5]).replace('"profiling"', '"warmup"'))
    (folder / "run-6/inputs.json").write_text(json.dumps({"data": [{"session_id": "session_000001", "payloads": []}]}))
    (folder / "run-7/inputs.json").unlink()
    records[8].write_text("".join([*lines[8], lines[9][0]]))  # another export's record is no repeat
    records[10].unlink()
    shutil.copytree(folder / "run-11", folder / "run-11-copy")
    (folder / "run-11-copy/profile_export.jsonl").write_text("".join([*lines[11], "\n"]))


def stored_requests(store):
    """Every row on disk, as a query of the folder would see it."""
    return pl.read_parquet(store / "data/*/requests-*.parquet").drop("commit_id").sort("request_id")


def test_exports_read_together_give_what_each_gives_alone(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    mixed_exports(folder)
    alone = [ingest_files([run], tmp_path / "alone") for run in sorted(folder.iterdir())]

    for shard_size in (2**13, 2**26):
        store = tmp_path / str(shard_size)
        together = ingest_files([folder], store, execution=Execution(shard_size=shard_size))
        assert len(together.runs) == 9
        assert together.runs == sorted((run for report in alone for run in report.runs), key=lambda run: run.path)
        assert together.files == sorted((f for report in alone for f in report.files), key=lambda file: file.path)
        assert sorted(together.findings, key=str) == sorted((f for report in alone for f in report.findings), key=str)
        assert stored_requests(store).equals(stored_requests(tmp_path / "alone"))
        assert stored_requests(store).height == read_store(store, "requests").height
