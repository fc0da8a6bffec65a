"""Printed tables, auto_tune, `vllm bench throughput` and LLMPerf, and the table of formats."""

import json

import pytest

from inferaudit import audit_regime, ingest_files
from inferaudit.errors import DamagedFile
from inferaudit.results.formats import guidellm, inference_perf, llmperf, vllm_throughput
from inferaudit.results.formats.known import find_format
from inferaudit.results.formats.text import printed
from inferaudit.results.latencies import latencies_of
from inferaudit.results.slo import Slo
from tests.results.documents import SGLANG, VLLM, everything, read, values
from tests.runs.test_files import collect, put


def table(duration=30.0):
    return f"""============ Serving Benchmark Result ============
Successful requests:                     150
Failed requests:                         0
Maximum request concurrency:             8
Benchmark duration (s):                  {duration:.2f}
Total input tokens:                      45000
Total generated tokens:                  18000
Request throughput (req/s):              {150 / duration:.2f}
Request goodput (req/s):                 {150 / duration:.2f}
Output token throughput (tok/s):         {18000 / duration:.2f}
Peak output token throughput (tok/s):    9000.00
---------------Time to First Token----------------
Mean TTFT (ms):                          140.10
Median TTFT (ms):                        131.00
P99 TTFT (ms):                           322.50
P99.9 TTFT (ms):                         400.25
==================================================
"""


SGLANG_TABLE = """============ Serving Benchmark Result ============
Backend:                                 sglang
Traffic request rate:                    4.0
Max reqeuest concurrency:                not set
Successful requests:                     40
Benchmark duration (s):                  10.00
Total generated tokens:                  4000
Total generated tokens (retokenized):    3990
Request throughput (req/s):              4.00
Mean E2E Latency (ms):                   900.00
Median E2E Latency (ms):                 800.00
"""
OFFLINE = {"elapsed_time": 50.0, "num_requests": 400, "total_num_tokens": 180000}
OFFLINE |= {"requests_per_second": 8.0, "tokens_per_second": 3600.0}
OFFLINE_LINE = "Throughput: 8.00 requests/s, 3600.00 total tokens/s, 400.00 output tokens/s\n"
ROW = {"error_code": None, "ttft_s": 0.5, "end_to_end_latency_s": 1.5, "number_output_tokens": 11}
ROWS = [ROW, ROW, ROW | {"error_code": 429, "error_msg": "MARKER", "ttft_s": 0}]
LLMPERF = {"model": "org/m", "mean_input_tokens": 400, "num_concurrent_requests": 4, "timestamp": 1773480000}
LLMPERF |= {"results_num_completed_requests": 2, "results_num_requests_started": 3, "results_number_errors": 1}
LLMPERF |= {"results_num_completed_requests_per_min": 30.0, "results_ttft_s_quantiles_p99": 0.5}
LLMPERF |= {"results_ttft_s_stddev": 0.01, "results_inter_token_latency_s_quantiles_p99": 0.136}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (VLLM, "vllm"),
        (SGLANG, "sglang"),
        (OFFLINE, "vllm_throughput"),
        (LLMPERF, "llmperf"),
        (ROWS, "llmperf"),
        ({"load_summary": {}}, "inference_perf"),
        ({"benchmarks": [{"metrics": {}}]}, "guidellm"),
        (f"[job] start\n{table()}", "printed"),
        ({"completed": True}, None),
        ('print("Successful requests:", done, "Benchmark duration (s):")', None),
    ],
)
def test_a_format_is_told_from_the_first_bytes(content, name):
    found = find_format("a", (content if isinstance(content, str) else json.dumps(content)).encode())
    assert (found and found.name) == name


@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: f"Successful requests: 3 of my 4 tries\n```\n{text}```\nMean TTFT (ms): 9",
        lambda text: text.replace("\n", "\r\n\r\n").upper(),
        lambda text: "".join(f"[pod/a] INFO \x1b[32m{line}\x1b[0m\n" for line in text.splitlines()),
        lambda text: text.replace(" ", "\xa0").replace("45000", "45,000"),
        lambda text: "\n".join(text.splitlines()[1:-1]),
    ],
)
def test_a_table_is_the_same_however_it_was_pasted(pasted):
    (parsed,), (clean,) = printed.read("t", pasted(table())), printed.read("t", table())
    assert everything(parsed) == everything(clean)
    assert (clean.run.input_tokens, clean.run.output_throughput, clean.run.ttft_p99_ms) == (45000, 600, 322.5)
    assert values(clean)["vllm.time_to_first_token.p99.9_ms"] == 400.25


def test_each_table_has_the_settings_printed_before_it():
    start = "Namespace(model='org/m', dataset_name='random', random_input_len=300, header='MARKER')\n"
    dated = table(20).replace("Successful", "2026-03-01T10:00:00Z Successful")
    runs = printed.read("t", f"{SGLANG_TABLE}{start}Traffic request rate: inf\n{table()}{dated}")
    assert [(p.run.format, p.run.model, p.line, p.run.parameters.get("request_rate")) for p in runs] == [
        ("sglang", None, 1, 4),
        ("vllm", "org/m", 14, "inf"),
        ("vllm", None, 31, None),
    ]
    assert (runs[0].run.e2e_p50_ms, runs[1].run.parameters["random_input_len"], runs[2].date.month) == (800, 300, 3)
    assert "MARKER" not in everything(runs[1])


@pytest.mark.parametrize(
    ("text", "reason", "line"),
    [
        (table().partition("Benchmark duration")[0], "cut short", 1),
        (table().partition("2.50")[0], "middle of a figure", 15),
        (table().replace("131.00", "131,00"), "should be a number", 14),
        (table().replace("Median TTFT", "Mean TTFT"), "twice", 14),
    ],
)
def test_a_damaged_table_is_refused(text, reason, line):
    with pytest.raises(DamagedFile, match=reason) as raised:
        printed.read("t", text)
    assert raised.value.line == line


def test_a_log_beside_its_saved_result_is_one_run(tmp_path):
    saved = {"num_prompts": 150, "completed": 150, "duration": 30.001}
    put(tmp_path / "in/a.json", VLLM | saved | {"total_input_tokens": 45000, "total_output_tokens": 18000})
    put(tmp_path / "in/offline.json", OFFLINE)
    ingest_files(tmp_path / "in", tmp_path / "store")
    put(tmp_path / "in/client.log", table() + table(20) + OFFLINE_LINE)
    assert [run.duration_s for run in ingest_files(tmp_path / "in", tmp_path / "store").runs] == [20]
    assert [found.summary.duration_s for found in collect(tmp_path / "in").runs] == [30.001, 20, 50]
    put(tmp_path / "in/client.log", table())
    assert not ingest_files([tmp_path / "in/a.json", tmp_path / "in/client.log"], tmp_path / "named").findings


def test_a_damaged_log_does_not_fail_the_results_beside_it(tmp_path):
    put(tmp_path / "in/client.log", table().partition("Benchmark duration")[0])
    assert [finding.severity for finding in collect(tmp_path / "in").findings.listed()] == ["error"]
    put(tmp_path / "in/a.json", VLLM)
    assert [finding.severity for finding in collect(tmp_path / "in").findings.listed()] == ["warning"]
    assert [finding.severity for finding in ingest_files(tmp_path / "in", tmp_path / "store").findings] == ["warning"]


@pytest.fixture
def tuned(tmp_path):
    folder = tmp_path / "2026_03_01_10_30"
    for mns, mbbt, duration in ((128, 512, 30), (256, 512, 20), (128, 1024, 29), (256, 1024, 15)):
        put(folder / f"bm_log_{mns}_{mbbt}_requestrate_inf.txt", table(duration))
    put(folder / "bm_log_512_512_requestrate_inf.txt", "Traceback (most recent call last):\n")
    put(folder / "bm_log_BEST_PROFILE.txt", table(90))
    passed = "max_num_seqs: 256, max_num_batched_tokens: 1024, request_rate: inf, "
    passed += "e2el: 90.5, throughput: 10.00, goodput: 9.50"
    missed = "max_num_seqs: 512, max_num_batched_tokens: 512 does not meet latency requirement 500"
    put(folder / "result.txt", f"hash:abc\n{passed}\n{missed}\nbest_max_num_seqs: 256\n")
    return folder


def test_auto_tune(tuned, tmp_path):
    report = ingest_files(tuned, tmp_path / "store")
    assert (len(report.runs), report.finding_counts) == (4, {"sweep_failure": 1})
    assert {str(run.date)[:10] for run in report.runs} == {"2026-03-01"}
    assert "mns256_mbbt1024" in audit_regime(tuned).best_config.config_id


def test_auto_tunes_result_alone(tuned, tmp_path):
    (run,) = ingest_files(tuned / "result.txt", tmp_path / "store").runs
    assert (run.parameters["max_num_seqs"], run.e2e_p99_ms, run.goodput) == (256, 90.5, 9.5)


def test_offline_throughput_counts_prompts_too():
    parsed = read(vllm_throughput, OFFLINE)
    assert (parsed.run.request_throughput, parsed.run.output_throughput) == (8, None)
    assert values(parsed)["vllm.total_token_throughput"] == 3600
    assert printed.read("t", OFFLINE_LINE)[0].run.output_throughput == 400


def test_llmperfs_inter_token_latency_is_not_tpot():
    parsed = read(llmperf, LLMPERF)
    run = parsed.run
    assert (run.duration_s, run.ttft_p99_ms, run.tpot_p99_ms, run.parameters["max_concurrency"]) == (4, 500, None, 4)
    assert (values(parsed)["vllm.time_to_first_token.std_ms"], parsed.date.year) == (10, 2026)
    assert set(latencies_of(parsed, None)) == {"ttft_p99_ms", "ttft_std_ms"}
    failed = {"results_num_completed_requests": 0, "results_ttft_s_mean": float("nan")}
    assert list(read(llmperf, LLMPERF | failed).warnings) == ["all_failed"]


def test_llmperfs_requests_alone():
    parsed = read(llmperf, ROWS)
    run = parsed.run
    assert (run.completed, run.failed, run.tpot_p50_ms, run.output_tokens, run.duration_s) == (2, 1, 100, 22, None)
    assert parsed.requests["error_type"][2] == "rate_limited"
    assert "MARKER" not in everything(parsed)


def test_llmperfs_two_files_are_one_run(tmp_path):
    put(tmp_path / "in/m_summary.json", LLMPERF)
    put(tmp_path / "in/m_individual_responses.json", ROWS)
    (run,) = ingest_files(tmp_path / "in", tmp_path / "store").runs
    assert (run.request_throughput, run.tpot_p50_ms) == (0.5, 100)
    assert [found.good for found in collect(tmp_path / "in", slo=Slo(ttft_ms=600)).runs] == [2]
    put(tmp_path / "in/m_individual_responses.json", json.dumps(ROWS)[:-9])
    (finding,) = ingest_files(tmp_path / "in", tmp_path / "other").findings
    assert (finding.code, finding.path.endswith("responses.json")) == ("damaged_file", True)


def test_llmperfs_requests_alone_are_a_run(tmp_path):
    put(tmp_path / "m_individual_responses.json", ROWS)
    (found,) = collect(tmp_path, slo=Slo(ttft_ms=600)).runs
    assert (found.summary.tpot_p50_ms, found.summary.request_throughput, found.good) == (100, None, 2)


def test_guidellms_warm_up_is_not_measured():
    rows = [
        {"request_start_time": at, "request_latency": 0.9, "output_tokens": 2}
        | {"time_to_first_token_ms": 50.0 if 2 <= at < 8 else 800.0}
        for at in range(10)
    ]
    metrics = {"request_totals": {"successful": 6, "errored": 0}, "requests_per_second": {}}
    benchmark = {"start_time": 2, "end_time": 8, "metrics": metrics, "requests": {"successful": rows}}
    parsed = read(guidellm, {"benchmarks": [benchmark]})
    assert (parsed.requests.height, parsed.run.ttft_p99_ms, parsed.warnings) == (6, 50, {})


def test_inference_perf_0_7():
    successes = {"count": 500, "prompt_tokens": {"total": 50001, "mean": 100}}
    report = {"benchmark_time_seconds": 50, "successes": successes, "failures": {"count": 0}}
    load = {"requested_rate": 500, "achieved_rate": 10}
    parsed = read(inference_perf, report | {"load_summary": load | {"concurrency": 8}})
    assert (parsed.run.parameters, parsed.run.input_tokens, parsed.warnings) == ({"max_concurrency": 8}, 50001, {})
    assert "client_queueing" in read(inference_perf, report | {"load_summary": load}).warnings


def test_inference_perfs_reports_repeat_each_other():
    names = [f"{part}_lifecycle_metrics.json" for part in ("stage_0", "summary", "adapter_a_stage_0", "adapter_a")]
    for first in range(4):
        assert set(inference_perf.repeats(names[first:])) == set(names[first + 1 :])


@pytest.mark.parametrize("missing", ["N/A", "nan", "inf", "-"])
def test_a_missing_figure_loses_only_itself(missing):
    (parsed,) = printed.read("t", table().replace("322.50", missing).replace("30.00", missing))
    assert (parsed.run.ttft_p50_ms, parsed.run.ttft_p99_ms, parsed.run.duration_s) == (131, None, 30)


def test_sglang_1_prints_its_arguments_under_another_name():
    (parsed,) = printed.read("t", f"TrafficArgs(model='org/m', dataset_name='sharegpt')\n{SGLANG_TABLE}")
    assert (parsed.run.model, parsed.run.parameters["dataset_name"]) == ("org/m", "sharegpt")


def test_input_len_replaces_the_random_length():
    given = "dataset_name='random', random_input_len=1024, random_output_len=120, input_len=300, output_len=None"
    parameters = printed.read("t", f"Namespace({given})\n{table()}")[0].run.parameters
    assert [parameters.get(key) for key in ("random_input_len", "random_output_len", "input_len")] == [300, 120, None]


def test_an_llmperf_answer_without_content_has_no_ttft():
    parsed = read(llmperf, [ROW, *[ROW | {"ttft_s": 0, "number_output_tokens": 1}] * 2])
    assert (parsed.run.ttft_p50_ms, "empty_completions" in parsed.warnings) == (500, True)


@pytest.mark.parametrize("tokens", [1000, 3000])
def test_inference_perfs_tokens_are_those_of_its_throughput(tokens):
    successes = {"count": 10, "output_len": {"mean": 100}, "output_tokens": {"total": 3000}}
    successes["throughput"] = {"requests_per_sec": 1, "output_tokens_per_sec": tokens / 10}
    report = {"load_summary": {}, "successes": successes, "failures": {"count": 0}}
    assert read(inference_perf, report).run.output_tokens == tokens
