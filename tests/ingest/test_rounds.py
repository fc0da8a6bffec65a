"""Traces and AIPerf exports are read some at a time, which changes nothing."""

from inferaudit import ingest_files, read_store
from inferaudit.ingest import scan
from tests.bench.bench_aiperf import small_exports
from tests.bench.bench_traces import small_traces


def test_several_rounds_store_what_one_does(tmp_path, monkeypatch):
    for name, write in (("exports", small_exports), ("traces", small_traces)):
        (folder := tmp_path / "in" / name).mkdir(parents=True)
        write(folder, 5)
    whole = ingest_files(tmp_path / "in", tmp_path / "whole")
    monkeypatch.setattr(scan, "_SOURCES_AT_ONCE", 2)
    in_rounds = ingest_files(tmp_path / "in", tmp_path / "rounds")
    assert len(whole.runs) == 10 and (in_rounds.runs, in_rounds.files) == (whole.runs, whole.files)
    one, other = (read_store(tmp_path / name, "requests").drop("commit_id") for name in ("whole", "rounds"))
    assert one.height > 100 and one.sort("request_id").equals(other.sort("request_id"))
