"""Predictions at other lengths, against a simulated server that was then run at them."""

import math

import pytest

from inferaudit import InputError, predict_server
from inferaudit.predict.inputs.tries import checked, from_flags
from inferaudit.predict.model.draws import Spread, draw
from inferaudit.predict.model.measured import KnownRequests, MeasuredRun, Setting
from inferaudit.predict.view import view
from tests.predict.known_server import result, write_result

LOAD = {"rate": math.inf, "requests": 24, "concurrency": 4}


def assert_near(point, truth):
    for name, key in (("output_throughput", "output_throughput"), ("e2e_p50_ms", "median_e2el_ms")):
        figure = point.figures[name]
        assert figure.value == pytest.approx(truth[key], rel=0.15)
        assert figure.interval.low < truth[key] < figure.interval.high


def test_longer_answers_are_predicted_with_a_warning_and_wider_ranges(tmp_path):
    report = predict_server(write_result(tmp_path / "a.json", **LOAD), tries={"output_len": [30, 120]})
    same, longer = report.points
    assert_near(longer, result(**LOAD, answer=120))
    assert ["other_lengths" in point.warnings for point in report.points] == [False, True]
    narrow, wide = (point.figures["tpot_p50_ms"].interval for point in (same, longer))
    assert wide.high / wide.low > 1.3 * narrow.high / narrow.low
    assert "--random-input-len 200 --random-output-len 120" in report.next_run.command
    assert "output length" in view(report).answer


def test_other_prompts_need_runs_at_two_lengths(tmp_path):
    write_result(tmp_path / "a.json", **LOAD)
    with pytest.raises(InputError, match=r"two prompt lengths.*vllm bench serve .*--random-input-len 1000 "):
        predict_server(tmp_path, tries={"input_len": 1000})
    write_result(tmp_path / "b.json", **LOAD, prompt=1600)
    between, measured = predict_server(tmp_path, tries={"input_len": [1000, 1600]}).points
    assert_near(between, result(**LOAD, prompt=1000))
    assert ("other_lengths" in between.warnings, "other_lengths" in measured.warnings) == (True, False)


def test_known_requests_are_scaled_and_keep_their_spread():
    setting = Setting(math.inf, None, 2, 8, 2048, None, output_len=40)
    run = MeasuredRun("a.json", setting, 15, 20, {}, requests=KnownRequests((10, 20), (10, 30)))
    load = draw(run, Spread(0, 0), setting, 0)
    assert (load.prompt_tokens, load.answer_tokens) == ([10, 20], [20, 60])


def test_lengths_have_other_names_and_a_search_takes_one_of_each():
    assert checked(from_flags(["ISL=100", "--random-output-len=5,9"])) == {"input_len": [100], "output_len": [5, 9]}
    with pytest.raises(InputError, match="one workload at a time"):
        predict_server("a.json", tries={"output_len": [5, 9]}, slo={"ttft_p99": 500})
