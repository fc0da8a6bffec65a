"""Runs that are predicted from the others, and the intervals that their errors give."""

import json
import math
from dataclasses import replace

import pytest

from inferaudit import predict_server
from inferaudit.predict.model.fitting import as_settings, fit
from inferaudit.predict.model.measured import MeasuredRun, Setting
from inferaudit.predict.points import held_out
from inferaudit.predict.points.forecast import replay_setting
from inferaudit.predict.report import FIGURES, HeldOutFigure, HeldOutRun
from inferaudit.predict.view import view
from inferaudit.stats.intervals import Interval
from tests.predict.known_server import write_result

SETTING = Setting(4, None, 30, 8, 2048, None)


def run_at(rate, requests=30, prompt=200):
    figures = {"output_throughput": 28 * rate, "tpot_p50_ms": 16, "ttft_p50_ms": 45}
    return MeasuredRun(f"{rate}.json", replace(SETTING, rate=rate, requests=requests), prompt, 30, figures)


def missed_by(margins):
    interval = Interval(low=100 / math.e, high=100 * math.e)
    figure = HeldOutFigure(measured=100 * math.exp(margins), predicted=100, interval=interval)
    return HeldOutRun(path="a.json", settings=as_settings(SETTING), figures={"ttft_p99_ms": figure})


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run_at(1), run_at(2)], []),
        ([run_at(1)] * 3, []),
        ([run_at(1), run_at(2), run_at(3, prompt=900)], []),
        ([run_at(2), run_at(1), run_at(2, requests=29)], [[1], [2, 2]]),
        ([run_at(rate) for rate in range(10, 0, -1)], [[1], [4], [7], [10]]),
    ],
)
def test_repeats_are_left_out_together_and_refits_span_the_loads(runs, expected):
    assert [[run.setting.rate for run in group] for group in held_out.choose(runs)] == expected


def test_margins_follow_the_errors_the_more_of_them_there_are():
    def factor(refits):
        return held_out.widening(refits, ["ttft_p99_ms"])["ttft_p99_ms"]

    assert factor([[missed_by(1 / 1.645)]] * 4) == pytest.approx(1)
    assert 1 < factor([[missed_by(2)]]) < factor([[missed_by(-2)]] * 4) < 2 * 1.645
    assert factor([[missed_by(2)] * 4]) == pytest.approx(factor([[missed_by(2)]]))
    assert factor([[missed_by(0)]] * 4) == 0.8


def test_a_figure_that_no_run_saved_is_widened_like_its_latency():
    factors = held_out.widening([[missed_by(2)]], ["ttft_p95_ms", "ttft_p99_ms", "tpot_p50_ms"])
    assert factors == dict.fromkeys(["ttft_p95_ms", "ttft_p99_ms"], pytest.approx(1.86, abs=0.01))


def test_a_factor_multiplies_the_margin():
    fitted, name = fit([run_at(4)]), "tpot_p50_ms"
    usual, wide = (replay_setting(each, SETTING, [name]) for each in (fitted, replace(fitted, widening={name: 2})))
    assert wide.margin(name) == pytest.approx(2 * usual.margin(name))


def test_a_run_that_the_others_do_not_predict_is_shown_and_widens_its_figure(tmp_path):
    paths = [write_result(tmp_path / f"{rate}.json", rate, requests=30) for rate in (2.0, 4.0, 6.0)]
    odd = json.loads(paths[1].read_text())
    paths[1].write_text(json.dumps(odd | {"p99_ttft_ms": 4 * odd["p99_ttft_ms"]}))
    report = predict_server(paths, tries={"rate": 5})
    assert [run.settings.rate for run in report.held_out] == [2, 4, 6]
    assert all(set(run.figures) == set(FIGURES) for run in report.held_out)
    assert report.held_out[1].figures["ttft_p99_ms"].error == pytest.approx(-0.75, abs=0.1)
    assert report.widening["ttft_p99_ms"] > 1.3 > report.widening["tpot_p50_ms"]
    summaries = next(text for text in view(report).basis if "largest errors" in text).split("Predicting")
    assert len(summaries) == 2 and all("TTFT p99" in line and "E2E p50" in line for line in summaries)
