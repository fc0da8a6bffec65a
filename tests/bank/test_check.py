"""`bank --check`: is this still the bank that passed?"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from inferaudit import InputError, check_bank, require_bank, verify_bank
from tests.bank.library_formats import table_of


def vectors(seed, rows=10):
    return np.random.default_rng(seed).normal(size=(rows, 8)).astype("float32")


@pytest.fixture
def bank(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (folder := Path("bank")).mkdir()
    for number in range(3):
        np.save(folder / f"emb_{number}.npy", vectors(number))
    np.save(folder / "ids.npy", np.arange(30))
    assert cli("bank", folder, "--output", "report.json").code == 0
    return folder


def saved():
    return json.loads(Path("report.json").read_text())


def test_the_report_lists_each_file(bank):
    listed = [(file["name"], file["size"], file["rows"]) for file in saved()["file_list"]]
    assert listed == [*((f"emb_{number}.npy", 448, 10) for number in range(3)), ("ids.npy", 368, 30)]
    assert saved()["storage_requests"] == 0


def test_any_spelling_of_the_path_passes(bank, cli, tmp_path, monkeypatch):
    Path("link").symlink_to(bank)
    monkeypatch.chdir(bank)
    for paths in (["."], [f"{tmp_path}/bank/"], ["../link"], ["*.npy"], os.listdir()):
        ended = cli("bank", *paths, "--check", "../report.json")
        assert (ended.code, ended.out[:10]) == (0, "Unchanged:")
    require_bank(".", "../report.json")


def test_it_names_what_changed(bank, cli):
    np.save(bank / "emb_3.npy", vectors(3))
    (bank / "emb_0.npy").unlink()
    np.save(bank / "ids.npy", np.zeros(30, int))
    ended = cli("bank", bank, "--check", "report.json")
    assert ended.code == 1
    rows = [line.split() for line in ended.out.splitlines()]
    assert all(row in rows for row in (["emb_3.npy", "added"], ["emb_0.npy", "removed"], ["ids.npy", "changed"]))
    with pytest.raises(InputError, match="1 file added, 1 file removed, 1 file changed"):
        require_bank(bank, "report.json")


def test_a_copy_a_part_and_a_lost_bank_do_not_pass(bank):
    shutil.copytree(bank, "copy")
    assert len(check_bank("copy", "report.json").check.changed) == 4
    assert len(check_bank(bank / "emb_0.npy", "report.json").check.removed) == 3
    shutil.rmtree(bank)
    assert len(check_bank(bank, "report.json").check.removed) == 4


def test_only_a_scan_that_passed_and_lists_its_files_certifies(bank, cli):
    Path("old.json").write_text(json.dumps({key: value for key, value in saved().items() if key != "file_list"}))
    assert cli("bank", bank, "--expect-rows", 31, "--output", "failed.json").code == 1
    assert cli("bank", bank, "--check", "report.json", "--output", "check.json", "--html", "page.html").code == 0
    for report in ("old.json", "failed.json", "check.json"):
        ended = cli("bank", bank, "--check", report)
        assert (ended.code, ended.out[:14]) == (1, "Not certified:")


@pytest.mark.parametrize(
    "flags", [("--output", "./report.json"), ("--report=report.json",), ("--html", "report.json"), ("--unit-norm",)]
)
def test_a_refused_check_keeps_the_report(bank, cli, flags):
    before = saved()
    assert cli("bank", bank, "--check", "report.json", *flags).code == 2
    assert saved() == before


@pytest.mark.parametrize("content", ["", "[]", '{"schema": "inferaudit-bank-v1"}'])
def test_another_file_is_no_report(bank, content):
    Path("report.json").write_text(content)
    with pytest.raises(InputError, match=r"report\.json"):
        check_bank(bank, "report.json")


def test_outputs_in_the_folder_are_no_part_of_the_bank(bank, cli):
    outputs = "--output", "bank/report.json", "--html", "bank/page.html", "--work-dir", "bank/work"
    for _ in range(2):
        assert cli("bank", bank, *outputs).code == 0
        assert cli("bank", bank, "--check", "bank/report.json").code == 0


def test_a_check_never_touches_the_manifest(tmp_path):
    np.save(tmp_path / "features.f16.npy", vectors(0).astype("float16"))
    (manifest := tmp_path / "manifest.json").write_text("{}")
    report, certified = verify_bank(cache_dir=tmp_path), manifest.read_text()
    assert check_bank(report=report, cache_dir=tmp_path).complete
    assert check_bank(tmp_path / "features.f16.npy", report).complete
    np.ones(10, "<i4").tofile(tmp_path / "lengths.i32")
    assert check_bank(report=report, cache_dir=tmp_path).check.added == ["lengths.i32"]
    with pytest.raises(InputError):
        check_bank(report=tmp_path / "none.json", cache_dir=tmp_path)
    assert manifest.read_text() == certified


def test_the_sidecar_of_a_named_dump_counts(tmp_path):
    vectors(0).tofile(dump := tmp_path / "a.hiddens")
    (sidecar := tmp_path / "a.hiddens.meta.json").write_text('{"n_tokens": 10, "n_embd": 8, "dtype": "f32"}')
    assert check_bank(dump, report := verify_bank(dump)).complete
    sidecar.write_text("{}")
    assert check_bank(dump, report).check.changed == [sidecar.name]


@pytest.mark.parametrize(("store", "part"), [("a.zarr", "c/1/0"), ("a.lance", "data/*.lance")])
def test_the_parts_of_a_store_count(tmp_path, store, part):
    path = tmp_path / store
    if store == "a.zarr":
        pytest.importorskip("zarr").create_array(str(path), data=vectors(0), chunks=(5, 8))
    else:
        pytest.importorskip("lance").write_dataset(table_of(vectors(0)), str(path))
    assert check_bank(path, report := verify_bank(path)).complete
    (lost := next(path.glob(part))).unlink()
    assert check_bank(path, report).check.removed == [str(lost.relative_to(path))]


def test_on_s3_a_check_only_lists_and_sees_a_rewrite(bank, s3):
    report = verify_bank(url := s3.upload(bank, "bank"))
    result = check_bank(f"{url}/", report)
    assert result.complete and result.check.exact
    assert 0 < result.storage_requests <= 4 < report.storage_requests
    s3.put("bank/emb_1.npy", (bank / "emb_2.npy").read_bytes())
    assert check_bank(url, report).check.changed == ["emb_1.npy"]


@pytest.mark.slow
def test_the_requests_of_ray_workers_count(bank, s3):
    url = s3.upload(bank, "bank")
    printed = subprocess.check_output([sys.executable, "-m", "inferaudit", "bank", url, "--ray", "local", "--json"])
    assert json.loads(printed)["storage_requests"] == verify_bank(url).storage_requests
