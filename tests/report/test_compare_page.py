import json

import pytest

from tests.report.browsing import column, hover, points, wait_for_charts


def result(**changes):
    run = {
        "date": "20260101-120000",
        "model_id": "m",
        "tokenizer_id": "m",
        "backend": "openai",
        "num_prompts": 100,
        "completed": 100,
        "failed": 0,
        "duration": 10.0,
    }
    run |= {"total_input_tokens": 5000, "total_output_tokens": 1000, "request_throughput": 10.0}
    run |= {"output_throughput": 100.0, "mean_ttft_ms": 90.0, "median_ttft_ms": 80.0, "p99_ttft_ms": 200.0}
    return json.dumps(run | changes)


@pytest.fixture
def ingest(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def add(file, text, *flags):
        (tmp_path / file).write_text(text)
        return cli("ingest", file, "--store", "store", *flags)

    return add


def test_the_best_group_is_named_by_its_settings_and_broken_runs_get_their_reasons(ingest, cli, visit, tmp_path):
    def settings(n):
        return dict.fromkeys(("max_num_seqs", "max_num_batched_tokens", "max_concurrency", "request_rate"), n)

    ingest("quick.json", result(**settings(8)))
    ingest("slow.json", result(**settings(16), mean_ttft_ms=700.0, median_ttft_ms=600.0, p99_ttft_ms=900.0))
    ingest(
        "flaky.json",
        result(
            **settings(32),
            completed=50,
            failed=50,
            request_throughput=5.0,
            total_input_tokens=2500,
            total_output_tokens=500,
            output_throughput=50.0,
        ),
    )
    ingest("cut.json", result()[:-30])
    cli("compare", "--store", "store", "--slo", "ttft=500", "--html", "page.html")
    page = visit(tmp_path / "page.html")
    assert "of requests: max_num_batched_tokens=8, max_num_seqs=8, max_concurrency=8," in page.inner_text("h1")
    results = column(page.locator(".answer table"), page.locator(".answer th").count() - 1)
    assert results == ["best", "missed the SLO: ttft p50 600 ms", "50% of requests failed"]
    damage = page.inner_text(".damage")
    assert "50 of 100 requests failed" in damage and "flaky.json" in damage and "cut.json" in damage


def test_a_failed_gate_shows_before_and_after_and_no_praise(ingest, cli, visit, tmp_path):
    ingest("old.json", result(), "--run-id", "old")
    faster = {"duration": 5.0, "request_throughput": 20.0, "output_throughput": 200.0}
    ingest("new.json", result(p99_ttft_ms=300.0, **faster), "--run-id", "new")
    cli("compare", "--store", "store", "--baseline", "name=old", "--max-regression", "5%", "--html", "page.html")
    page = visit(tmp_path / "page.html")
    assert page.inner_text(".bad h1") == "Gate failed: name=new regressed by over 5%, with ttft p99 50.0% worse."
    first_row = page.locator(".answer tbody tr").first.locator("td").all_inner_texts()
    assert first_row == ["ttft p99 (ms)", "200", "300", "50.0% worse", "5%", "regressed"]
    assert not {"best", "best:", "leads"}.intersection(page.inner_text("main").lower().split())


def test_text_table_and_chart_have_the_rate_that_was_sustained(cli, visit, tmp_path):
    for rate, served, ttft in ((2, 2.0, 200.0), (10, 8.3, 400.0), (20, 9.0, 5000.0)):
        figures = {"duration": 100 / served, "request_throughput": served, "output_throughput": 10 * served}
        (tmp_path / f"r{rate}.json").write_text(
            result(request_rate=rate, p99_ttft_ms=ttft, median_tpot_ms=220.0, **figures)
        )
    cli("compare", tmp_path, "--slo", "ttft_p99=1000", "--target-rate", "50", "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert "holds 8.3 req/s" in page.inner_text("h1") and "needs 7 replicas" in page.inner_text("h1")
    assert column(page.locator(".answer table"), 1) == ["9", "8.3", "2"]
    chart = page.locator("figure").first
    ring = hover(page, points(chart).first)
    assert "Sustained req/s: 8.3" in ring and "Load: 10 req/s" in ring and "r10.json" in ring
    assert sorted(chart.locator(".mark-text.role-mark text").all_text_contents()) == ["10", "2", "20"]


def test_a_chosen_workload_shows_its_best_its_files_and_why_others_missed(cli, visit, tmp_path):
    for model in ("heron", "stoat"):
        for seqs, ttft in ((8, 60.0), (64, 180.0)):
            run = result(model_id=model, max_num_seqs=seqs, median_ttft_ms=ttft)
            (tmp_path / f"{model}{seqs}.json").write_text(run)
    cli("compare", tmp_path, "--slo", "ttft_p50=100", "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    page.select_option(".choice select", label="stoat, 50 in 10 out")
    wait_for_charts(page)
    shown = page.locator(".option:visible").inner_text()
    assert "Best within ttft p50 <= 100 ms: max_num_seqs=8" in shown
    assert "missed the SLO: ttft p50 180 ms" in shown
    assert "stoat64.json" in shown and "heron" not in shown
