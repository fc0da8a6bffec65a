"""The recorder replaces and deletes parts while `diagnose` lists and reads them."""

import json
from itertools import count

import pyarrow.json
import pyarrow.parquet
import pytest

from inferaudit.diagnose import audit, live_folder
from inferaudit.diagnose.audit import diagnose_queues
from inferaudit.errors import RunFailed
from tests.diagnose.inputs import header, steps

STAGES = ("kinds_of", "without_copies", "read_streams")


def write_part(folder, number, first_kept=0, is_last=False):
    footer = [] if is_last else [json.dumps({"record_type": "footer", "steps": 40, "dropped_records": 0})]
    head = header(stream_id="s-dp0", part=number, first_kept_part=first_kept)
    (folder / f"steps-{number}.jsonl").write_text("\n".join([head, *steps(start=40 * number), *footer]) + "\n")


def rewrite(part):
    pyarrow.parquet.write_table(pyarrow.json.read_json(part), part.with_suffix(".parquet"))
    part.unlink()


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        write_part(tmp_path, number, is_last=number == 2)
    return tmp_path


def before(monkeypatch, stage, change, times=1):
    run, calls = getattr(audit, stage), count()

    def changed_first(*arguments):
        if next(calls) < times:
            change()
        return run(*arguments)

    monkeypatch.setattr(audit, stage, changed_first)


@pytest.mark.parametrize("stage", STAGES)
def test_a_part_becomes_parquet(folder, monkeypatch, stage):
    before(monkeypatch, stage, lambda: rewrite(folder / "steps-1.jsonl"))
    report = diagnose_queues(folder)
    assert (report.finding_counts, [(e.verdict, e.observations) for e in report.engines]) == ({}, [("mns", 120)])


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_the_size_cap_deletes_a_part(folder, monkeypatch, stage, form):
    def rotate():
        write_part(folder, 2)
        write_part(folder, 3, first_kept=1, is_last=True)
        (folder / f"steps-0.{form}").unlink()

    if form == "parquet":
        rewrite(folder / "steps-0.jsonl")
    before(monkeypatch, stage, rotate)
    report = diagnose_queues(folder)
    assert (report.finding_counts, report.engines[0].observations) == ({"stream_capped": 1}, 120)


def test_a_part_that_the_listing_misses_in_both_forms(folder, monkeypatch):
    listed = live_folder.expand([str(folder)])
    listings = iter([[listed[0], listed[2]], listed])
    monkeypatch.setattr(live_folder, "expand", lambda names: next(listings))
    assert diagnose_queues(folder).finding_counts == {}


def test_a_part_that_is_really_lost_is_still_an_error(folder):
    (folder / "steps-1.jsonl").unlink()
    assert "missing_part" in diagnose_queues(folder).finding_counts


def test_a_named_part_that_goes(folder, monkeypatch):
    before(monkeypatch, "read_streams", lambda: rewrite(folder / "steps-1.jsonl"))
    with pytest.raises(RunFailed, match=r"steps-1\.jsonl was deleted while it was being read\. Run again"):
        diagnose_queues(sorted(folder.iterdir()))


def test_a_folder_that_never_settles(folder, monkeypatch):
    before(monkeypatch, "read_streams", lambda: rewrite(min(folder.glob("*.jsonl"))), times=3)
    with pytest.raises(RunFailed, match="came and went while they were being read"):
        diagnose_queues(folder)
