"""The highest rate within an SLO, and the sweep that would confirm it."""

import json
import math
import shlex
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from inferaudit import compare_runs, predict_server
from inferaudit.predict.model.measured import Setting
from inferaudit.predict.points.search import bracket, configs_to_search, recommend
from tests.predict.known_server import result, write_result

SLO = {"ttft_p99": 400}


@pytest.mark.parametrize("limit", [0.11, 0.9, 1, 7.3, 60])
def test_the_bracket_closes_on_the_limit(limit):
    low, high = bracket(lambda rate: rate <= limit, 1, 0.1, 64)
    assert low <= limit < high <= 1.04 * low


def test_the_bracket_stops_at_the_ends_of_its_range():
    assert bracket(lambda rate: True, 1, 0.1, 50) == (50, None)
    assert bracket(lambda rate: False, 1, 0.1, 50) == (None, 0.1)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([(10, 8), (13, 10)], 0),  # the ranges overlap
        ([(10, 8), (13, None)], 0),
        ([(10, 8), (13, 10), (16, 12)], 2),
        ([(10, 8), (20, 15), (20, 15.2)], 1),
        ([(None, None), (3, None)], 1),
        ([(None, None), (None, None)], None),
    ],
)
def test_other_settings_are_advised_only_beyond_the_uncertainty(rates, expected):
    assert (
        recommend([SimpleNamespace(expected_rate=e, cautious_rate=c, bounded_by="slo") for e, c in rates]) == expected
    )


@pytest.mark.parametrize(("kv_tokens", "most_mns"), [(50_000, 1024), (None, 256)])
def test_alternatives_start_and_need_no_more_cache(kv_tokens, most_mns):
    configs = configs_to_search(Setting(math.inf, 4, 100, 256, 512, kv_tokens), {}, [], 512)
    assert (configs[0].mns, configs[0].mbbt) == (256, 512)
    assert max(config.mns for config in configs) == most_mns
    assert all(c.kv_tokens == kv_tokens and c.concurrency is None and c.mbbt >= max(c.mns, 512) for c in configs)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write_result(folder / "a.json", 4.0)
    write_result(folder / "b.json", math.inf)
    return folder


def test_the_planned_sweep_confirms_the_search(runs, tmp_path):
    report = predict_server(runs, tries={"mns": 16}, kv_tokens=50_000, slo=SLO, plan_sweep=tmp_path)
    current, best = report.search.configs
    assert report.search.best is best
    assert current.expected_rate < best.cautious_rate <= best.expected_rate
    assert best.point.keeps_up and best.point.settings.requests > 500

    plan = report.plan
    configs, loads = (json.loads(Path(path).read_text()) for path in (plan.serve_params, plan.bench_params))
    assert [config["max_num_seqs"] for config in configs] == [8, 16]
    assert {plan.serve_params, plan.bench_params} <= set(shlex.split(plan.command))
    assert shlex.split(plan.audit_command)[1:] == ["compare", str(tmp_path / "results"), "--slo", "ttft_p99=400"]
    for mns, (n, load) in product((8, 16), enumerate(loads)):
        write_result(tmp_path / f"results/{mns}-{n}/run=0.json", load["request_rate"], load["num_prompts"], mns=mns)
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("results/*/*"))]
    assert plan.minutes == pytest.approx(3 * sum(own["duration"] for own in results) / 60, rel=0.15)
    assert results[-1]["p99_ttft_ms"] > 400
    measured = sorted(curve.max_rate_within_slo for curve in compare_runs(paths=tmp_path / "results", slo=SLO).curves)
    for config, rate in zip((current, best), measured, strict=True):
        assert config.cautious_rate <= rate <= config.expected_rate


def test_the_cautious_rate_allows_for_an_unsure_capacity(runs):
    [config] = predict_server(runs / "a.json", tries={"mns": 8}, slo={"tpot_p50": 500}).search.configs
    assert config.bounded_by == "overload"
    assert config.cautious_rate < config.expected_rate
    assert config.cautious_rate < result(math.inf, 600)["request_throughput"] < 1.25 * config.expected_rate


def test_an_slo_that_no_rate_meets_gets_no_sweep(cli, runs, tmp_path):
    ended = cli("predict", runs, "--try", "mns=8", "--slo", "tpot=2", "--plan-sweep", tmp_path / "sweep")
    assert "no setting that was searched meets the SLO" in ended.out
    assert not list(tmp_path.glob("sweep/*"))
