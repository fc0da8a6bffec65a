"""The size cap, and what the commands make of the parts that it leaves."""

import json

import pytest

from inferaudit import recorder
from tests.recorder.rig import Engine, prompts


def record(folder, monkeypatch, megabytes, requests=80):
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", megabytes)
    engine = Engine(folder).serve(prompts(requests, 100))
    engine.scheduler.shutdown()
    assert engine.generated == 40 * requests
    return sorted(folder.iterdir())


def test_parts_hold_the_steps_of_one_file(tmp_path, monkeypatch, report):
    (whole,), parts = record(tmp_path / "whole", monkeypatch, "0"), record(tmp_path / "parts", monkeypatch, "0.3")
    assert 2 < len(parts) <= recorder.PARTS
    steps = [line for part in parts for line in part.read_text().splitlines() if "step_index" in line]
    assert steps == whole.read_text().splitlines()[1:]
    diagnosed = report("diagnose", tmp_path)
    first, second = ((one["verdict"], one["causes"], one["observations"]) for one in diagnosed["engines"])
    assert (first, diagnosed["findings"]) == (second, [])


def test_the_cap_deletes_the_oldest_steps(tmp_path, monkeypatch, warnings, report):
    parts = record(tmp_path, monkeypatch, "0.1", requests=160)
    assert len(parts) == recorder.PARTS and not warnings
    assert 70_000 < sum(part.stat().st_size for part in parts) <= 100_000
    assert not json.loads(parts[-1].read_text().splitlines()[-1])["model_executed"]
    diagnosed = report("diagnose", tmp_path)
    assert [engine["verdict"] for engine in diagnosed["engines"]] == ["mns"]
    assert diagnosed["finding_counts"] == {"stream_capped": 1}

    for part in (parts[0], parts[3], parts[-1]):
        part.unlink()
    assert report("diagnose", tmp_path, exit_code=1)["finding_counts"]["missing_part"] == 3


@pytest.mark.parametrize("megabytes", ["1GB", "-1", "0.001", "nan"])
def test_a_wrong_cap_is_named(tmp_path, monkeypatch, warnings, megabytes):
    assert record(tmp_path, monkeypatch, megabytes, requests=2) == []
    assert [f"INFERAUDIT_STEPS_MAX_MB is {megabytes!r}" in warning.getMessage() for warning in warnings] == [True]


def test_a_folder_that_is_gone_at_the_next_part(tmp_path, monkeypatch, warnings):
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", "0.1")
    engine = Engine(tmp_path / "steps")
    engine.folder.rename(tmp_path / "moved")
    engine.serve(prompts(20, 100)).scheduler.shutdown()
    assert engine.generated == 40 * 20
    assert ["No such file" in warning.getMessage() for warning in warnings] == [True]
