"""The scheduler model on cases worked out by hand, and the fit on a server whose costs are known."""

import math
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from inferaudit.predict.model.fitting import fit
from inferaudit.predict.model.measured import MeasuredRun, Setting, StepGroup
from inferaudit.predict.model.outcome import ReplayOutcome
from inferaudit.predict.model.scheduler import ClientLoad, Costs, Server, replay
from inferaudit.predict.points.forecast import forecast
from inferaudit.predict.report import FIGURES
from inferaudit.results.slo import slo_from

ONE_SECOND = Costs(1, 0, 0, 0, 0, 0, 0, 0, 0, 0)
TRUE = Costs(0.012, 0.00012, 120, 0.00005, 1.5e-7, 2e-9, 0.001, 1e-7, 0.006, 0.001)
BASE = Setting(math.inf, 4, 80, 64, 2048, 200_000)
SAVED = [*FIGURES, "ttft_mean_ms", "tpot_mean_ms", "itl_p50_ms", "itl_p99_ms"]


def tokens(result):
    return [decodes + prefill for count, _, decodes, prefill, *_ in result.steps for _ in range(count)]


def test_a_prompt_is_chunked_and_a_slot_is_waited_for():
    result = replay(ClientLoad([0, 0, 0], [10, 3, 2], [3, 2, 1]), Server(2, 8, None, 16, False), ONE_SECOND)
    assert (tokens(result), result.first_s, result.last_s) == ([8, 5, 2, 3], [2, 2, 4], [4, 3, 4])
    assert [step[-1] for step in result.steps] == ["mbbt", "mns", "mns", None]


def test_the_newest_request_is_preempted_and_computed_again():
    result = replay(ClientLoad([0, 0], [4, 4], [3, 3]), Server(2, 8, 3, 4, False), ONE_SECOND)
    assert (tokens(result), result.preemptions, result.last_s) == ([8, 1, 1, 5, 1], 1, [3, 5])


@pytest.mark.parametrize("seed", range(40))
def test_limits_hold_and_no_token_is_lost(seed):
    rng = random.Random(seed)
    prompts, answers = ([rng.randint(1, 90) for _ in range(40)] for _ in range(2))
    load = ClientLoad(sorted(rng.uniform(0, 2) for _ in prompts), prompts, answers, rng.choice([None, 1, 7]))
    server = Server(rng.randint(1, 16), rng.randint(16, 200), rng.choice([None, 12, 30]), 16, seed % 2 == 0)
    result = replay(load, server, TRUE)
    assert max(tokens(result)) <= server.mbbt and max(step[2] for step in result.steps) <= server.mns
    extra = sum(tokens(result)) - (sum(prompts) + sum(answers) - len(prompts))
    assert extra > 0 if extra and result.preemptions else extra == 0
    open_at = (sum(a <= time < b for a, b in zip(result.sent_s, result.last_s, strict=True)) for time in result.sent_s)
    assert max(open_at) <= (load.concurrency or len(prompts))


def measure(setting):
    due = np.cumsum(np.random.default_rng(99).exponential(size=setting.requests))
    due *= setting.requests / due[-1] / setting.rate
    load = ClientLoad(due.tolist(), [400] * setting.requests, [100] * setting.requests, setting.concurrency)
    figures = np.exp(ReplayOutcome(load, setting, 16, True, TRUE).figures(SAVED)).tolist()
    return MeasuredRun("run.json", setting, 400, 100, dict(zip(SAVED, figures, strict=True)))


@pytest.fixture(scope="module")
def fitted():
    return fit([measure(BASE), measure(replace(BASE, concurrency=32))])


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({"concurrency": 12}, "none"),
        ({"concurrency": 32, "mns": 8}, "mns"),
        ({"concurrency": 32, "kv_tokens": 4000}, "kv"),
        ({"concurrency": None, "mbbt": 128}, "mbbt"),
        ({"concurrency": None, "rate": 6.0}, "none"),
    ],
)
def test_untried_settings_fall_in_their_intervals(fitted, change, limit):
    point, truth = forecast(fitted, replace(BASE, **change), None), measure(replace(BASE, **change)).figures
    assert point.limit == limit
    assert point.figures["output_throughput"].value == pytest.approx(truth["output_throughput"], rel=0.15)
    for name in ("output_throughput", "tpot_p50_ms", "ttft_p50_ms"):
        assert point.figures[name].interval.low <= truth[name] <= point.figures[name].interval.high


def test_a_short_run_does_not_hide_an_overload(fitted):
    slo = slo_from({"ttft": 5000})
    calm, overloaded = (forecast(fitted, replace(BASE, concurrency=None, rate=rate), slo) for rate in (4.0, 25.0))
    assert (calm.keeps_up, calm.meets_slo, calm.attainment, overloaded.keeps_up) == (True, "likely", 1, False)
    assert calm.figures["goodput"].value == pytest.approx(calm.figures["output_throughput"].value / 100)


def test_what_cannot_be_supported_is_flagged_or_withheld(fitted):
    def at(**change):
        return forecast(fitted, replace(BASE, **change), None, quick=True)

    assert "far_from_measured" in at(concurrency=256, mns=256, requests=512).warnings
    assert "cache_size_unknown" in at(concurrency=64, kv_tokens=None).warnings
    tiny = at(kv_tokens=256)
    assert "does not fit" in tiny.withheld_because and tiny.figures["ttft_p50_ms"].value is None


def test_a_long_run_is_reproduced_though_only_its_start_is_probed():
    (check,) = fit([measure(replace(BASE, concurrency=64, requests=2500))]).summary.runs
    assert check.reproduced


def test_runs_that_no_costs_explain_get_a_straight_line():
    runs = [measure(replace(BASE, concurrency=users)) for users in (4, 16)]
    for run in runs:
        run.figures["output_throughput"] /= 3  # as if the client had paused between requests
    point = forecast(fit(runs), replace(BASE, concurrency=10), None)
    assert {"poor_fit", "plain_curve"} <= point.warnings.keys()
    tpot = point.figures["tpot_p50_ms"]
    assert tpot.value == pytest.approx(np.mean([run.figures["tpot_p50_ms"] for run in runs]))
    assert tpot.interval.high > 1.2 * tpot.value


def test_a_run_that_is_quicker_under_more_load_withholds_the_figures():
    light, heavy = (measure(replace(BASE, concurrency=users)) for users in (4, 16))
    light.figures.update({name: 4 * ms for name, ms in light.figures.items() if name.endswith("_ms")})
    assert "far quicker" in forecast(fit([light, heavy]), replace(BASE, concurrency=8), None).withheld_because


def simulated(setting, costs, prompt=400, answer=100, **known):
    load = ClientLoad(
        [0.0] * setting.requests, [prompt] * setting.requests, [answer] * setting.requests, setting.concurrency
    )
    figures = np.exp(ReplayOutcome(load, setting, 16, True, costs).figures(SAVED)).tolist()
    return MeasuredRun("run", setting, prompt, answer, dict(zip(SAVED, figures, strict=True)), **known)


@pytest.mark.parametrize("stated", [True, None])
def test_a_mixture_of_experts_is_concave_between_two_runs(stated):
    mixture = TRUE._replace(base=0.006, experts=0.03, experts_half=12)
    low, middle, high = (replace(BASE, concurrency=users, requests=8 * users) for users in (2, 12, 48))
    fitted = fit([simulated(setting, mixture, has_experts=stated) for setting in (low, high)])
    expected = simulated(middle, mixture).figures["tpot_p50_ms"]
    tpot = forecast(fitted, middle, None).figures["tpot_p50_ms"]
    assert tpot.interval.low < expected < tpot.interval.high
    assert not stated or tpot.value == pytest.approx(expected, rel=0.15)


def test_a_cache_of_unknown_size_caps_the_batch():
    small = replace(BASE, concurrency=32, requests=160, kv_tokens=6000)
    run = simulated(small, TRUE)
    fitted = fit([replace(run, setting=replace(small, kv_tokens=None))])
    point = forecast(fitted, replace(small, concurrency=64, kv_tokens=None), None)
    assert (fitted.summary.capped_by_cache, point.settings.kv_tokens) == (True, None)
    assert point.figures["output_throughput"].value == pytest.approx(run.figures["output_throughput"], rel=0.1)


def test_neither_the_order_of_runs_nor_their_last_digits_move_a_figure():
    runs = [measure(replace(BASE, concurrency=users)) for users in (4, 32)]
    nudged = [replace(run, figures={name: 1.0001 * x for name, x in run.figures.items()}) for run in runs]
    first, *others = (
        [figure.value for figure in forecast(fit(given), replace(BASE, concurrency=12), None).figures.values()]
        for given in (runs, runs[::-1], nudged)
    )
    assert others == [pytest.approx(first, rel=0.01)] * 2


def test_step_records_pin_the_cost_of_batches_that_the_client_hardly_saw():
    def group(decodes):
        return StepGroup(500, 0, 0, decodes, 450 * decodes, steep.of_step(0, 0, 0, decodes, 450 * decodes))

    steep = TRUE._replace(sequence=0.0002)
    costs = fit([replace(measure(BASE), steps=tuple(map(group, (16, 32, 64))))]).parameters.costs()
    assert costs.of_step(0, 0, 0, 48, 450 * 48) == pytest.approx(group(48).seconds, rel=0.08)


def test_what_a_worker_runs_does_not_import_polars():
    program = "import sys, inferaudit.predict.points.search, inferaudit.predict.points.held_out; "
    program += "sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
