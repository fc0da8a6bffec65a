"""Finished parts, rewritten as Parquet."""

import json
import os
import signal
import sys
import time
from contextlib import suppress

import pyarrow.json
import pyarrow.parquet
import pytest

from inferaudit import recorder
from tests.recorder.rig import Engine, prompts

LOAD = prompts(80, 100)


@pytest.fixture(autouse=True)
def small_parquet_parts(monkeypatch):
    monkeypatch.setenv("INFERAUDIT_STEPS_FORMAT", "parquet")
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", "0")
    monkeypatch.setattr(recorder, "MAX_REWRITE_BYTES", 80_000)
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0.02)
    monkeypatch.setattr(recorder, "SHUTDOWN_SECONDS", 60)


def record(folder):
    engine = Engine(folder).serve(LOAD)
    engine.scheduler.shutdown()
    assert engine.generated == 40 * len(LOAD)
    return parts_in(folder)


def parts_in(folder):
    return sorted(folder.iterdir(), key=lambda part: part.stem)


def rows(part):
    return (pyarrow.parquet.read_table if part.suffix == ".parquet" else pyarrow.json.read_json)(part).to_pylist()


def steps(parts):
    records = ({key: value for key, value in row.items() if value is not None} for part in parts for row in rows(part))
    return [record for record in records if "step_index" in record]


def suffixes(folder):
    return [part.suffix for part in parts_in(folder)]


def figures(report, folder):
    diagnosed = report("diagnose", folder)
    (engine,) = diagnosed["engines"]
    return engine["verdict"], engine["causes"], engine["observations"], diagnosed["findings"]


@pytest.fixture
def jsonl(tmp_path, monkeypatch):
    """The same load as one file of JSONL."""
    with monkeypatch.context() as patch:
        patch.delenv("INFERAUDIT_STEPS_FORMAT")
        (whole,) = record(tmp_path / "jsonl")
    return whole


@pytest.fixture
def in_child(monkeypatch):
    """Runs a line of code in the rewriting process, before its work."""
    start = recorder._Rewriter.__init__

    def run(code):
        def start_with_code(rewriter):
            start(rewriter)
            rewriter.program = f"import os, sys, time\n{code}\n{rewriter.program}"

        monkeypatch.setattr(recorder._Rewriter, "__init__", start_with_code)

    return run


def test_only_the_open_part_is_jsonl_until_shutdown(tmp_path, jsonl, wait_for, warnings):
    engine = Engine(tmp_path / "steps").serve(LOAD)
    wait_for(lambda: suffixes(engine.folder) == [".parquet", ".parquet", ".jsonl"])
    last = parts_in(engine.folder)[-1]
    os.link(last, tmp_path / "last.jsonl")
    engine.scheduler.shutdown()
    assert suffixes(engine.folder) == [".parquet"] * 3 and not warnings
    assert rows(last.with_suffix(".parquet")) == rows(tmp_path / "last.jsonl")
    assert steps(parts_in(engine.folder)) == steps([jsonl])
    assert [rows(part)[-1]["record_type"] for part in parts_in(engine.folder)] == ["footer", "footer", None]


def test_diagnose_gives_the_figures_of_jsonl(tmp_path, jsonl, report):
    record(tmp_path / "steps")
    assert figures(report, tmp_path / "steps") == figures(report, jsonl)


def test_a_name_that_looks_like_a_date_stays_text(tmp_path):
    engine = Engine(tmp_path, adjust=lambda config: setattr(config.model_config, "served_model_name", "2026-01-31"))
    engine.serve(LOAD[:1]).scheduler.shutdown()
    assert (engine.stream.suffix, rows(engine.stream)[0]["served_model_name"]) == (".parquet", "2026-01-31")


def test_the_cap_counts_the_bytes_of_parquet(tmp_path, monkeypatch, wait_for, warnings, report):
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", "0.3")
    engine = Engine(tmp_path)
    while not engine.sent or "part" not in parts_in(tmp_path)[0].stem:
        engine.serve(LOAD[:16])
        wait_for(lambda: set(suffixes(tmp_path)[:-1]) <= {".parquet"})
        with suppress(FileNotFoundError):  # the next rewrite may have begun
            assert sum(part.stat().st_size for part in tmp_path.iterdir()) <= 300_000
    engine.scheduler.shutdown()
    assert len(parts_in(tmp_path)) > recorder.PARTS and not warnings
    assert report("diagnose", tmp_path)["finding_counts"] == {"stream_capped": 1}


def test_the_cap_holds_while_a_rewrite_hangs(tmp_path, monkeypatch, in_child, warnings):
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", "0.1")
    in_child("if '.part' not in sys.argv[1]: open(sys.argv[2], 'w'); time.sleep(600)")
    parts = record(tmp_path)
    header = rows(parts[-1])[0]
    assert [rows(part)[0]["part"] for part in parts] == list(range(header["first_kept_part"], header["part"] + 1))
    assert header["first_kept_part"] > 0 and set(suffixes(tmp_path)) == {".parquet"} and not warnings
    assert sum(part.stat().st_size for part in parts) <= 100_000


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("before", "left"),
    [("fsync", [".tmp", ".jsonl", ".jsonl", ".jsonl"]), ("unlink", [".jsonl", ".parquet", ".jsonl", ".jsonl"])],
)
def test_sigkill_during_a_rewrite_loses_no_step(tmp_path, jsonl, in_child, wait_for, report, before, left):
    folder, paused = tmp_path / "steps", tmp_path / "paused"
    cut = "os.truncate(target, 1000)" if before == "fsync" else "None"
    pause = f"open({str(paused)!r}, 'w').write(str(os.getpid())), time.sleep(600)"
    in_child(f"os.{before} = lambda target: ({cut}, {pause})")
    if (server := os.fork()) == 0:
        try:
            Engine(folder).serve(LOAD)
            time.sleep(600)
        finally:
            os._exit(1)
    last_step = jsonl.read_text().splitlines()[-1]
    try:
        wait_for(lambda: paused.exists() and paused.read_text())
        wait_for(lambda: any(last_step in part.read_text() for part in folder.glob("*.jsonl")))
    finally:
        os.kill(server, signal.SIGKILL)
        os.waitpid(server, 0)
        os.kill(int(paused.read_text()), signal.SIGKILL)
    assert sorted(suffixes(folder)) == sorted(left)
    assert steps(sorted(folder.glob("*.jsonl"))) == steps([jsonl])
    assert figures(report, folder) == figures(report, jsonl)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("os.fsync = lambda _: open('/dev/full', 'wb', 0).write(b'x')", "No space left on device"),
        ("os.kill(os.getpid(), 9)", "exit code -9"),
    ],
)
def test_a_failed_rewrite_leaves_its_part_as_jsonl(tmp_path, jsonl, in_child, warnings, fault, reason):
    in_child(f"if 'part000002' not in sys.argv[1]: {fault}")
    assert steps(record(tmp_path / "steps")) == steps([jsonl])
    assert suffixes(tmp_path / "steps") == [".jsonl", ".jsonl", ".parquet"]
    assert [reason in warning.getMessage() for warning in warnings] == [True]


def test_without_pyarrow(tmp_path, monkeypatch, warnings):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (whole,) = record(tmp_path)
    assert json.loads(whole.read_text().splitlines()[-1])["step_index"] > 400
    assert ["needs pyarrow" in warning.getMessage() for warning in warnings] == [True]


def test_a_wrong_format_is_named(tmp_path, monkeypatch, warnings):
    monkeypatch.setenv("INFERAUDIT_STEPS_FORMAT", "csv")
    assert record(tmp_path) == []
    assert ["INFERAUDIT_STEPS_FORMAT is 'csv'" in warning.getMessage() for warning in warnings] == [True]
