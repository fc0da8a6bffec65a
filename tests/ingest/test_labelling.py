"""Column maps and labels in an ingest."""

import json
from pathlib import Path

import pytest

from inferaudit import ingest_files, read_store

RESULT = {"model_id": "m", "tokenizer_id": "m", "duration": 2.0, "completed": 1, "request_throughput": 0.5}
RESULT |= {"input_lens": [5], "output_lens": [3], "ttfts": [0.1], "errors": [""]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/mns8-mbbt512").mkdir(parents=True)
    Path("in/mns8-mbbt512/try3.json").write_text(json.dumps(RESULT | {"max_num_seqs": 8}))
    Path("t.csv").write_text("max_num_seqs,tok_s,other\n8,100,1\n32,250,2\n")


def parameters():
    return [json.loads(text) for text in read_store("store")["parameters"]]


def test_labels_and_the_path_add_only_what_the_file_lacks(cli):
    flags = ["--label", "gpu=l4", "--label", "mns=64", "--label-from", r"try(?P<seed>\d)"]
    (run,) = json.loads(cli("ingest", "in", "--store", "store", "--json", *flags).out)["runs"]
    assert parameters() == [{"max_num_seqs": 8, "gpu": "l4", "seed": 3, "mbbt": 512}]
    assert run["warnings"] == ["path_contradicts_file"]


def test_other_labels_replace_the_stored_run():
    Path("in/trace.jsonl").write_text('{"timestamp": 0, "input_length": 5, "output_length": 1, "hash_ids": [0]}\n')
    labels = [None, {"gpu": "l4"}, {"gpu": "l4"}, {"gpu": "a40"}, None]
    statuses = [{file.status for file in ingest_files("in", "store", label=label).files} for label in labels]
    assert statuses == [{"ingested"}, {"ingested"}, {"unchanged"}, {"ingested"}, {"unchanged"}]
    assert [stored["gpu"] for stored in parameters()] == ["a40", "a40"]
    assert read_store("store", "requests").height == 2


def test_a_table_needs_columns_and_other_columns_replace_its_runs(cli):
    assert "--column" in ingest_files("t.csv", "store").files[0].reason
    for source, values in (("other", [1, 2]), ("tok_s", [100, 250])):
        flags = ["--column", f"output_throughput={source}", "--column", "mns=max_num_seqs"]
        assert cli("ingest", "t.csv", "--store", "store", *flags).code == 0
        assert read_store("store")["output_throughput"].to_list() == values
    assert parameters() == [{"mns": 8}, {"mns": 32}]


def test_a_result_that_contradicts_itself_is_rejected():
    Path("in/slow.json").write_text(json.dumps(RESULT | {"duration": 2000.0}))
    report = ingest_files("in", "store")
    assert [(f.code, f.path) for f in report.findings] == [("self_contradiction", "in/slow.json")]
    assert [file.status for file in report.files] == ["ingested", "rejected"]
    assert read_store("store", "requests").height == 1
