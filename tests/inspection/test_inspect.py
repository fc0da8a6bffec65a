import gzip
import json
import shlex
import shutil
import threading

import numpy as np
import pytest

from inferaudit import ingest_files, inspect_files
from inferaudit.inspect import wrong_kind
from inferaudit.samples.workspace import write_samples

TRACE = "".join(json.dumps({"timestamp": n, "input_length": 600, "hash_ids": [0, n]}) + "\n" for n in range(20))
ANSWER = {"question_id": 1, "choices": [{"new_tokens": [6], "wall_time": [1.0], "accept_lengths": [2, 3, 1]}]}
SCRAPE = 'vllm:num_requests_running{engine="0"} 3\nvllm:num_requests_waiting{engine="0"} 1\n'


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("kinds"))
    (folder / "trace.jsonl").write_text(TRACE)
    (folder / "answers.jsonl").write_text(json.dumps(ANSWER) + "\n")
    (folder / "scrape.prom").write_text(SCRAPE)
    ingest_files(folder / "before", folder / "store")
    (folder / "saved.json").write_text(inspect_files(folder / "before").model_dump_json(indent=2))
    return folder


@pytest.fixture
def samples(written, tmp_path, monkeypatch):
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine changes no result."""
    monkeypatch.setattr(wrong_kind, "PATIENCE_S", 120)


def commands(*paths):
    return [own.command for own in inspect_files(paths).commands]


def kinds(*paths):
    return {found.kind: found.files for found in inspect_files(paths).found}


def run_each(cli, lines):
    """Exit 1 is an answer too: some samples are damaged on purpose."""
    for line in lines:
        ended = cli(*shlex.split(line)[1:])
        assert ended.code in (0, 1) and "These commands fit" not in ended.err, f"{line}\n{ended.err}"


@pytest.mark.parametrize(
    ("path", "kind", "first"),
    [
        ("sweep", "runs", "regime sweep"),
        ("before", "runs", "compare before"),
        ("server.log", "log", "diagnose server.log"),
        ("sweep/steps", "steps", "diagnose sweep/steps"),
        ("scrape.prom", "metrics", "diagnose scrape.prom"),
        ("dumps", "dump", "acceptance dumps/quantised.jsonl --baseline dumps/bf16.jsonl"),
        ("answers.jsonl", "answers", "acceptance answers.jsonl"),
        ("embeddings", "bank", "bank embeddings"),
        ("cache", "cache", "bank --cache-dir cache --no-update-manifest"),
        ("attempts", "attempts", "trials attempts/synthetic.jsonl"),
        ("trace.jsonl", "trace", "ingest trace.jsonl"),
        ("store", "store", "compare store"),
        ("saved.json", "report", "report saved.json --html saved.html"),
    ],
)
def test_the_fitting_command_comes_first_and_works(samples, cli, path, kind, first):
    assert kind in kinds(path) and "unknown" not in kinds(path)
    assert commands(path)[0] == f"inferaudit {first}"
    assert cli(*first.split()).code == (kind == "cache")


def test_every_command_printed_for_a_mixed_folder_works(samples, cli):
    for repeat in samples.glob("**/run=[12].json"):  # fewer runs for predict to fit
        repeat.unlink()
    said = cli("inspect", ".", "--verbose").out
    assert cli("inspect", ".").out.count("\n  inferaudit ") == 2
    lines = [line.strip() for line in said.splitlines() if line.startswith("  inferaudit ")]
    assert {line.split()[1] for line in lines} >= {"regime", "compare", "diagnose", "acceptance", "bank", "trials"}
    run_each(cli, lines)


@pytest.mark.parametrize("name", ["acceptance", "banks", "benchmarks", "logs", "predict", "sweeps", "trials"])
def test_every_command_printed_for_public_data_works(corpus, cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    lines = commands(corpus / name)
    assert 0 < len(lines) <= 4
    run_each(cli, lines)


def test_odd_names_are_quoted_and_compressed_files_are_read(samples, cli):
    (samples / "-it's $(here).log.gz").write_bytes(gzip.compress((samples / "server.log").read_bytes()))
    [line] = commands("-it's $(here).log.gz")
    assert shlex.split(line) == ["inferaudit", "diagnose", "./-it's $(here).log.gz"]
    run_each(cli, [line])


def test_many_files_among_others_become_one_glob(samples, cli):
    for number, line in enumerate((samples / "attempts/synthetic.jsonl").read_text().splitlines()[:30]):
        (samples / f"part-{number}.jsonl").write_text(line)
    shutil.rmtree("attempts")
    assert "inferaudit trials './part-*.jsonl'" in commands(".")


def test_predict_is_only_for_the_runs_of_one_model(samples):
    assert any(" predict " in line for line in commands("before"))
    run = json.loads((samples / "before/run=0.json").read_text())
    (samples / "before/other.json").write_text(json.dumps(run | {"model_id": "other"}))
    assert commands("before") == ["inferaudit compare before"]


def test_an_unknown_table_gets_columns_to_start_from(samples, cli):
    (samples / "own.csv").write_text("max_num_seqs,tok_s\n8,100\n16,180\n")
    assert commands("own.csv") == [
        "inferaudit regime own.csv --column output_throughput=tok_s --column mns=max_num_seqs"
    ]
    run_each(cli, commands("own.csv"))
    (samples / "own.csv").write_text("size,speed\n8,100\n16,180\n")
    assert not commands("own.csv") and "--column output_throughput=YOUR_COLUMN" in cli("inspect", "own.csv").out


def test_what_cannot_be_read_is_named(tmp_path, cli):
    (tmp_path / "notes.md").write_text("hello")
    (tmp_path / "cut.log.gz").write_bytes(b"not gzip")
    (tmp_path / "pointer.jsonl").write_text("version https://git-lfs.github.com/spec/v1\n")
    np.zeros(64, "f4").tofile(tmp_path / "features.f32")
    assert kinds(tmp_path) == {"raw": 1, "unreadable": 2, "unknown": 1}
    ended = cli("inspect", tmp_path, "--verbose")
    assert ended.code == 0 and "git lfs pull" in ended.out and "--shape" in ended.out


def test_no_command_is_printed_that_would_refuse_the_files(samples, cli):
    np.save("labels.npy", np.arange(9))
    (samples / "bare.npy").write_bytes(np.ones(64, "f4").tobytes())
    ingest_files("trace.jsonl", "traces")
    assert commands("labels.npy", "bare.npy", "traces") == []
    assert "--trace traces" in cli("inspect", "traces").out
    run = json.loads((samples / "before/run=0.json").read_text())
    (samples / "failed.json").write_text(json.dumps(run | {"failed": run["completed"]}))
    assert commands("failed.json") == ["inferaudit compare failed.json"]


def test_s3_gives_the_commands_that_a_local_folder_does(written, s3, cli):
    root = s3.upload(written, "in")
    assert commands(root) == [line.replace(str(written), root) for line in commands(written)]
    assert f"\n  inferaudit diagnose {root}/server.log\n" in cli("trials", f"{root}/server.log").err


WRONG = {
    "regime": ("server.log", "dumps", "trace.jsonl"),
    "diagnose": ("before", "embeddings", "dumps/bf16.jsonl"),
    "bank": ("sweep", "server.log"),
    "bank --cache-dir": ("embeddings",),
    "ingest --store new": ("server.log", "attempts", "dumps/bf16.jsonl"),
    "compare": ("server.log", "trace.jsonl", "saved.json"),
    "compare --store": ("before",),
    "predict --try rate=2": ("server.log", "embeddings"),
    "predict before --trace": ("trace.jsonl",),
    "acceptance": ("server.log", "attempts", "before", "trace.jsonl"),
    "trials": ("dumps", "server.log", "answers.jsonl"),
    "report": ("before/run=0.json",),
}


@pytest.mark.parametrize(("command", "path"), [(command, path) for command, paths in WRONG.items() for path in paths])
def test_the_wrong_kind_of_input_gets_the_lines_of_inspect(samples, cli, command, path):
    ended = cli(*command.split(), path)
    own_message, _, advice = ended.err.partition("These commands fit what you gave:\n")
    assert ended.code in (1, 2) and (own_message.startswith("inferaudit: ") or ended.out)
    assert [line.strip() for line in advice.splitlines()] == commands(path) != []


@pytest.mark.parametrize(
    "command", ["regime sweep --slo ttft", "bank --cache-dir cache", "diagnose missing.log", "compare store --where x"]
)
def test_other_failures_get_no_commands(samples, cli, command):
    ended = cli(*command.split())
    assert ended.code and "These commands fit" not in ended.err


def test_an_error_does_not_wait_for_a_slow_listing(samples, cli, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(wrong_kind, "PATIENCE_S", 0.01)
    monkeypatch.setattr(wrong_kind, "survey", lambda *_: released.wait() and [])
    ended = cli("trials", "embeddings")
    released.set()
    assert (ended.code, ended.err) == (2, "inferaudit: embeddings: no .jsonl, .csv or .parquet of answers matches\n")


@pytest.mark.parametrize("name", ["launch.sh", "launch"])
def test_a_script_that_quotes_a_log_is_no_log(tmp_path, name):
    (tmp_path / name).write_text('#!/bin/bash\ngrep "non-default args: " server.log\necho "Running: 8 reqs"\n')
    assert not inspect_files(str(tmp_path)).commands


def test_an_own_table_needs_no_flag_and_a_doubtful_one_gets_the_systems_rate(tmp_path):
    (tmp_path / "a.csv").write_text("users,tok_s_per_user,output_tok_s\n8,50,400\n")
    (tmp_path / "b.csv").write_text("users,tok_s_per_user,tok_s\n8,50,250\n")
    sure, doubtful = (inspect_files(str(tmp_path / name)).commands[0].command for name in ("a.csv", "b.csv"))
    assert sure == f"inferaudit compare {tmp_path}/a.csv"
    assert "--column output_throughput=tok_s " in doubtful


def test_the_answer_counts_only_the_files_that_it_names(tmp_path, cli):
    (tmp_path / "scrape.prom").write_text(SCRAPE)
    (tmp_path / "notes.txt").write_text("nothing here\n")
    assert cli("inspect", tmp_path).out.startswith("Found server metrics in 1 of 2 files.")
