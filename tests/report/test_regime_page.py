import re

import pytest

from tests.regime.stock_sweep import CROSSED, Sweep
from tests.regime.test_answer import rate_sweep
from tests.regime.test_results_alone import summary
from tests.report.browsing import column, hover, points, wait_for_charts


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "sweep", CROSSED)


@pytest.fixture
def page(cli, visit, tmp_path):
    """Returns the page, and the terminal's lines."""

    def run(root, *flags):
        ended = cli("regime", root, "--html", tmp_path / "page.html", *flags)
        return visit(tmp_path / "page.html"), ended.out.splitlines()

    return run


def test_the_answer_has_one_command_and_the_plots_have_the_slo(page, sweep):
    tab, lines = page(sweep.root, "--slo", "ttft=500", "--slo", "tpot=100")
    box = tab.locator(".answer")
    assert box.locator("h1").inner_text() == lines[0] == "Best config: MNS 32, MBBT 2048, with 10.00 req/s of goodput."
    assert box.locator("pre").all_inner_texts() == ["--max-num-seqs 32 --max-num-batched-tokens 2048"]
    assert "your SLO: TTFT at most 500 ms and TPOT at most 100 ms" in box.inner_text()
    assert column(box.locator("table"), 0)[0] == "MNS 32, MBBT 2048"
    assert not re.search("STOP_|`", tab.inner_text("main"))
    slo_lines = tab.locator("figure").nth(1).locator(".mark-rule line[stroke-dasharray]").all()
    assert [line.get_attribute("aria-label") for line in slo_lines] == ["y: 500; series: SLO", "y: 100; series: SLO"]


def test_the_best_cell_stands_out_and_one_that_misses_the_slo_does_not(page, tmp_path):
    results = {(8, 512): (50, 100.0), (8, 2048): (80, 100.0), (32, 512): (150, 300.0), (32, 2048): (200, 900.0)}
    for (mns, mbbt), (throughput, ttft) in results.items():
        summary(tmp_path / f"runs/mns{mns}_mbbt{mbbt}.json", throughput, p99_ttft_ms=ttft)
    tab, _ = page(tmp_path / "runs", "--slo", "ttft_p99=500")
    tab.emulate_media(color_scheme="dark")
    heat_map = tab.locator("figure").first
    cells = heat_map.locator(".mark-rect path[opacity]").all()
    strongest = max(cells, key=lambda cell: float(cell.get_attribute("opacity")))
    assert all(words in hover(tab, strongest) for words in ("MNS 32, MBBT 512", "150 tok/s", "mns32_mbbt512.json"))
    assert heat_map.locator(".legend button").all_inner_texts() == ["measured", "misses SLO", "highest"]


def test_the_ring_is_at_the_rate_that_the_text_gives_and_each_load_can_be_chosen(page, tmp_path):
    tab, lines = page(rate_sweep(tmp_path / "runs", {32: 7.3}), "--slo", "ttft_p99=500")
    assert "holds 7.3 req/s (offered 8)" in lines[0]
    ring = hover(tab, points(tab.locator("figure").first).last)
    assert all(words in ring for words in ("highest load held", "7.3", "8 req/s", "mns32/8.json"))
    tab.locator("select").select_option("request_rate 16")
    wait_for_charts(tab)
    assert "misses SLO" in tab.locator(".option:visible table").inner_text()


def test_a_deleted_step_is_named_before_its_consequences(page, sweep):
    stream = sweep.stream(8, 2048)
    steps = stream.read_text().splitlines(keepends=True)
    stream.write_text("".join(steps[:3] + steps[4:]))
    tab, lines = page(sweep.root)
    assert tab.locator(".damage li").first.inner_text().startswith(f"Error: {stream}:4: step ")
    assert lines[1].startswith(f"  {stream}:4: error: step ")
    assert tab.locator(".answer > p").first.inner_text().startswith("Restore")
