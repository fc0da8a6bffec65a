import json
import math

from inferaudit import predict_server
from inferaudit.predict.view import view
from tests.predict.known_server import result, write_result


def test_answers_of_one_token_have_no_tpot(tmp_path):
    saved = result(4.0, 20)
    saved |= {"total_output_tokens": 20, "output_throughput": saved["request_throughput"]}
    for statistic in ("mean", "median", "std", "p99"):
        saved |= {f"{statistic}_tpot_ms": 0, f"{statistic}_e2el_ms": saved[f"{statistic}_ttft_ms"]}
    (tmp_path / "run.json").write_text(json.dumps(saved))
    report = predict_server(tmp_path, tries={"rate": 5})
    [point] = report.points
    assert point.figures["tpot_p50_ms"].value is None and point.figures["ttft_p50_ms"].value > 1
    assert "TPOT ~" not in view(report).answer


def test_the_next_run_is_long_enough_to_learn_from(tmp_path):
    report = predict_server(write_result(tmp_path / "run.json", math.inf, 5), tries={"rate": 1, "requests": 1})
    assert "--request-rate 1 --num-prompts 30 " in report.next_run.command
