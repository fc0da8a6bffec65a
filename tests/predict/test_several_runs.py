"""Several runs: their order, their configs, and the points between them."""

import math

from inferaudit import predict_server
from inferaudit.predict.model.measured import MeasuredRun, Setting
from inferaudit.predict.points.search import configs_to_search, may_have_met
from inferaudit.results.slo import slo_from
from tests.predict.known_server import write_result


def test_the_order_of_the_files_changes_nothing(tmp_path):
    paths = [write_result(tmp_path / f"{rate}.json", rate, requests=30) for rate in (8.0, 2.0)]
    one, other = (predict_server(each, tries={"rate": 5}) for each in (paths, paths[::-1]))
    assert (one.points, one.fit, one.sources, one.next_run) == (other.points, other.fit, other.sources, other.next_run)


def test_untried_settings_are_the_first_runs_and_the_answer_warns_of_its_count_and_of_overload(cli, tmp_path):
    paths = write_result(tmp_path / "b.json", 8.0, requests=40), write_result(tmp_path / "a.json", 2.0, requests=20)
    text = " ".join(cli("predict", *paths, "--try", "rate=4,8,40").out.split())
    assert "Overload at rate 40: " in text
    assert "The point at rate 4 has 40 requests, and a measured run beside it has 20. Figures" in text


def test_the_search_includes_each_config_that_met_the_slo():
    def run(mns, mbbt, **figures):
        return MeasuredRun("a.json", Setting(math.inf, 4, 100, mns, mbbt, None), 200, 30, figures)

    runs = [run(32, 192, ttft_p99_ms=900), run(32, 2048, ttft_p99_ms=500), run(64, 4096, tpot_p50_ms=21)]
    met = [each.setting for each in runs if may_have_met(each, slo_from({"ttft_p99": 500, "tpot": 20}))]
    configs = configs_to_search(runs[0].setting, {}, [], 1, met)
    assert [(each.mns, each.mbbt, each.concurrency) for each in configs[:2]] == [(32, 192, None), (32, 2048, None)]
    assert all(each.mbbt < 4096 for each in configs)


def test_the_largest_errors_start_with_the_slos_figure(cli, tmp_path):
    run = write_result(tmp_path / "a.json", 4.0, requests=30)
    text = " ".join(cli("predict", run, "--try", "mns=8", "--slo", "tpot_p99=2").out.split())
    assert "(largest errors: TPOT p99 " in text
