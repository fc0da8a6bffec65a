"""No verdict rests on failed answers, repeated text, another corpus or a collapsed baseline."""

import gzip
import json
from pathlib import Path

import pytest
from pytest import approx

from inferaudit import measure_acceptance
from inferaudit.acceptance.views.names import differing_parts
from tests.acceptance.test_served import GOOD, POOR, answers, vllm, write
from tests.acceptance.test_verified import row


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def choices(name, rows):
    return write(name, (json.dumps({"question_id": n, "choices": [own]}) for n, own in enumerate(rows)))


def dump(name, accepted, shift=0):
    rows = (
        row(16 * n + shift, [own > 0, own > 1], accepted=own) | {"pos": 16 * n} for n, own in enumerate(accepted, 1)
    )
    return write(name, map(json.dumps, rows))


def said(cli, *arguments):
    return " ".join(cli("acceptance", *arguments).out.split())


def test_eagles_answers_count_rounds_from_zero():
    eagle = choices("ea.jsonl", [{"idxs": [99, 139], "new_tokens": [350, 490], "wall_time": [2, 3]}] * 8)
    plain = choices("base.jsonl", [{"idxs": [349, 489], "new_tokens": [0, 0], "wall_time": [6, 9]}] * 8)
    report = measure_acceptance(eagle, baseline=plain)
    assert (report.overall.tokens_per_round, report.overall.n, report.overall.survival) == (3.5, 8 * 240, [])
    assert (report.comparison.overall.baseline_tokens_per_round, report.measured_speedup) == (1, approx(3))


@pytest.mark.parametrize(
    "choice", [{"idxs": [9], "new_tokens": [3]}, {"idxs": [9], "new_tokens": []}, {"idxs": [9]}, 3]
)
def test_impossible_eagle_answers(choice):
    assert measure_acceptance(choices("a.jsonl", [choice])).finding_counts == {"unreadable_answer": 1}


def test_failed_answers_are_rejected_and_counted():
    sound, failed = {"turns": ["x"], "accept_lengths": [2, 3]}, {"turns": ["x", "ERROR"], "accept_lengths": [5, 5]}
    report = measure_acceptance(choices("a.jsonl", [sound, failed] * 5))
    assert (report.overall.tokens_per_round, report.files[0].records_rejected) == (2.5, 5)
    assert report.finding_counts == {"failed_answer": 5}
    assert not measure_acceptance(choices("b.jsonl", [failed])).valid


SLOT = "0.06.896.015 I slot print_timing: id  1 | task 0 | "
TIMING = [
    "prompt eval time =  300.00 ms /    20 tokens (15.00 ms per token)",
    "  eval time =  900.00 ms /   251 tokens (3)",
]
COUNTS = "0.50000 (  150 accepted /   300 generated)"


@pytest.mark.parametrize(
    "lines",
    [
        [*TIMING, f"draft acceptance rate = {COUNTS}"],
        [SLOT + line for line in (*TIMING, f"draft acceptance = {COUNTS}")],
        [f"{SLOT}draft acceptance = {COUNTS}, mean len =  2.50"],
        [f"{SLOT}draft acceptance = {COUNTS}, mean acceptance length =  2.50"],
    ],
)
def test_llama_cpp_lines(lines):
    report = measure_acceptance(write("a.log", lines * 5))
    assert (report.served.source, report.findings, report.overall.n) == ("llama_cpp_log", [], 500)
    assert (report.overall.tokens_per_round, report.overall.chain) == (approx(2.5), 0.5)


def test_llama_cpp_counts_alone_do_not_give_rounds():
    report = measure_acceptance(write("a.log", [f"draft acceptance rate = {COUNTS}"] * 5))
    assert not report.valid and "eval time" in report.findings[0].message


@pytest.mark.parametrize("size", [200, 9001])
@pytest.mark.parametrize("is_log", [False, True])
def test_the_start_of_a_file_counts_once(size, is_log):
    name = write("d/a.log", map(vllm, range(50))) if is_log else dump("d/a.jsonl", [n % 3 for n in range(300)])
    alone = measure_acceptance("d")
    Path(name.replace("a.", "cut.") + ".gz").write_bytes(gzip.compress(Path(name).read_bytes()[:size]))
    report = measure_acceptance("d")
    assert (report.overall, report.finding_counts) == (alone.overall, {"duplicate_file": 1})


def test_files_that_only_start_alike_both_count():
    dump("d/a.jsonl", [1] * 300), dump("d/b.jsonl", [1] * 200 + [0])
    assert measure_acceptance("d").overall.n == 501


def test_different_corpora_give_no_verdict(cli):
    new, old = dump("new.jsonl", [2] * 200), dump("old.jsonl", [0] * 200, shift=5000)
    whole = measure_acceptance(new, baseline=old).comparison.overall
    assert {whole.verdict, whole.chain_verdict, whole.verified.verdict} == {"unknown"}
    assert "No verdict: only 0% of the targets agree" in said(cli, new, "--baseline", old)


def test_six_equal_differences_leave_doubt():
    dumps = measure_acceptance(dump("a.jsonl", [2] * 6), baseline=dump("b.jsonl", [1] * 6)).comparison.overall.verified
    new, old = answers("c.jsonl", lambda n: [3], 6), answers("d.jsonl", lambda n: [2], 6)
    for own in (dumps, measure_acceptance(new, baseline=old).comparison.overall):
        assert own.tokens_per_round_delta_interval.low < 0.1 < own.tokens_per_round_delta == 1


def test_a_collapsed_baseline_is_compared_while_healthy(cli):
    old = write("old/server.log", [vllm(n, GOOD if n < 10 else POOR) for n in range(40)])
    new = write("new/server.log", [vllm(n, (0.6, 0.3, 0.1)) for n in range(40)])
    whole = measure_acceptance(new, baseline=old).comparison.overall
    assert (whole.tokens_per_round_delta, whole.verdict) == (approx(-0.5), "real")
    text = said(cli, new, "--baseline", old, "--html", "r.html")
    assert text.startswith("Accepts less than the baseline: 2.00 tokens a round against 2.50 while both are healthy")
    assert text.index("the drafter of old, engine 0 collapsed") < text.index("Next step")
    assert f"This compares {new} with the baseline, {old}." in text
    assert "baseline: old 1.45" in text
    assert (
        measure_acceptance(new, baseline=write("dead.log", [vllm(n, (0, 0, 0)) for n in range(9)])).comparison is None
    )


def test_a_certain_loss_at_depth_is_in_the_headline(cli):
    new, old = dump("new.jsonl", [2] * 1023 + [0] * 200), dump("old.jsonl", [1] * 1223)
    text = said(cli, new, "--baseline", old, "--html", "r.html")
    assert ", but it accepts less" in text and "16,384 to 32,768 tokens, by up to 1.00 tokens a round" in text
    assert "may be chance" not in text and "baseline, verified</button>" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "names",
    [
        {"r/a/x.log": "a", "r/b/x.log": "b"},
        {"r/a.log": "a.log", "r/b.log": "b.log"},
        {"x": "x", "a/x": "a/x"},
        {"x": ""},
    ],
)
def test_servers_are_named_by_what_differs(names):
    assert differing_parts(names) == names
