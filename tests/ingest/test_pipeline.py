"""What holds for an ingest whatever the format."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import duckdb
import polars as pl
import pytest

from inferaudit import Execution, InputError, ingest_files, read_store
from inferaudit.ingest import audit, digests, existing, scan
from inferaudit.store.tables import TABLES

MARKER = "zqmarkerqz"


def result(**changes):
    arrays = {"input_lens": [5, 5], "output_lens": [3, 0], "ttfts": [0.1, 0.0], "itls": [[0.01, 0.01], []]}
    private = {"errors": ["", f"Too Many Requests: {MARKER}"], "generated_texts": [MARKER, ""]}
    setup = {"model_id": "m", "tokenizer_id": "m", "num_prompts": 2, "duration": 2.0, "completed": 1}
    return json.dumps(setup | arrays | private | changes)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("in")).mkdir()
    (folder / "a.json").write_text(result())
    (folder / "trace.jsonl").write_text(
        '{"timestamp": 0, "input_length": 5, "output_length": 1, "hash_ids": [0]}\n' * 9
    )
    return folder


def stored(store="store"):
    return sorted(str(path) for path in Path(store).rglob("*"))


def statuses(report):
    return {Path(file.path).name: file.status for file in report.files}


def test_the_corpus(corpus, tmp_path, cli):
    ended = cli("ingest", corpus / "benchmarks", "--store", tmp_path, "--json")
    report = json.loads(ended.out)
    formats = {"vllm": 38, "sglang": 22, "aiperf": 12, "mooncake": 5, "guidellm": 3, "inference_perf": 2}
    assert Counter(run["format"] for run in report["runs"]) == formats | {"azure": 1, "vidur": 1}
    rejected = [Path(file["path"]).name for file in report["files"] if file["status"] == "rejected"]
    assert (ended.code, rejected) == (1, ["lfs_pointer.jsonl"])

    def raising(code):
        return [Path(run["path"]) for run in report["runs"] if code in run["warnings"]]

    assert [path.parent.name for path in raising("summary_mismatch")] == [
        f"public_2025-11_concurrency{n}" for n in (1, 2)
    ]
    assert [path.name for path in raising("client_queueing")] == [
        "stage_6_lifecycle_metrics.json",
        "detailed_errors_goodput.json",
    ]
    for table, key in (("runs", "run_id"), ("requests", "request_id"), ("measurements", "measurement_id")):
        assert read_store(tmp_path, table)[key].is_unique().all()
    assert len(report["files"]) == sum(path.is_file() for path in (corpus / "benchmarks").rglob("*"))


_PRIVATE = re.compile(
    r"^(generated_texts|errors?|message|cause|cause_chain|content|texts?|prompt|output|request_args|traceback|api_key"
    r"|cli_command|urls?|target|host|text_input|\w+_url)$"
)


def planted(value, private=False):
    if isinstance(value, dict):
        return {key: planted(item, private or bool(_PRIVATE.match(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [planted(item, private) for item in value]
    return f"{value} {MARKER}" if private and isinstance(value, str) and value else value


def assert_private(cli, folder, *flags):
    said = [cli("ingest", folder, "--store", "store", "--output", "report.json", *flags)]
    said += [cli("compare", "--store", "store", "--csv", "table.csv", "--output", "compare.json")]
    texts = [text for ended in said for text in (ended.out, ended.err)]
    texts += [Path(name).read_text() for name in ("report.json", "compare.json", "table.csv")]
    texts += [pl.read_parquet(path).write_ndjson() for path in Path("store").rglob("*.parquet")]
    assert not [text[text.find(MARKER) - 80 :][:100] for text in texts if MARKER in text]
    return json.loads(Path("report.json").read_text())


def test_no_private_text_leaves_the_corpus(corpus, folder, cli):
    shutil.copytree(corpus / "benchmarks", folder / "corpus", ignore=shutil.ignore_patterns("mooncake", "trace_csv"))
    for path in (folder / "corpus").rglob("*.json*"):
        try:
            values = [json.loads(path.read_text())]
        except ValueError:
            values = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
        path.chmod(0o644)
        path.write_text("".join(json.dumps(planted(value)) + "\n" for value in values))
    assert len(assert_private(cli, folder)["runs"]) == 79


def test_no_private_text_leaves_sound_or_damaged_files(folder, cli):
    (folder / "b.json").write_text(result(api_key=MARKER, base_url=f"http://{MARKER}", model_id=f"/home/{MARKER}/m"))
    (folder / "cut.json").write_text(result()[:-9])
    (folder / "wrong.json").write_text(result(ttfts=[MARKER, 1]))
    (folder / "run=0.failure.json").write_text(json.dumps({"error": MARKER, "error_type": "E"}))
    (folder / "t.jsonl").write_text(f'{{"timestamp": 0, "input_length": "{MARKER}"}}\n{{"text_input": "{MARKER}\n')
    assert len(assert_private(cli, folder)["runs"]) == 3


def test_a_damaged_file_never_costs_the_others(folder, cli):
    (folder / "cut.json").write_text("\n" + result()[:40])
    (folder / "empty.jsonl").touch()
    (folder / "notes.txt").write_text("hello")
    (folder / "config.json").write_text("{}")
    (folder / "bad.jsonl").write_text((folder / "trace.jsonl").read_text() + "{oops\n")
    ended = cli("ingest", folder, "--store", "store", "--shard-size", "100")
    assert ended.code == 1
    assert all(f"in/{place}: error" in ended.out for place in ("cut.json:2", "empty.jsonl:1", "bad.jsonl:10"))
    assert sorted(read_store("store")["path"]) == ["in/a.json", "in/trace.jsonl"]
    assert read_store("store", "requests").height == 11

    before = stored()
    assert Counter(statuses(ingest_files(folder, "store")).values()) == {"unchanged": 2, "rejected": 3, "skipped": 2}
    assert stored() == before


def test_a_new_name_or_a_newer_parser_reads_again(folder, monkeypatch):
    ingest_files(folder, "store")
    assert set(statuses(ingest_files(folder, "store", run_id="x")).values()) == {"ingested"}
    for module in (audit, existing):
        monkeypatch.setattr(module, "PARSER_VERSION", module.PARSER_VERSION + 1)
    newer = ingest_files(folder / "a.json", "store")
    runs = read_store("store")
    assert runs.height == runs["run_id"].n_unique() == 4
    assert runs.filter(pl.col("name").is_null(), format="vllm")["commit_id"].item() == newer.commit_id

    page = (Path(__file__).parents[2] / "docs/reference/store.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope := {})
    in_duckdb = duckdb.connect().sql(re.search(r"```sql\n(.*?)```", page, re.S)[1]).pl()
    assert scope["runs"].sort("run_id").equals(runs.sort("run_id"))
    assert in_duckdb.sort("run_id").equals(runs.sort("run_id"))


def test_copies_arrays_and_saved_variants(folder):
    (folder / "copy.json").write_text(result())
    (folder / "array.json").write_bytes(b"\xef\xbb\xbf" + f"[\r\n{result()},\r\n{result(duration=4.0)}]".encode())
    report = ingest_files(folder, "store")
    assert statuses(report)["copy.json"] == "unchanged"
    assert [run.duration_s for run in report.runs if "array" in run.path] == [4]
    assert [finding.line for finding in report.findings if "array" in finding.path] == [2, 3]  # a copy, a warning


KILLED = """
import os, sys, inferaudit
from pyarrow import fs
from inferaudit.runtime import storage

left, write = int(sys.argv[1]), storage.write
def dying(chunks):
    yield b"".join(chunks)[:50]
    os.kill(os.getpid(), 9)
def counted(path, chunks):
    global left
    left -= 1
    write(path, dying(chunks) if left < 0 else chunks)
storage.write = counted
inferaudit.ingest_files("in", "store", run_id="new", execution=inferaudit.Execution(workers=1))
"""


@pytest.mark.slow
def test_an_ingest_killed_in_any_write_leaves_the_store_as_it_was(folder):
    ingest_files(folder, "store")
    before = [read_store("store", table) for table in TABLES]
    for writes in range(20):
        if (code := subprocess.run([sys.executable, "-c", KILLED, str(writes)]).returncode) != -9:
            break
        assert all(read_store("store", table).equals(rows) for table, rows in zip(TABLES, before, strict=True))
    assert (code, writes > 3, read_store("store").height) == (0, True, 4)


@pytest.mark.parametrize("remote", [False, True])
def test_two_at_once_both_land(folder, request, monkeypatch, remote):
    store = f"{request.getfixturevalue('s3').url}/store" if remote else "store"
    (folder / "b.json").write_text(result(duration=9.0))
    (folder / "bad.jsonl").write_text((folder / "trace.jsonl").read_text() + "{oops\n")
    read = scan.read_sources  # called once the traces are written

    def interleaved(*arguments):
        subprocess.run(
            [sys.executable, "-m", "inferaudit", "ingest", "in/a.json", "in/b.json", "--store", store], check=True
        )
        return read(*arguments)

    monkeypatch.setattr(scan, "read_sources", interleaved)
    ingest_files(["in/a.json", "in/trace.jsonl", "in/bad.jsonl"], store)
    assert sorted(read_store(store)["path"]) == ["in/a.json", "in/b.json", "in/trace.jsonl"]


def test_ids_and_rows_do_not_depend_on_shard_size(folder, monkeypatch):
    monkeypatch.setattr(digests, "PIECE_BYTES", 100)
    ingest_files(folder, "whole")
    ingest_files(folder, "cut", execution=Execution(shard_size=50))
    for table in TABLES:
        whole, cut = (read_store(store, table).drop("commit_id").sort(pl.all()) for store in ("whole", "cut"))
        assert whole.equals(cut)


LINE = '{"timestamp": 0, "input_length": 1, "hash_ids": [0], "x": %s}\n'


@pytest.mark.parametrize(
    ("name", "content", "flags", "said"),
    [
        ("r.json", result(x=json.loads("[" * 70 + "]" * 70)), (), "--max-nesting"),
        ("r.json", result(x=[[1]]), ("--max-nesting", 2), "--max-nesting"),
        ("r.json", result()[:-1] + ', "x": ' + "[" * 10**6, (), "nesting limit"),
        ("r.json", result(), ("--max-document-bytes", 100), "--max-document-bytes"),
        ("t.jsonl", LINE % ("[" * 70 + "]" * 70), (), "--max-nesting"),
        ("t.jsonl", LINE % ("[" * 70 + "]" * 70) * 99, (), "--max-nesting"),
        ("t.jsonl", LINE % json.dumps("a" * 200), ("--max-line-bytes", 100), "limit of 100 bytes"),
    ],
    ids=range(7),
)
def test_limits_are_refused_by_name(folder, cli, name, content, flags, said):
    (folder / name).write_text(content)
    ended = cli("ingest", folder / name, "--store", "store", *flags)
    assert ended.code == 1 and said in ended.out
    assert read_store("store").is_empty()


def test_brackets_in_text_are_not_nesting(folder):
    (folder / "t.jsonl").write_text(LINE % json.dumps("[" * 200) + LINE % 1)
    assert ingest_files(folder / "t.jsonl", "store").runs[0].requests == 2


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from inferaudit.cli.app import main
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_huge_files_are_refused_under_a_memory_cap(folder):
    for name, start in (("r.json", result()[:-1] + ', "x": "'), ("t.jsonl", LINE % 1 + LINE[:-4])):
        with (folder / name).open("w") as file:
            file.write(start)
            file.truncate(2**30 + 1)
    command = [sys.executable, "-c", CAPPED, "ingest", folder, "--store", "store", "--workers", "2"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.count("over the limit")) == (1, 2), ended.stderr


def test_a_store_in_a_newer_format_is_refused(folder):
    ingest_files(folder, "store")
    (commit,) = Path("store/commits").iterdir()
    pl.read_parquet(commit).with_columns(format_version=2).write_parquet(commit)
    with pytest.raises(InputError, match="newer format"):
        read_store("store")


@pytest.mark.parametrize("flags", [("--format", "nope"), ("--inputs", "nope"), ("--max-turns", 0), ("nope",)])
def test_unusable_requests(folder, cli, flags):
    ended = cli("ingest", folder, "--store", "store", *flags)
    assert (ended.code, ended.err.count("\n"), stored()) == (2, 1, [])
