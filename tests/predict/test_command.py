"""`inferaudit predict`: what it takes, refuses and says."""

import json
import math
import shlex

import pytest

from inferaudit import InputError, ingest_files, predict_server
from inferaudit.predict.inputs.tries import checked, from_flags
from inferaudit.predict.report import FIGURES
from tests.predict.known_server import result, write_result


@pytest.fixture
def run(tmp_path):
    return write_result(tmp_path / "runs/low.json", 4.0, requests=30)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["rate=2,4.5,inf"], {"rate": [2, 4.5, math.inf]}),
        (["Request-Rate = 2, 4", "RATE=8,2"], {"rate": [2, 4, 8]}),
        (["rate=6,mns=64,128"], {"rate": [6], "mns": [64, 128]}),
        (["--max-num-seqs=8", "max_num_batched_tokens=512"], {"mns": [8], "mbbt": [512]}),
        (["max-concurrency=4,None,unlimited"], {"concurrency": [4, None]}),
        (["KV-tokens=5e4,100000", "num-prompts=10.0"], {"kv_tokens": [50_000, 100_000], "requests": [10]}),
    ],
)
def test_tries_are_read_as_people_type_them(texts, expected):
    assert checked(from_flags(texts)) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--try rate", "takes KEY=VALUE"),
        ("--try tp=2", "not 'tp'"),
        *((f"--try rate={value}", "requests a second, or inf") for value in ("0", "-1", "nan", "fast")),
        *((f"--try mns={value}", "whole number") for value in ("0", "1.5", "inf")),
        ("--try requests=100001", "to 100,000"),
        ("--try mbbt=2,048", "a comma separates values"),
        ("--try kv_tokens=491,200", "a comma separates values"),
        (" ".join(f"--try {key}=1,2,3,4,5,6" for key in ("rate", "mns", "requests", "concurrency")), "1,296 points"),
        ("--slo ttft=500 --try mns=1,2,3,4,5,6,7,8 --try mbbt=11,12,13,14,15,16,17", "at most 50"),
        ("--try mns=4096", "MNS 4096 above MBBT 2048"),
        ("--mns 0", "at least 1"),
        ("--trace-name a", "goes with --trace"),
        ("--trace-column time=t", "goes with --trace"),
        ("--bench-cmd x", "go with --plan-sweep"),
        ("--plan-sweep out", "Give one, such as --slo"),
    ],
)
def test_bad_flags_are_refused(cli, run, flags, message, monkeypatch):
    monkeypatch.chdir(run.parents[1])
    ended = cli("predict", run, *flags.split())
    assert ended.code == 2
    assert message in " ".join(ended.err.split())


def test_a_grid_keeps_its_order_and_leaves_out_what_vllm_refuses(cli, run):
    ended = cli("predict", run, "--try", "mns=16,4096,4", "--try", "rate=6,inf", "--json")
    report = json.loads(ended.out)
    assert ended.code == 0
    settings = [point["settings"] for point in report["points"]]
    assert [(each["mns"], each["rate"]) for each in settings] == [(16, 6), (16, None), (4, 6), (4, None)]
    assert {(each["mbbt"], each["requests"]) for each in settings} == {(2048, 30)}
    assert report["finding_counts"]["point_left_out"] == 1
    tpot = report["points"][0]["figures"]["tpot_p50_ms"]
    assert tpot["interval"]["low"] < result(6.0, 30, mns=16)["median_tpot_ms"] < tpot["interval"]["high"]


def test_without_tries_it_gives_a_curve_and_asks_for_a_high_load(run):
    report = predict_server(run)
    assert [point.settings.rate for point in report.points] == [1, 2, 3, 4, 6, 8]
    assert "--request-rate inf" in report.next_run.command
    assert "--random-input-len 200 --random-output-len 30" in report.next_run.command
    columns = report.to_polars().columns
    assert all(f"predicted_{name}_low" in columns and name not in columns for name in FIGURES)


def test_after_a_busy_run_it_asks_for_a_low_load(tmp_path):
    report = predict_server(write_result(tmp_path / "a.json", math.inf, requests=30), tries={"requests": 40})
    words = shlex.split(report.next_run.command)
    assert float(words[words.index("--request-rate") + 1]) < result(math.inf, 30)["request_throughput"] / 3


def test_the_terminal_marks_predictions_and_assumptions(cli, run):
    text = " ".join(cli("predict", run, "--try", "rate=5").out.split())
    assert text.startswith("Predicted at rate 5: ~")
    assert "a KV cache that never fills" in text
    assert "The fit reproduces its run" in text


def test_the_highest_output_is_given_with_limits_that_no_point_varies(cli, run):
    text = " ".join(cli("predict", run, "--try", "mns=16", "--try", "rate=2,5").out.split())
    assert "tok/s, at rate 5, MNS 16, MBBT 2048." in text.partition("The fit")[0]


def test_another_engine_is_named_in_the_answer_and_gets_no_vllm_sweep(cli, run, tmp_path):
    flags = "predict", run, "--label", "engine=sglang", "--try", "rate=5"
    assert "the server is sglang" in cli(*flags).out.partition("Next step")[0]
    assert "writes a vLLM sweep" in cli(*flags, "--slo", "ttft=500", "--plan-sweep", tmp_path / "sweep").err


def test_a_trace_gives_its_own_rate_count_and_lengths(run, tmp_path):
    rows = ({"timestamp": 500 * n, "input_length": 250, "output_length": 15, "hash_ids": [n]} for n in range(1, 42))
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    ingest_files(tmp_path / "trace.jsonl", tmp_path / "store")
    [point] = predict_server(run, trace=tmp_path / "store", tries={"mns": 8}).points
    assert (point.settings.rate, point.settings.requests) == (2, 41)
    assert point.figures["output_throughput"].value == pytest.approx(30, rel=0.1)
    with pytest.raises(InputError, match="only 41 requests"):
        predict_server(run, trace=tmp_path / "store", tries={"requests": 42})


def test_a_second_run_reuses_the_fit_and_the_points(cli, run, tmp_path):
    flags = "predict", run, "--try", "rate=1,2,3,4,inf", "--json", "--work-dir", tmp_path / "work"
    first, second = cli(*flags), cli(*flags)
    assert json.loads(first.out) | {"made": None} == json.loads(second.out) | {"made": None}
    assert int(second.err.partition("Reused ")[2].split()[0]) >= 6
