import pytest

from inferaudit.charts import Chart
from inferaudit.compare.capacity.view import capacity_answer, capacity_step, curve_blocks
from inferaudit.compare.view import view


def test_rate_replicas_cost_and_knee(add, compare):
    for rate, served, ttft in ((2, 2, 200), (4, 4, 300), (8, 8, 900), (16, 9, 30000), ("inf", 9.2, 60000)):
        add(rate, served, ttft, prompts=int(served * 100), seed=int(ttft))
    report = compare(target_rate=50, replica_hour_price=2.88)
    (curve,) = report.curves
    assert [point.request_rate for point in curve.points] == [2, 4, 8, 16, None]
    assert (curve.max_rate_within_slo, curve.replicas, curve.knee.request_rate) == (8, 7, 8)
    assert (curve.cost_per_million_output_tokens, curve.cost_per_million_total_tokens) == pytest.approx((1, 0.25))
    answer = view(report)
    assert answer.answer == "One replica holds 8 req/s within ttft p99 <= 1,000 ms, so 50 req/s needs 7 replicas."
    assert answer.basis == [
        "At 16 req/s: missed the SLO, did not keep up. The count of replicas has no headroom.",
        "At that rate, a million output tokens cost 1, in the currency of your price.",
    ]
    assert answer.next_step == ["Plan for at least 7 replicas, and add headroom for bursts."]


def test_nothing_is_extrapolated(add, compare):
    for rate in (0.1, 0.2, 0.3):
        add(rate)
    report = compare(target_rate=2.1)
    (curve,) = report.curves
    assert (curve.max_rate_within_slo, curve.replicas, curve.highest_load_passed, curve.knee) == (0.3, 7, True, None)
    assert "highest load tried still passed" in capacity_answer(report).basis[0]


@pytest.mark.parametrize(
    ("prompts", "served", "kept_up"), [(1000, 9.5, True), (1000, 8.3, False), (100, 8.3, True), (20, 5, None)]
)
def test_keeping_up_allows_for_the_last_answers(add, compare, prompts, served, kept_up):
    add(2)
    add(10, served, prompts=prompts)
    (curve,) = compare().curves
    assert (curve.points[1].kept_up, curve.max_rate_within_slo) == (kept_up, served if kept_up else 2)


@pytest.mark.parametrize(
    ("prompts", "served", "holds"),
    [(1000, 9.8, 10), (1000, 10.4, 10), (10_000, 9.8, 9.8), (100, 8.3, 8.3)],
    ids=["brief drain", "served more", "backlog", "much of the run is drain"],
)
def test_one_rate_and_no_more_than_was_sustained(add, compare, prompts, served, holds):
    add(2)
    add(10, served, prompts=prompts)
    report = compare(target_rate=100)
    assert report.curves[0].replicas == {10: 10, 9.8: 11, 8.3: 13}[holds]
    assert f"holds {holds} req/s" in capacity_answer(report).sentence
    _, chart, table, _ = curve_blocks(report, 1, 100)
    assert table.rows[0][:2] == ["10 req/s", str(holds)]
    [ring] = chart.panels[0].series[0].points
    assert (ring.x, ring.label) == (holds, "10")


def test_long_answers_are_no_backlog(add, compare):
    for rate, served in ((1, 0.95), (3, 2.33), (8, 3.54)):
        add(rate, served, prompts=200, p99_e2el_ms=24_000.0)
    (curve,) = compare().curves
    assert ([point.kept_up for point in curve.points], curve.max_rate_within_slo) == ([True, True, None], 2.33)


def test_a_pass_above_a_miss_does_not_count(add, compare):
    for rate, ttft in ((2, 200), (4, 1500), (8, 900)):
        add(rate, ttft=ttft)
    report = compare(target_rate=8)
    (curve,) = report.curves
    assert (curve.max_rate_within_slo, curve.replicas) == (2, 4)
    assert "passed at 8 req/s, but that does not count" in capacity_answer(report).basis[0]


def test_a_broken_point_never_passes(add, compare):
    add(2)
    add(4, median_ttft_ms=0.0)
    (curve,) = compare().curves
    assert (curve.points[1].broken, curve.max_rate_within_slo) == (True, 2)


def test_no_rate_without_a_pass(add, compare):
    add(2, ttft=2000)
    add(4, ttft=3000)
    for slo, says in (({"ttft_p99": 1000}, "Try a lower load"), ({"e2e_mean": 9}, "do not show"), (None, "an SLO")):
        report = compare(slo=slo, replica_hour_price=1)
        assert (report.curves[0].max_rate_within_slo, report.curves[0].cost_per_million_output_tokens) == (None, None)
        assert says in " ".join([capacity_answer(report).sentence, capacity_step(report, None)])


def test_a_concurrency_stands_for_its_throughput(add, compare):
    for concurrency, served, ttft in ((8, 3.5, 200), (32, 11.5, 800), (64, 11, 900), (128, 14, 5000)):
        add("inf", served, ttft, concurrency, prompts=10 * concurrency)
    (curve,) = compare().curves
    assert (curve.load, curve.max_rate_within_slo, curve.max_rate_point.concurrency) == ("concurrency", 11.5, 32)


def test_a_rate_and_a_concurrency_that_rise_together_are_one_curve(add, compare):
    for load in (2, 4, 8):
        add(load, concurrency=load * 4, label=f"qps{load}")
    assert [len(curve.points) for curve in compare().curves] == [3]


def test_a_server_setting_that_rises_with_the_load_makes_no_curve(add, compare):
    add(2, tensor_parallel_size=1)
    add(4, tensor_parallel_size=2)
    report = compare(target_rate=10)
    assert report.curves == []
    assert "no config ran at several" in capacity_answer(report).sentence


def test_configs_and_workloads_are_kept_apart_in_curves_and_plots(add, compare):
    for rate in (2, 4):
        add(rate, max_num_seqs=8, ttft=400.0 * rate)
        add(rate, max_num_seqs=64)
        add(rate, max_num_seqs=64, prompt_tokens=4000)
    report = compare()
    assert sorted((curve.name, curve.max_rate_within_slo) for curve in report.curves) == [
        ("", 4),
        ("max_num_seqs=64", 4),
        ("max_num_seqs=8", 2),
    ]
    [choice, *_] = view(report).sections[0].blocks
    assert sorted(option.title for option in choice.options) == ["toy, 300 in 100 out", "toy, 4000 in 100 out"]
    for option in choice.options:
        curves = next(block for block in option.blocks if isinstance(block, Chart))
        assert [marker.y for marker in curves.panels[0].markers] == [1000]


def test_each_front_is_drawn_on_the_axes_that_it_was_computed_on(add, compare):
    for seqs in (8, 64):
        add(2, ttft=100 + seqs, max_num_seqs=seqs)
        add(2, ttft=100 + seqs, max_num_seqs=seqs, prompt_tokens=4000, p99_e2el_ms=3000.0 + seqs)
    [choice, *_] = view(compare(slo=None)).sections[0].blocks
    fronts = {option.title: [b for b in option.blocks if isinstance(b, Chart)][-1] for option in choice.options}
    assert {title: chart.panels[0].x.title for title, chart in fronts.items()} == {
        "toy, 300 in 100 out": "ttft p99, ms",
        "toy, 4000 in 100 out": "e2e p99, ms",
    }


def test_a_config_is_not_singled_out_for_a_rate_that_others_hold(add, compare):
    for seqs in (8, 64):
        add(2, max_num_seqs=seqs)
        add(4, ttft=2000 + seqs, max_num_seqs=seqs)
    assert "It is one of 2 configs that hold this rate" in view(compare()).basis[1]
