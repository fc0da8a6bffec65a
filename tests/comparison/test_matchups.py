"""Which config wins at each load."""

import os
import random
from pathlib import Path

import pytest

from inferaudit.compare.audit import compare_runs
from inferaudit.compare.view import view
from inferaudit.stats.noise import differ
from tests.runs.made import put, result


@pytest.fixture
def engines(tmp_path):
    for engine, times in {"heron": (120, 44, 41), "stoat": (150, 43.5, 20.5)}.items():
        for users, seconds in zip((8, 32, 128), times, strict=True):
            put(tmp_path / f"{engine}-c{users}.json", result(seconds, n=640, users=users))
    return tmp_path


def test_the_winner_changes_across_a_tie(engines):
    report = compare_runs(paths=engines)
    assert [(m.load["concurrency"], m.configs, bool(m.winner)) for m in report.matchups] == [
        (8, ["heron", "stoat"], True),
        (32, ["stoat", "heron"], False),
        (128, ["stoat", "heron"], True),
    ]
    assert report.matchups[2].ratios == pytest.approx([1, 0.5])
    assert [(c.below, c.above, c.before, c.after) for c in report.crossovers] == [
        ({"concurrency": 8}, {"concurrency": 128}, "heron", "stoat")
    ]
    answer = view(report)
    assert answer.answer.startswith("stoat leads by 100% at concurrency 128 (")
    assert answer.answer.endswith("), but heron leads at concurrency 8.")
    assert answer.table.headers == ["Config", "At 128", "At 32", "At 8"]
    assert [row[0] for row in answer.table.rows] == ["stoat", "heron"]


def test_gpus_and_prices_can_change_the_winner(tmp_path):
    put(tmp_path / "runs/large.json", result(20, tensor_parallel_size=4))
    put(tmp_path / "runs/small.json", result(40, tensor_parallel_size=1))
    labels = put(tmp_path / "labels.csv", "path,price_per_hour\nlarge.json,14.4\nsmall.json,3.6\n")
    report = compare_runs(paths=tmp_path / "runs", labels_file=labels)
    assert sorted((g.gpus, g.throughput_per_gpu, g.cost_per_million_output_tokens) for g in report.groups) == [
        (1, 2000, pytest.approx(0.5)),
        (4, 1000, pytest.approx(1)),
    ]
    assert view(report).answer.startswith("tensor_parallel_size=4 leads by 100%")
    assert "Per GPU the winner changes: tensor_parallel_size=1 leads, with 2,000 tok/s." in view(report).basis
    assert (
        "By cost the winner changes: tensor_parallel_size=1 leads, at 0.5 for a million output tokens."
        in view(report).basis
    )


def test_a_cold_run_neither_wins_nor_is_beaten(tmp_path):
    put(tmp_path / "before.json", result(26, n=64, users=8, ttft=(30, 6400), mean_ttft_ms=820.0))
    put(tmp_path / "after.json", result(19.7, n=64, users=8, ttft=(30, 48)))
    [matchup] = compare_runs(paths=tmp_path).matchups
    assert (matchup.winner, list(matchup.set_aside.values())) == (None, ["its run was cold"])


def test_a_quantised_model_is_a_rival_of_its_original(tmp_path):
    for seconds, model in enumerate(("org/Otter-8B-FP8", "org/Otter-8B", "org/Otter-70B"), 2):
        put(tmp_path / f"{seconds}.json", result(10 * seconds, model_id=model, tokenizer_id=model))
    [matchup] = compare_runs(paths=tmp_path).matchups
    assert matchup.configs == ["model=org/Otter-8B-FP8", "model=org/Otter-8B"]


def test_configs_that_share_no_load_are_not_ranked(tmp_path):
    put(tmp_path / "vllm.json", result(400, rate=1))
    put(tmp_path / "sglang.json", result(40, rate=10))
    assert view(compare_runs(paths=tmp_path)).answer.startswith("No config is shown to lead")


def test_noise_is_rarely_called_a_lead_and_a_tenth_nearly_always_is():
    rng = random.Random(0)

    def leads(gain):
        sides = [[[rng.gauss(mean, 0.02) for _ in range(3)] for mean in (1, 1 + gain)] for _ in range(400)]
        return sum(differ(*pair) for pair in sides) / len(sides)

    assert leads(0) < 0.1 < 0.9 < leads(0.1)


@pytest.mark.skipif("INFERAUDIT_CORPUS" not in os.environ, reason="needs the public data")
@pytest.mark.parametrize(
    ("folder", "groups", "start"),
    [
        ("kv-routing/dev/benchmark-sweep-combined-20260226.tsv", 18, "mode=kv"),
        ("spec-fp8/logs", 19, "close_gap_n1_compressed leads by 5%"),
        ("length-grid/results", 63, "No config is best"),
    ],
)
def test_public_projects(folder, groups, start):
    report = compare_runs(paths=Path(os.environ["INFERAUDIT_CORPUS"], "projects", folder))
    assert len(report.groups) >= groups
    assert view(report).answer.startswith(start)


def test_a_mixed_group_that_may_hold_the_best_run_is_named_as_the_reason(tmp_path):
    for place, (requests, seconds) in enumerate([(100, 10), (400, 20), (400, 90)]):
        put(tmp_path / f"2026010{place + 1}.json", result(seconds, n=requests))
    answer = view(compare_runs(paths=tmp_path))
    assert "disagree too much to be repeats" in answer.answer
    assert answer.next_step[0].startswith("Separate the runs")


@pytest.mark.parametrize("length", ["Input Output Length", "prompt_len", "ISL/OSL"])
def test_a_column_of_lengths_makes_workloads_and_not_rivals(tmp_path, length):
    rows = "vllm,128,900\nsglang,128,800\nvllm,2048,300\nsglang,2048,400\n"
    put(tmp_path / "results.csv", f"engine,{length},output_throughput\n{rows}")
    assert sorted(matchup.medians for matchup in compare_runs(paths=tmp_path).matchups) == [[400, 300], [900, 800]]


@pytest.mark.parametrize(
    ("models", "workloads"),
    [
        (("Mistral-7B-v0.3", "mistral-7b-v0-3"), 1),
        (("Llama-3.1-8B", "llama-3-1-8b"), 1),
        (("llama-2-7b", "llama-2.7b"), 2),
    ],
)
def test_a_version_with_a_dash_names_the_same_model(tmp_path, models, workloads):
    for model, name, seconds in zip(models, ("heron", "stoat"), (40, 50), strict=True):
        put(tmp_path / f"{name}.json", result(seconds, model_id=model, tokenizer_id=model))
    assert len(compare_runs(paths=tmp_path).workloads) == workloads


def test_a_workload_is_not_named_after_one_of_its_precisions(tmp_path):
    rows = "m-8b,128,900\nm-8b-fp16,128,800\nm-8b,2048,300\n"
    put(tmp_path / "results.csv", f"model,isl,output_throughput\n{rows}")
    assert not any("fp16" in workload.name for workload in compare_runs(paths=tmp_path).workloads)


def test_the_cause_of_a_rejection_is_printed_once(engines, cli):
    put(engines / "heron-c64.json", result(40, users=64, ttft=(300, 80)))
    assert cli("compare", engines).out.count("contradicts itself") == 1


@pytest.mark.parametrize("settings", [[{}, {}], [{"max_num_seqs": 8}, {"max_num_seqs": 64}]])
def test_a_config_has_one_name(tmp_path, settings):
    for word, seconds, of_config in zip(("heron", "stoat"), (40, 20), settings, strict=True):
        for users in (8, 32):
            put(tmp_path / f"{word}-c{users}.json", result(seconds + users, n=640, users=users, **of_config))
    report = compare_runs(paths=tmp_path)
    names = {"max_num_seqs=8", "max_num_seqs=64"} if settings[0] else {"heron", "stoat"}
    assert {name for matchup in report.matchups for name in matchup.configs} == names
    assert {curve.name for curve in report.curves} == names
    assert {group.name for group in report.groups} == {
        f"{name}, max_concurrency={n}" for name in names for n in (8, 32)
    }
