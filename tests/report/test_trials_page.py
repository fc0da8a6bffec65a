import json

import pytest

from inferaudit import rank_trials
from tests.report.browsing import column, hover, points, wait_for_charts
from tests.trials.test_gate import GATE, answers, both, scores
from tests.trials.test_trust import attempts


def method(name, wrong_every, build, query, questions=200):
    spans = {"encode_ms": build, "decode_ms": query}
    return attempts(name, range(questions), lambda n: float(n % wrong_every > 0), timing_spans=spans)


@pytest.fixture
def opened(cli, visit, tmp_path):
    def run(records, *flags, tail=""):
        (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records) + tail)
        out = cli("trials", tmp_path / "a.jsonl", "--html", tmp_path / "a.html", *flags).out
        tab = visit(tmp_path / "a.html")
        assert out.startswith(tab.inner_text("h1"))
        assert len(out.splitlines()) <= 40
        return tab

    return run


@pytest.fixture
def page(opened):
    def run(*arguments, **options):
        tab = opened(*arguments, **options)
        return tab.inner_text("h1"), tab.inner_text(".answer")

    return run


def test_a_clear_winner_is_named_with_its_quality_and_cost(page):
    headline, answer = page(method("X", 10, 1000, 50) + method("Y", 2, 0, 200))
    assert headline.startswith("For the best quality, use X at any reuse count: quality 0.900 (0.8")
    assert headline.endswith("1,000 ms to build and 50 ms a query.")
    assert "Worse, but cheaper up to 6 uses: Y, quality 0.500" in answer


def test_methods_that_the_intervals_do_not_separate_are_chosen_by_cost(page):
    headline, answer = page(method("X", 10, 1000, 50) + method("Y", 8, 0, 200) + method("Z", 2, 0, 1))
    assert headline.startswith("No method is clearly best") and headline.endswith("Y up to 6 uses and X from 7 uses.")
    assert "do not separate it from Y." in answer


@pytest.mark.parametrize("baseline", ["X", "Y"])
def test_a_paired_interval_can_separate_what_overlapping_ones_cannot(page, baseline):
    records = method("X", 20, 1000, 50) + method("Y", 10, 0, 200)
    assert page(records)[0].startswith("For the best quality, use X")
    assert page(records, "--baseline", baseline)[0].startswith("For the best quality, use X")


def test_an_untimed_winner_is_not_passed_over(page):
    headline, _ = page(attempts("X", range(200), lambda n: 1, timing_spans={}) + method("Y", 2, 0, 200))
    assert headline.startswith("X scores highest, but it was not timed")


def test_damage_comes_before_the_advice(page):
    headline, answer = page(method("X", 10, 1000, 50), tail="{oops}\n")
    assert headline.startswith("Partial data") and answer.index("a.jsonl:201") < answer.index("Only X")


def test_the_main_table_has_a_row_for_each_method(page, tmp_path):
    page(method("X", 10, 1000, 50) + method("Y", 2, 0, 200))
    table = rank_trials(tmp_path / "a.jsonl").report.to_polars()
    assert table.select("task_family", "method_id", "cost_build_ms").rows() == [("f", "X", 1000), ("f", "Y", 0)]


def test_a_failed_gate_shows_before_and_after_with_the_failing_task_first(opened):
    tab = opened(both(1000, task="code") + both(1000, 100, task="math"), *GATE)
    assert tab.inner_text("h1").startswith("Gate failed")
    table = tab.locator(".answer table")
    assert table.locator("th").all_inner_texts()[:5] == ["Task", "Before", "After", "Change", "Verdict"]
    rows = list(zip(*(column(table, index) for index in range(5)), strict=True))
    assert rows == [
        ("all tasks", "0.750", "0.700", "-6.7%", "regressed"),
        ("math", "0.750", "0.650", "-13.3%", "regressed"),
        ("code", "0.750", "0.750", "+0.0%", "passed"),
    ]
    tip = hover(tab, points(tab.locator("figure").first).nth(1))
    assert "math" in tip and "0.65" in tip and "100 lost" in tip
    assert "best" not in tab.locator("main").text_content().lower()


def test_a_task_is_chosen_and_nothing_empty_or_unnamed_is_shown(opened):
    records = both(200, 40) + answers("base", scores(200), "code", receiver_model_revision="large")
    tab = opened(records + answers("new", scores(200, 8), "code", receiver_model_revision="large"))
    text = tab.locator("main").text_content()
    assert "unnamed" not in text and "Amortised" not in text and "kB" not in text
    tab.locator("select").select_option(label="math")
    wait_for_charts(tab)
    assert column(tab.locator(".option:visible table"), 0) == ["base", "new"]
    assert "0.55" in hover(tab, points(tab.locator(".option:visible")).last)
