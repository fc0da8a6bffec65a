import pytest

from tests.regime.stock_sweep import CROSSED, Sweep


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "sweep", CROSSED)


@pytest.fixture
def answer(cli, visit, sweep, tmp_path):
    """Returns the page's answer box, and the terminal's lines."""

    def run(*flags):
        ended = cli("regime", "--run-root", sweep.root, "--html", tmp_path / "page.html", *flags)
        return visit(tmp_path / "page.html").locator(".answer"), ended.out.splitlines()

    return run


def test_the_answer_is_sentences_with_flags_to_copy_and_the_slo(answer):
    box, lines = answer("--slo", "ttft=500", "--slo", "tpot=100")
    assert box.locator("h1").inner_text() == lines[0] == "Best config: MNS 32, MBBT 2048, with 10.00 req/s of goodput."
    assert box.locator("pre").all_inner_texts() == [
        "--max-num-seqs 32",
        "--max-num-batched-tokens 2048",
        "--max-num-seqs 32 --max-num-batched-tokens 2048",
    ]
    prose = " ".join(box.locator("p").all_inner_texts())
    assert "your SLO: TTFT at most 500 ms and TPOT at most 100 ms" in prose
    assert "STOP_" not in prose and "--" not in prose


def test_saved_goodput_is_said_to_rest_on_the_clients_slo(answer):
    box, _ = answer()
    assert "whatever SLO the client was given" in box.inner_text()
    assert "--slo ttft=500 --slo tpot=100" in box.locator("pre").all_inner_texts()


def test_a_deleted_step_is_named_before_its_consequences(answer, sweep):
    stream = sweep.stream(8, 2048)
    steps = stream.read_text().splitlines(keepends=True)
    stream.write_text("".join(steps[:3] + steps[4:]))
    box, lines = answer()
    cause, *_, remedy = box.locator("p").all_inner_texts()
    assert cause == lines[1] and cause.startswith(f"{stream}:4: step ")
    assert remedy.startswith("Restore")
    assert "invariants" not in box.inner_text()
