from pathlib import Path

import pytest

from tests.acceptance.test_benchmarked import SURVIVAL, bench
from tests.acceptance.test_evidence import dump
from tests.acceptance.test_served import GOOD, POOR, vllm, write
from tests.report.browsing import column, hover, points


@pytest.fixture
def opened(cli, visit, tmp_path, monkeypatch):
    def run(*arguments):
        out = cli("acceptance", *arguments, "--html", "page.html").out
        tab = visit(Path("page.html").resolve())
        assert tab.inner_text("h1") in out and len(out.splitlines()) <= 40 and "`" not in out
        return tab

    monkeypatch.chdir(tmp_path)
    return run


def test_the_first_chart_shows_the_loss_that_the_headline_names(opened):
    tab = opened(dump("new.jsonl", [2] * 1023 + [0] * 200), "--baseline", dump("old.jsonl", [1] * 1223))
    assert "accepts less at depths of 16,384 to 32,768 tokens" in tab.inner_text("h1")
    tip = hover(tab, points(tab.locator("figure").first).nth(-2))
    assert "16K" in tip and "accepts less" in tip and "-1" in tip


def test_a_collapse_is_marked_at_its_clock_time(opened):
    tab = opened(write("a.log", (vllm(n, POOR if n >= 12 else GOOD) for n in range(30))))
    assert tab.inner_text("h1") == "The drafter of engine 0 collapsed, and did not recover."
    figure = tab.locator("figure").first
    assert figure.locator(".legend button").all_inner_texts() == ["engine 0", "collapse"]
    assert "14 Mar 09:02:00" in hover(tab, figure.locator(".mark-rule.role-mark line"))
    tip = hover(tab, points(figure).nth(20))
    assert "a.log" in tip and "14 Mar 09:03:20" in tip and "1.1" in tip


def test_benchmarks_give_one_config_and_each_points_load_and_file(opened):
    for concurrency, plain, drafted in (1, 100, 160), (32, 1500, 1200):
        bench(f"plain_c{concurrency}.log", plain, (), concurrency)
        bench(f"eagle_c{concurrency}.log", drafted, SURVIVAL, concurrency)
    tab = opened(".")
    assert "It stops paying at concurrency 32." in tab.inner_text(".answer")
    assert column(tab.locator(".answer table"), 1) == ["1.60x", "-"]
    tip = hover(tab, points(tab.locator("figure")).nth(1))
    assert "eagle_c32.log" in tip and "concurrency 32" in tip and "0.80x, slower" in tip
