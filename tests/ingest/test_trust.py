"""Nothing counts twice, nothing rejected is forgotten, and the store does not change unseen."""

import gzip
import io
import json
import random
import re
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest

from inferaudit import Execution, InputError, compare_runs, ingest_files, read_store
from inferaudit.compare.view import view
from inferaudit.store.tables import TABLES

GATE = {"baseline": {"name": "before"}, "by": ["name"], "max_regression": 0.5}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(n, **changes):
    run = {"model_id": "m", "tokenizer_id": "m", "num_prompts": 1, "completed": 1, "duration": 2 + n / 100}
    run |= {"input_lens": [5], "output_lens": [3], "ttfts": [0.1], "itls": [[0.01, 0.01]], "errors": [""]}
    return json.dumps(run | {"output_throughput": 3 / run["duration"]} | changes) + "\n"


def put(path, text):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def counts(table="runs"):
    """By `read_store`, and by both documented queries."""
    page = (Path(__file__).parents[2] / "docs/reference/store.md").read_text()
    python, sql = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "sql"))
    exec(python.replace('"runs"', f'"{table}"'), scope := {})
    in_duckdb = duckdb.connect().sql(sql.replace("'runs'", f"'{table}'")).fetchall()
    return {read_store("store", table).height, scope["runs"].height, len(in_duckdb)}


def without_checksums(store):
    """As release db05028 wrote it."""
    for path in Path(store).glob("data/*/*"):
        path.unlink() if path.suffix == ".spare" else path.rename(re.sub(r"-sha256-\w+", "", str(path)))
    for path in Path(store).glob("commits/*"):
        rows = pl.read_parquet(io.BytesIO(path.read_bytes()))
        rows.with_columns(
            pl.col("file").str.replace(r"-sha256-\w+", ""), parser_version=pl.lit(1, pl.Int64)
        ).write_parquet(path)


def test_a_file_that_grew_adds_only_its_new_runs():
    for n in (1, 2, 3):
        report = ingest_files(put("r.json", "".join(map(result, range(n)))), "store")
        assert (len(report.runs), report.finding_counts.get("duplicate_run", 0)) == (1, n - 1)
    assert counts() == counts("requests") == {3}
    ingest_files("r.json", "store", label={"gpu": "a"})
    assert counts() == {3} and read_store("store")["parameters"].str.contains("gpu").all()


def test_a_file_that_grew_repairs_the_runs_of_its_shorter_self():
    ingest_files(put("r.json", result(0)), "store")
    lost = list(Path("store").glob("data/*/runs-*"))
    ingest_files(put("r.json", result(0) + result(1)), "store")
    lost[0].unlink()
    ingest_files("r.json", "store")
    assert counts() == counts("requests") == {2}


@pytest.mark.parametrize(
    "text", [result(0), '{"timestamp": 0, "input_length": 5, "output_length": 1, "hash_ids": [0]}\n']
)
def test_copies_beside_the_original_and_later(text):
    put("in/a.jsonl", text)
    put("in/a.jsonl.gz", text)
    assert [f.path for f in ingest_files("in", "store").findings if f.code == "duplicate_run"] == ["in/a.jsonl.gz"]
    later = ingest_files(put("b.jsonl", text.replace(": ", ":")), "store")
    assert (later.commit_id, later.finding_counts["duplicate_run"]) == (None, 1)
    assert counts() == counts("requests") == {1}


def test_a_copy_under_another_name_is_a_run_but_no_repeat():
    ingest_files(put("a.json", result(0)), "store", run_id="a")
    ingest_files(put("a.json.gz", result(0)), "store", run_id="b")
    assert counts() == {2}
    assert [group.repeats for group in compare_runs("store", by=["model"]).groups] == [1]


def test_equal_rows_of_a_table_are_not_copies():
    columns = {"output_throughput": "tok_s"}
    put("in/a.csv", "seed,tok_s\n1,90\n2,90\n")
    put("in/b.csv", "seed,tok_s\n3,90\n")
    put("in/copy.csv.gz", "seed,tok_s\n3,90\n")
    ingest_files("in", "store", columns=columns)
    assert counts() == {3}
    ingest_files(put("in/a.csv", "seed,tok_s\n1,90\n2,90\n4,90\n"), "store", columns=columns)
    assert counts() == {4}


@pytest.mark.parametrize("with_ids", [True, False])
def test_aiperf_records_written_twice(with_ids):
    metrics = {"request_latency": {"value": 5, "unit": "ms"}}
    known = [{"session_num": n, "request_start_ns": 10**9 * n, "x_request_id": f"x{n}" * with_ids} for n in range(5)]
    text = "".join(json.dumps({"metadata": one, "metrics": metrics}) + "\n" for one in known)
    report = ingest_files(put("a/profile_export.jsonl", text * 2), "store", execution=Execution(shard_size=400))
    assert (report.runs[0].requests, report.runs[0].warnings, counts("requests")) == (5, ["duplicate_record"], {5})
    assert not ingest_files(put("b/profile_export.jsonl.gz", text), "store").runs


def test_doubles_in_a_store_without_content_ids_count_once():
    for n in (1, 2):
        ingest_files(put("r.json", "".join(map(result, range(n)))), f"part{n}")
        without_checksums(f"part{n}")
        shutil.copytree(f"part{n}", "store", dirs_exist_ok=True)
    report = compare_runs("store")
    assert (report.runs, report.finding_counts["duplicate_run"], read_store("store", "requests").height) == (2, 1, 2)
    assert len(ingest_files(put("r.json", "".join(map(result, range(3)))), "store").runs) == 1
    assert compare_runs("store").runs == 3


@pytest.mark.parametrize(("damaged", "passed"), [("before", True), ("after", False)])
def test_a_rejection_reaches_the_gate_until_the_file_is_whole(damaged, passed):
    for n, name in enumerate(("before", "after")):
        ingest_files(put(f"{name}/a.json", result(n)), "store", run_id=name)
    ingest_files(path := put(f"{damaged}/b.json", result(5)[:40]), "store", run_id=damaged)
    report = compare_runs("store", **GATE)
    assert (report.passed, {f.path for f in report.findings}) == (passed, {str(path)})
    assert any(str(path) in str(action) for action in view(report).basis)
    ingest_files(put(path, result(5)), "store", run_id=damaged)
    report = compare_runs("store", **GATE)
    assert (report.passed, report.gaps) == (True, [])


def test_a_gate_fails_when_all_of_the_candidate_was_rejected():
    ingest_files(put("a.json", result(0)), "store", run_id="before")
    ingest_files(put("b.json", "{"), "store", run_id="after")
    assert compare_runs("store", **GATE).passed is False


def test_missing_and_failed_runs_reach_compare():
    for n in (0, 2):
        put(f"sweep/c/run={n}.json", result(n, run_number=n))
    failures = [put(f"sweep/c/run={n}.failure.json", '{"error": "x"}') for n in (3, 4)]
    ingest_files("sweep", "store")
    assert [gap.path for gap in compare_runs("store").gaps] == ["sweep/c/run=1.json", *map(str, failures)]
    assert ingest_files("sweep", "store").commit_id is None
    for n in (1, 3, 4):
        put(f"sweep/c/run={n}.json", result(n, run_number=n))
    ingest_files("sweep", "store")
    assert compare_runs("store").gaps == []


def test_a_failed_run_is_a_gap_when_one_format_is_asked_for():
    put("sweep/c/run=0.json", result(0, run_number=0))
    failure = put("sweep/c/run=1.failure.json", '{"error": "x"}')
    ingest_files("sweep", "store", format="vllm")
    assert [gap.path for gap in compare_runs("store").gaps] == [str(failure)]


def test_several_missing_runs_in_a_row_are_named():
    for n in (0, 4):
        put(f"sweep/c/run={n}.json", result(n, run_number=n))
    (finding,) = ingest_files("sweep", "store").findings
    assert finding.message.startswith("run=1.json is absent, like every run up to run=3, though run=4 is there")


def test_hidden_files_in_a_folder_are_neither_runs_nor_gaps():
    put("in/a.json", result(0))
    put("in/._a.json", "\0\5\26\7")
    stale = put("in/.ipynb_checkpoints/a-checkpoint.json", result(1))
    report = ingest_files("in", "store")
    assert [file.reason for file in report.files] == ["a hidden file", "a hidden file", None]
    assert (len(report.runs), report.exit_code, compare_runs("store").gaps) == (1, 0, [])
    assert len(ingest_files(stale, "store").runs) == 1


def test_builds_without_dates_are_in_the_order_of_their_ingests():
    for n, name in enumerate("cab"):
        ingest_files(put(f"{name}.json", result(n)), "store", run_id=name)
    report = compare_runs("store", baseline="previous")
    assert (report.baseline, report.candidate) == ({"name": "a"}, {"name": "b"})


def tables():
    return [read_store("store", table).drop("commit_id") for table in TABLES]


@pytest.mark.slow
def test_any_flipped_bit_is_refused_and_repaired():
    put("in/cut.json", "{")
    ingest_files(put("in/a.json", result(0)).parent, "store")
    before, rng = tables(), random.Random(0)
    for pattern in ("commits/*", *(f"data/*/{table}-*" for table in TABLES)):
        data = (path := max(Path("store").glob(pattern))).read_bytes()
        for at in [*rng.sample(range(len(data)), 15), max(0, data.find(b"inferaudit-sha256"))]:
            path.write_bytes(data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :])
            with pytest.raises(InputError, match="checksum"):
                tables()
        ingest_files("in", "store")
        assert all(now.equals(then) for now, then in zip(tables(), before, strict=True))


def test_a_repair_keeps_labels():
    ingest_files(put("a.json", result(0)), "store", label={"gpu": "a"})
    next(Path("store").glob("data/*/requests-*")).unlink()
    ingest_files("a.json", "store")
    assert counts("requests") == {1} and "gpu" in read_store("store")["parameters"].item()


def test_a_damaged_commit_without_a_spare_leaves_gaps():
    ingest_files([put("a.json", result(0)), put("b.json", result(1))], "store")
    without_checksums("store")
    next(Path("store/commits").iterdir()).write_bytes(b"PAR1")
    ingest_files("a.json", "store")
    assert [gap.path for gap in compare_runs("store").gaps] == ["b.json"]
    ingest_files("b.json", "store")
    assert (compare_runs("store").gaps, counts()) == ([], {2})
