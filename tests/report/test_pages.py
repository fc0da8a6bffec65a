"""The pages, in a real browser."""

import json
import shutil

import pytest

from inferaudit import draw_report

JOBS = ("regime", "diagnose", "compare", "acceptance", "trials", "bank")
NAME = "</script><b>$x$"
# By job: text of the demo's report that comes from a user's files.
NAMES = {
    "regime": "mns8_mbbt2048",
    "diagnose": "server.log",
    "compare": "max_num_seqs=32",
    "acceptance": "dumps/quantised.jsonl",
    "trials": "B2 packed quant",
    "bank": "cache/features.f16.npy",
}


@pytest.mark.parametrize("job", JOBS)
def test_the_index_opens_a_page_with_its_answer_and_plots(demo, visit, job):
    tab = visit(demo / "index.html")
    tab.get_by_role("link", name=job).click()
    assert tab.locator("h1").inner_text() in (demo / "index.html").read_text().replace("&lt;", "<")
    assert "simulated" in tab.locator(".banner").inner_text()
    plots = tab.locator("figure svg").all()
    assert plots
    for plot in plots:
        assert plot.bounding_box()["height"] > 100 and plot.locator("path").count() > 10


@pytest.mark.parametrize("job", JOBS)
def test_names_stay_text(demo, visit, cli, tmp_path, job):
    (saved := tmp_path / "saved.json").write_text((demo / f"{job}.json").read_text().replace(NAMES[job], NAME))
    assert cli("report", saved).code == 0
    tab = visit(tmp_path / "saved.html")
    assert NAME in tab.locator("body").inner_text()
    assert tab.locator("b, script").count() == 0
    if job in ("regime", "trials"):
        assert any(NAME in text for text in tab.locator("svg text").all_text_contents())


@pytest.mark.parametrize(
    "command",
    [
        "regime --run-root sweep",
        "diagnose sweep/steps --plan-sweep planned",
        "compare --store store --baseline max_num_seqs=8",
        "acceptance dumps/bf16.jsonl --gate dumps/quantised.jsonl",
        "trials attempts",
        "bank embeddings cache",
    ],
)
def test_the_flag_draws_the_page_of_the_saved_report(demo, cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(demo / "samples")
    assert cli(*command.split(), "--output", tmp_path / "r.json", "--html", tmp_path / "r.html").code in (0, 1)
    assert "<svg" in (page := (tmp_path / "r.html").read_text()) and page == draw_report(tmp_path / "r.json")


def test_invalid_data_gets_a_page_without_figures(demo, cli, tmp_path):
    shutil.copytree(demo / "samples/sweep", tmp_path / "sweep")
    min((tmp_path / "sweep/steps").iterdir()).unlink()
    assert cli("regime", "--run-root", tmp_path / "sweep", "--html", tmp_path / "r.html").code == 1
    assert "failed the audit" in (page := (tmp_path / "r.html").read_text()) and "<svg" not in page


def many(report, key, count):
    report[key] = (report[key] * count)[:count]


def test_pages_stay_small(demo, tmp_path):
    reports = {job: json.loads((demo / f"{job}.json").read_text()) for job in ("diagnose", "compare", "bank")}
    engine = reports["diagnose"]["engines"][0]
    causes = ("mns", "kv", None)
    engine["timeline"] = [
        engine["timeline"][0] | {"time_s": n, "waiting": n % 7, "cause": causes[n % 3]} for n in range(400)
    ]
    many(reports["diagnose"], "engines", 200), many(reports["compare"], "groups", 5000)
    many(reports["bank"], "fill_commands", 10_000), many(reports["bank"], "missing_ranges_length_sorted", 10_000)
    for report in reports.values():
        (path := tmp_path / "r.json").write_text(json.dumps(report))
        assert len(draw_report(path).encode()) < 5e6


@pytest.mark.parametrize("content", ["{}", "[]", "nope", '{"schema": "inferaudit-bank-v1"}'])
def test_what_is_no_report_is_refused(cli, tmp_path, content):
    (path := tmp_path / "r.json").write_text(content)
    ended = cli("report", path)
    assert (ended.code, "r.json:1" in ended.err) == (2, True)


def test_the_demo_runs_again_but_spares_other_samples(demo, cli, tmp_path):
    (tmp_path / "samples").mkdir()
    assert [cli("demo", "--out", folder).code for folder in (demo, tmp_path)] == [0, 2]
