import pytest

from tests.diagnose.inputs import diagnose, header, samples, started, steps, vllm
from tests.report.browsing import hover, points, wait_for_charts


@pytest.fixture
def page(cli, visit, tmp_path):
    def run(lines, *flags):
        (tmp_path / "input").write_text("\n".join(lines) + "\n")
        out = cli("diagnose", tmp_path / "input", "--html", tmp_path / "a.html", *flags).out
        tab = visit(tmp_path / "a.html")
        assert out.startswith(tab.inner_text("h1"))
        return tab

    return run


@pytest.mark.parametrize(
    ("mbbt", "flags"), [(2048, "--max-num-seqs 64"), (48, "--max-num-seqs 64 --max-num-batched-tokens 64")]
)
def test_the_flags_to_try_can_be_copied(page, mbbt, flags):
    assert page([started(mbbt=mbbt), *samples()]).locator(".answer pre").first.inner_text() == flags


def test_a_deleted_step_is_located_in_the_answer(page):
    answer = page([header(), *steps(10), *steps(30, start=11)]).inner_text(".answer")
    assert "input:12: " in answer and "intact copy" in answer and "Try" not in answer


@pytest.mark.parametrize("flags", [(), ("--bench-cmd", "vllm bench serve --model m")])
def test_only_an_example_load_is_called_one(page, tmp_path, flags):
    text = page([started(), *samples()], "--plan-sweep", tmp_path / "plan", *flags).inner_text("main")
    assert ("The load in it is an example" in text) == (not flags)


def test_the_timeline_has_the_logs_clock_and_marks_the_crash(page):
    died = vllm(100, "torch.OutOfMemoryError: CUDA out of memory.").replace("INFO", "ERROR")
    tab = page([started(), *samples(), died])
    figure = tab.locator("figure")
    assert "12-25 (no year logged)" in tab.inner_text("header") and "UTC" not in tab.inner_text("body")
    assert "Time, as the log wrote it" in figure.inner_text() and "crash" in figure.locator(".legend").inner_text()
    tip = hover(tab, points(figure).nth(3))
    assert "25 Dec 17:00:30" in tip and "limit on running requests" in tip
    assert "25 Dec 17:01:40" in hover(tab, figure.locator(".mark-rule.role-mark line").first)


def test_another_engine_can_be_chosen(page):
    tab = page([started(), *samples(), *samples(rank=1, waiting=0)])
    assert "queued: limit on running requests" in tab.inner_text(".option:visible")
    tab.select_option(".choice select", index=1)
    wait_for_charts(tab)
    assert "Requests rarely queued." in tab.inner_text(".option:visible")
    assert points(tab.locator(".option:visible")).count()


def test_the_main_table_has_a_row_for_each_engine(tmp_path):
    table = diagnose(tmp_path, [started(), *samples(), *samples(rank=1, waiting=0)]).to_polars()
    assert table.select("verdict", "causes.mns").rows() == [("mns", 1), ("none", 0)] and "timeline" not in table
