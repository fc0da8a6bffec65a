"""Hovering, zooming, sorting and copying, on a page that has one of everything."""

import pytest

from inferaudit.charts import Axis, Chart, Marker, Panel, Point, Series
from inferaudit.report.page import html_of
from inferaudit.view import Choice, Command, Section, Table, View
from tests.report.browsing import column, hover, points, wait_for_charts

MARKUP = "</script><img src=x>'\"{{ 1 }}"
NOON = 1_767_268_800  # 2026-01-01 12:00 UTC
TIMES = ["6.0 s", "182 ms", None, "1,200 ms", *(f"{n} ms" for n in range(1, 9))]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    series = [
        Series(name, [Point(1, y, {"image": MARKUP, "Load": "8 req/s"})]) for name, y in ((MARKUP, 3151), ("b", 99))
    ]
    curves = Chart("Curves.", [Panel(Axis("req/s"), Axis("TTFT, ms"), series)])
    queue = [Series("queue", [Point(NOON + 60 * n, n % 5) for n in range(60)], "steps")]
    timeline = Chart("Time.", [Panel(Axis("Time", "time"), Axis(y), queue, [Marker("crash", x=NOON)]) for y in "ab"])
    rows = [[f"/runs/a/{n}.json", time, *["3,151"] * 9] for n, time in enumerate(TIMES)]
    table = Table(["File", "TTFT", *"abcdefghi"], rows, paths=0)
    choice = Choice("Workload", [Section("first", ["One."]), Section("second", [curves])])
    sections = [Section("Curves", [curves]), Section("Time", [timeline]), Section("Workloads", [choice])]
    view = View("runs", "The answer.", sections=sections, next_step=[Command(f"--name {MARKUP}")], table=table)
    (path := tmp_path_factory.mktemp("page") / "page.html").write_text(html_of("test", view))
    return path


def test_hovering_shows_a_points_details_as_text(page, visit):
    tab = visit(page)
    lines = hover(tab, points(tab.locator("#section-1")).first).splitlines()
    assert lines == [MARKUP, f"image: {MARKUP}", "Load: 8 req/s", "req/s: 1", "TTFT, ms: 3,151"]
    assert tab.locator("img").count() == 0
    tab.locator("h1").hover()
    assert not tab.locator("#tooltip").is_visible()


def test_the_legend_hides_and_shows_a_series(page, visit):
    section = visit(page).locator("#section-1")
    for shown in (1, 2):
        section.locator(".legend button").first.click()
        assert points(section).count() == shown


def test_time_axes_are_clocks_that_zoom_together(page, visit):
    tab = visit(page)
    axes = tab.locator("#section-2 [aria-label^='X-axis']")
    before = axes.all_text_contents()
    assert all("12:30" in labels and "12:55" in labels for labels in before)
    tab.locator("#section-2 svg").hover(position={"x": 300, "y": 40})
    tab.mouse.wheel(0, -900)
    tab.wait_for_timeout(300)
    assert not any("12:55" in labels for labels in axes.all_text_contents())
    tab.mouse.dblclick(*(tab.locator("#section-2 svg").bounding_box()[side] + 100 for side in "xy"))
    assert all("12:55" in labels for labels in axes.all_text_contents())


def test_tables_sort_by_value_and_filter(page, visit):
    table = visit(page).locator(".table")
    table.get_by_role("button", name="TTFT").click()
    assert column(table, 1)[-4:] == ["182 ms", "1,200 ms", "6.0 s", "-"]
    table.get_by_role("button", name="TTFT").click()
    assert column(table, 1)[:2] == ["6.0 s", "1,200 ms"]
    table.locator("input").fill("182")
    assert column(table, 0) == ["1.json"] and "Paths are under /runs/a" in table.inner_text()


def test_a_phone_shows_that_a_table_scrolls_and_cuts_no_number(page, visit):
    tab = visit(page)
    assert not tab.locator(".scroll-hint").is_visible()
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.locator(".scroll-hint").wait_for()
    edge = tab.locator(".scroll").evaluate("box => box.getBoundingClientRect().right")
    describe = "cells => cells.map(cell => [cell.getBoundingClientRect().right, getComputedStyle(cell).color])"
    cells = tab.locator("tbody tr").first.locator("td.number").evaluate_all(describe)
    assert {(right > edge, colour == "rgba(0, 0, 0, 0)") for right, colour in cells} == {(True, True), (False, False)}


def test_a_button_copies_a_command(page, visit):
    tab = visit(page)
    tab.get_by_role("button", name="Copy").click()
    tab.get_by_role("button", name="Copied").wait_for()
    assert tab.evaluate("navigator.clipboard.readText()") == f"--name {MARKUP}"


def test_a_choice_shows_one_option_and_draws_its_chart(page, visit):
    section = (tab := visit(page)).locator("#section-3")
    assert "One." in section.inner_text() and points(section).count() == 0
    section.locator("select").select_option("second")
    wait_for_charts(tab)
    assert "One." not in section.inner_text() and points(section).count() == 2


def test_without_scripts_the_answer_and_tables_read(page, browser):
    tab = browser.new_page(java_script_enabled=False)
    tab.goto(page.as_uri())
    assert tab.locator("h1").inner_text() == "The answer." and column(tab.locator("table"), 1)[0] == "6.0 s"
    assert tab.locator(".option:visible").count() == 2 and tab.locator("input:visible, select:visible").count() == 0
    tab.close()
