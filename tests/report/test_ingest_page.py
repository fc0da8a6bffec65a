import inferaudit
from tests.report.browsing import hover, points

LINE = '{"timestamp": 0, "input_length": 5, "output_length": 2, "hash_ids": [1]}\n'


def test_the_answer_names_the_rejected_file_and_line(cli, visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.jsonl").write_text(LINE * 2)
    (tmp_path / "<b>.jsonl").write_text(LINE * 2 + LINE[:30] + "\n" + LINE)
    assert cli("ingest", "good.jsonl", "<b>.jsonl", "--store", "store", "--html", "page.html").code == 1
    page = visit(tmp_path / "page.html")
    assert page.inner_text(".bad h1").startswith("Rejected 1 file, and added 1 run to store")
    assert "<b>.jsonl:3: " in page.inner_text(".answer") and "ingest it again" in page.inner_text(".answer")
    assert "2 requests over" in page.inner_text("main")


def test_the_main_table_has_a_row_for_each_run(tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(LINE * 2)
    table = inferaudit.ingest_files(trace, tmp_path / "store").to_polars()
    assert table.select("path", "trace.request_count").rows() == [(str(trace), 2)]


def test_a_traces_page_plots_its_hit_rate_load_and_lengths(demo, visit):
    tab = visit(demo / "trace.html")
    assert tab.locator("figure").count() == 3 and "Peak load" in tab.locator(".key-figures").inner_text()
    assert "Hit rate, %" in hover(tab, points(tab.locator("figure").first).last)
