"""Paired differences, the gate on quality, and the answer that states them."""

import json
import re

import numpy as np
import pytest

from inferaudit import Execution, rank_trials
from inferaudit.stats.paired import change
from inferaudit.trials import audit
from tests.compare import assert_same

GATE = ("--baseline", "base", "--max-regression", "3%")


def answers(method, scores, task="math", **fields):
    return [
        {"method_id": method, "task_family": task, "question_id": f"q{n}", "status": "success"}
        | {"task_scores": {"correct": float(score)}}
        | {name: value(n) if callable(value) else value for name, value in fields.items()}
        for n, score in enumerate(scores)
    ]


def scores(questions, lost=0):
    """Three in four are right, but for the first `lost` of those."""
    return [n % 4 > 0 and n - n // 4 > lost for n in range(questions)]


def both(questions, lost=0, **fields):
    return answers("base", scores(questions), **fields) + answers("new", scores(questions, lost), **fields)


@pytest.fixture
def saved(tmp_path):
    def save(records):
        (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return save


@pytest.fixture
def gate(saved):
    return lambda records: rank_trials(saved(records), baseline="base", max_regression=0.03, frame=False).report


def said(ended):
    return " ".join(ended.out.split())


def test_methods_are_paired_without_a_baseline(cli, saved):
    records = answers("full", scores(600), timing_spans={"decode_ms": 90})
    path = saved(records + answers("small", scores(600, 30), timing_spans={"decode_ms": 50}))
    overall, task = rank_trials(path).report.pairs
    assert (overall.task_family, task.task_family, task.interval) == (None, "math", overall.interval)
    assert (task.method.name, task.baseline.name, task.lost, task.won, task.difference) == (
        "small",
        "full",
        30,
        0,
        -0.05,
    )
    assert (task.interval.low, task.interval.high) == pytest.approx((-0.0686, -0.0314), abs=1e-4)
    text = said(cli("trials", path))
    assert text.startswith("For the best quality, use full") and "small loses 30 of 600 questions and wins 0" in text


@pytest.mark.parametrize(
    ("questions", "lost", "code", "opening"),
    [(1000, 0, 0, "Gate passed"), (1000, 5, 0, "Gate passed"), (1000, 60, 1, "Gate failed"), (60, 0, 1, "Gate not")],
)
def test_the_gate_passes_only_what_is_shown(cli, saved, tmp_path, questions, lost, code, opening):
    ended = cli("trials", saved(both(questions, lost)), *GATE, "--markdown", tmp_path / "a.md")
    assert ended.code == code and ended.out.startswith(opening)
    assert (text := (tmp_path / "a.md").read_text()).startswith(f"**{opening}") and f"| {lost} | 0 |" in text


def test_the_questions_that_would_do_are_enough(cli, saved, gate):
    needed = int(re.search(r"About (\d+) questions would do", said(cli("trials", saved(both(60)), *GATE)))[1])
    assert gate(both(needed)).passed and not gate(both(needed * 3 // 4)).passed


def epochs(method, numbers, questions=1000):
    return [record for epoch in numbers for record in answers(method, scores(questions), epoch=epoch)]


BASE, NEW = answers("base", scores(1000)), answers("new", scores(1000))


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (BASE + NEW[1:], "other_questions"),
        (BASE[1:] + NEW, "other_questions"),
        (BASE + NEW + answers("base", scores(50), "code"), "other_questions"),
        ([*BASE, *NEW[1:], NEW[0] | {"task_scores": {}}], "left_out"),
        (epochs("base", [1, 2]) + epochs("new", [1, 2])[:-1], "left_out"),
        ([*both(1000, prompt_hash="a")[:-1], NEW[-1] | {"prompt_hash": "b"}], "other_prompts"),
        (answers("base", scores(1000), shots=0) + answers("new", scores(1000), shots=5), "other_shots"),
        ([r | {"status": "error"} for r in BASE[:200]] + BASE[200:] + both(1000, 150)[1000:], "baseline_failed"),
        (answers("base", [0] * 1000) + NEW, "baseline_scores_0"),
        (both(1000, cluster_id="one"), "too_few_clusters"),
    ],
)
def test_sides_that_are_not_alike_do_not_pass(cli, gate, tmp_path, records, reason):
    report = gate(records)
    assert (report.exit_code, report.passed, report.pairs[0].unknown_because) == (1, False, reason)
    assert cli("trials", tmp_path, *GATE).out.startswith("Gate not passed")


def test_a_failure_is_a_lost_question(gate):
    pair = gate(BASE + [record | {"status": "error"} for record in NEW[:100]] + NEW[100:]).pairs[0]
    assert (pair.verdict, pair.lost) == ("regressed", 75)


def test_a_baseline_alone_or_a_damaged_file_does_not_pass(cli, gate, tmp_path):
    for records in BASE, [*BASE, *NEW, {"method_id": "new", "task_family": "math", "question_id": "x"}]:
        assert gate(records).passed is False and cli("trials", tmp_path, *GATE).out.startswith("Gate not passed")


def test_epochs_add_no_questions_and_clusters_widen_the_interval(gate):
    alone = gate(both(400, 30)).pairs[0]
    assert gate([record for epoch in range(4) for record in both(400, 30, epoch=epoch)]).pairs[0] == alone
    assert alone.winner() and not gate(both(400, 30, cluster_id=lambda n: n // 20)).pairs[0].winner()
    assert gate(epochs("base", [1, 2]) + epochs("new", [1])).passed


def tasks(lost_in_first):
    return [record for n in range(20) for record in both(100, lost_in_first * (n == 0), task=f"t{n:02}")]


def test_one_task_of_many_shuts_the_gate_only_beyond_chance(cli, gate, tmp_path):
    assert gate(both(100, 9)).pairs[0].winner()
    assert (report := gate(tasks(9))).passed and not report.pairs[1].winner()
    assert not (report := gate(tasks(25))).passed and report.pairs[0].verdict == "passed"
    assert said(cli("trials", tmp_path, *GATE)).startswith("Gate failed: new is more than 3% worse than base in t00,")
    assert said(cli("trials", tmp_path)).startswith("For the best quality over the 20 tasks, use base.")


def test_buckets_change_no_pair(saved, monkeypatch):
    path = saved(both(300, 20, cluster_id=lambda n: n % 37) + both(200, 9, task="code"))
    whole = rank_trials(path).report
    monkeypatch.setattr(audit, "_BUCKET_BYTES", 20_000)
    assert_same(rank_trials(path, execution=Execution(shard_size=30_000)).report.model_dump(), whole.model_dump())


def test_the_reuse_count_is_stated_and_can_be_set(cli, saved):
    cache = answers("cache", scores(40), reuse_count=4, timing_spans={"encode_ms": 1000, "decode_ms": 50})
    path = saved(cache + answers("text", scores(40), reuse_count=4, timing_spans={"encode_ms": 0, "decode_ms": 200}))
    assert [rank_trials(path, reuse=n).report.tables[0].methods[0].cost_amortized_ms for n in (None, 20)] == [300, 100]
    assert "rest on a reuse count of 4." in said(cli("trials", path))
    text = said(cli("trials", path, "--reuse", "20"))
    assert "the cheapest is cache from 7 uses." in text and "a reuse count of 20, from --reuse" in text


@pytest.mark.parametrize("flags", [GATE[2:], (*GATE[:3], "0.03"), ("--reuse", "0"), ("--markdown", "-", "--json")])
def test_unusable_requests(cli, saved, flags):
    assert cli("trials", saved(both(10)), *flags).code == 2


def pass_rate(loss, flip_both, builds=2000, questions=2000):
    """The share of builds that pass a limit of 3%. Chance flips 4% of answers, as many up as down."""
    random, ones, passed = np.random.default_rng(0), np.ones(questions), 0

    def flipped(right):
        return right ^ (random.random(questions) < np.where(right, 0.02 / 0.7, 0.02 / 0.3))

    for _ in range(builds):
        right = random.random(questions) < 0.7
        base, new = flipped(right) if flip_both else right, flipped(right) & (random.random(questions) >= loss)
        passed += change(1.0 * new - base, 1.0 * base, ones, 1).interval().low >= -0.03
    return passed / builds


@pytest.mark.parametrize("flip_both", [False, True])
def test_how_often_builds_pass(flip_both):
    assert pass_rate(0, flip_both) >= 0.9 and pass_rate(0.03, flip_both) <= 0.05
