"""`compare` on the replayed runs of a server that never caught up."""

import json
import math

import pytest

from inferaudit import compare_runs
from inferaudit.compare.capacity.view import capacity_answer
from tests.predict.known_server import result, write_result


@pytest.mark.parametrize("with_e2e", [True, False])
def test_a_backlog_is_no_drain_even_if_every_load_has_one(tmp_path, with_e2e):
    most = result(math.inf, 300)["request_throughput"]
    for factor in (1.25, 2):
        saved = {key: value for key, value in result(factor * most, 300).items() if with_e2e or "e2el" not in key}
        (tmp_path / f"{factor}.json").write_text(json.dumps(saved))
    [curve] = compare_runs(paths=tmp_path, slo={"tpot_p99": 100}).curves
    assert [(point.meets_slo, point.kept_up) for point in curve.points] == [(True, False)] * 2
    assert curve.max_rate_within_slo is None


def test_if_no_config_holds_the_answer_is_about_the_one_that_served_most(tmp_path):
    for mns in (2, 8):
        for rate in (20.0, 30.0):
            write_result(tmp_path / f"{mns}-{rate}.json", rate, mns=mns)
    assert "=8) is shown to hold" in capacity_answer(compare_runs(paths=tmp_path, slo={"ttft_p99": 10})).sentence
