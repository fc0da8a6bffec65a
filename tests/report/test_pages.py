"""The pages, in a real browser."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest

from inferaudit import draw_report

NAME = "</script><b>$x$"
# By job: text of the demo's report that comes from a user's files.
NAMES = {
    "regime": "openai-community/gpt2",
    "diagnose": "server.log",
    "compare": "max_num_seqs=32",
    "predict": "run=0.json",
    "acceptance": "dumps/quantised.jsonl",
    "trials": "B2 packed quant",
    "bank": "cache/features.f16.npy",
}
JOBS = list(NAMES)
PAGES = [*JOBS, "inspect", "ingest", "trace", "capacity", "gate", "quality"]
README = Path(__file__).parents[2] / "README.md"


def test_the_index_has_the_readmes_questions_each_with_its_page(demo, visit):
    links = visit(demo / "index.html").locator("h2 a").evaluate_all("links => links.map(a => [a.text, a.href])")
    questions = set(re.findall(r"^\| \[([^]]*\?)\]", README.read_text(), re.MULTILINE))
    assert len(questions) > 5 and questions <= dict(links).keys()
    assert {link.rpartition("/")[2] for _, link in links} == {f"{page}.html" for page in PAGES}
    assert all(path.stat().st_size < 2e6 for path in demo.glob("*.html"))


@pytest.mark.parametrize("page", PAGES)
def test_a_page_reads_in_both_themes_and_on_a_phone(demo, visit, page):
    tab = visit(demo / f"{page}.html")
    assert tab.locator("h1").inner_text() in html.unescape(re.sub("</?span.*?>", "", (demo / "index.html").read_text()))
    assert "simulated" in tab.locator(".banner").inner_text()
    assert not re.search(r"STOP_|Verdict: \w+\b|#\d|`", tab.locator("main").inner_text())
    plots = tab.locator("figure svg:visible").all()
    assert bool(plots) or page in ("inspect", "ingest")
    for scheme, is_dark in (("light", False), ("dark", True)):
        tab.emulate_media(color_scheme=scheme)
        assert (brightness(tab.evaluate("getComputedStyle(document.body).backgroundColor")) < 60) == is_dark
        for plot in plots:
            tick = plot.locator(".role-axis-label text").first.evaluate("text => getComputedStyle(text).color")
            assert (brightness(tick) > 200) == is_dark
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    tab.get_by_role("link", name="All questions").click()
    assert tab.url.endswith("index.html")


def test_the_index_shows_a_quality_gate(demo):
    assert "demo/model-int4 is more than 3% worse" in (demo / "index.html").read_text()


@pytest.mark.parametrize("job", JOBS)
def test_names_stay_text(demo, visit, cli, tmp_path, job):
    (saved := tmp_path / "saved.json").write_text((demo / f"{job}.json").read_text().replace(NAMES[job], NAME))
    assert cli("report", saved).code == 0
    tab = visit(tmp_path / "saved.html")
    assert NAME in tab.locator("body").text_content()
    assert tab.locator("b, main script").count() == 0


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
    assert "<figure" in (page := (tmp_path / "r.html").read_text()) and page == draw_report(tmp_path / "r.json")


def test_invalid_data_gets_a_page_without_figures(demo, cli, tmp_path):
    shutil.copytree(demo / "samples/sweep", tmp_path / "sweep")
    min((tmp_path / "sweep/steps").iterdir()).unlink()
    assert cli("regime", "--run-root", tmp_path / "sweep", "--html", tmp_path / "r.html").code == 1
    assert "failed the audit" in (page := (tmp_path / "r.html").read_text()) and "<figure" not in page


def many(report, key, count):
    report[key] = (report[key] * count)[:count]


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_demo_runs_again_but_spares_other_samples(demo, cli, tmp_path):
    (tmp_path / "samples").mkdir()
    assert [cli("demo", "--out", folder).code for folder in (demo, tmp_path)] == [0, 2]


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def test_findings_are_folded_by_code_and_every_code_shows_its_reason(cli, visit, tmp_path):
    (folder := tmp_path / ("a-long-folder-name-" * 10)).mkdir()
    row = '{"pos": %d, "drafts": [1], "targets": [1], "hits": [true]}\n'
    for n in range(9):
        (folder / f"{n}.jsonl").write_text(row % n + "oops\n" * 20)
    (folder / "z.jsonl").write_text(row % -1)
    ended = cli("acceptance", folder, "--html", tmp_path / "r.html")
    assert ended.code == 1 and "[negative_position]" in ended.out
    tab = visit(tmp_path / "r.html")
    tab.set_viewport_size({"width": 390, "height": 800})
    assert "0.jsonl:2: not valid JSON" in tab.locator(".answer").inner_text()
    malformed, negative = tab.locator("details summary").all_inner_texts()
    assert "malformed_line 180 errors" in malformed and "not valid JSON" in malformed
    assert "negative_position 1 error" in negative and "pos is negative" in negative
    assert tab.locator("details li:visible").count() == 0
    tab.locator("summary").last.click()
    assert "z.jsonl:1" in tab.locator("details li:visible").inner_text()
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


def test_acceptance_says_more_or_less_by_how_much_and_where(demo, visit, cli, tmp_path):
    answer = visit(demo / "acceptance.html").locator(".answer").inner_text()
    assert answer.startswith(
        "Accepts less than the baseline: the first draft token is accepted 67.2% of the time, down from 71.3%"
    )
    assert "It accepts less at depths of 16,384 to 65,536 tokens" in answer
    dumps = demo / "samples/dumps"
    ended = cli(
        "acceptance", dumps / "bf16.jsonl", "--baseline", dumps / "quantised.jsonl", "--html", tmp_path / "r.html"
    )
    headline = visit(tmp_path / "r.html").locator("h1").inner_text()
    assert headline.startswith("Accepts more than the baseline") and headline in ended.out
