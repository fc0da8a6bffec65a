"""`trtllm-bench`: its JSON report, and the text of old and new releases."""

import pytest

from inferaudit.errors import DamagedFile
from inferaudit.results.formats import trtllm_bench
from inferaudit.results.formats.text import printed
from inferaudit.results.latencies import latencies_of
from tests.results.documents import read
from tests.runs.test_files import collect, put

REPORT = {
    "engine": {"model": "org/m", "engine_dir": "None", "version": "0.20.0", "backend": "Pytorch"},
    "world_info": {"tp_size": 2, "ep_size": None, "max_batch_size": 512, "kv_cache_percentage": 90.0},
    "request_info": {"num_requests": 1000, "avg_input_length": 300.0, "avg_output_length": 100.0},
    "performance": {
        "total_latency_ms": 50000.00001,
        "request_throughput_req_s": 20.0,
        "system_output_throughput_tok_s": 2000.0,
        "system_total_throughput_tok_s": 8000.0,
        "output_throughput_per_gpu_tok_s": 1000.0,
        "request_latency_percentiles_ms": {"p50": 3100.0, "p99": 3400.0, "maximum": 3500.0},
    },
}
SETUP = """= PYTORCH BACKEND
Model:\t\t\torg/m
TensorRT-LLM Version:\t0.20.0
Number of requests:             1000
Average Input Length (tokens):  300.0000
Average Output Length (tokens): 100.0000
TP Size:                2
EP Size:                None
Max Runtime Batch Size: 512
KV Memory Percentage:   90.00%
"""
RESULTS = """= PERFORMANCE OVERVIEW
Request Throughput (req/sec):                     20.0000
Total Output Throughput (tokens/sec):             2000.0000
Total Token Throughput (tokens/sec):              8000.0000
Total Latency (ms):                               50000.0000
Per GPU Output Throughput (tps/gpu):              1000.0000
[Latency] P50    : 3100.0000
[Latency] P99    : 3400.0000
"""


def test_the_report():
    run = read(trtllm_bench, REPORT).run
    assert (run.model, run.output_throughput, run.input_tokens, run.e2e_p99_ms) == ("org/m", 2000, 300000, 3400)
    assert run.parameters == {
        "engine": "trtllm",
        "backend": "Pytorch",
        "version": "0.20.0",
        "tp_size": 2,
        "max_batch_size": 512,
        "kv_cache_fraction": 0.9,
        "input_len": 300,
        "output_len": 100,
    }


@pytest.mark.parametrize("prefix", ["", "0: "])
def test_the_text_says_what_the_report_does(prefix):
    (parsed,) = printed.read("t", "".join(f"{prefix}{line}\r\n" for line in (SETUP + RESULTS).splitlines()))
    assert parsed.run == read(trtllm_bench, REPORT).run.model_copy(update={"duration_s": 50})


@pytest.mark.parametrize("label", ["Token Throughput", "Total Token Throughput"])
def test_the_one_token_rate_of_old_releases_counts_outputs(label):
    results = f"{label} (tokens/sec):\t2000.0000\nRequest Throughput (req/sec):\t20.0000\n"
    results += "Total Latency (ms):\t50000.0000\nAverage time-to-first-token (ms): 47.5000\n"
    (parsed,) = printed.read("t", SETUP + results)
    assert (parsed.run.output_throughput, latencies_of(parsed, None)) == (2000, {"ttft_mean_ms": 47.5})
    assert printed.read("t", SETUP + results.replace("2000.", "8000."))[0].run.output_throughput is None


def test_an_excerpt_gives_the_counts_and_takes_no_settings_from_the_run_before():
    _, excerpt = printed.read("t", SETUP + RESULTS + RESULTS)
    run = excerpt.run
    assert (run.model, run.completed, run.input_tokens, run.output_tokens) == (None, 1000, 300000, 100000)


@pytest.mark.parametrize(
    ("in_flight", "limit", "described"),
    [(63.4, 64, {}), (0.9999, 1, {}), (99.1, 100, {}), (57.3, None, {"in_flight": 57}), (510.0, None, {})],
)
def test_the_concurrency_shows_in_the_requests_in_flight(in_flight, limit, described):
    requests = REPORT["request_info"] | {"avg_num_concurrent_requests": in_flight}
    parsed = read(trtllm_bench, REPORT | {"request_info": requests})
    assert (parsed.run.parameters.get("max_concurrency"), parsed.described) == (limit, described)


def test_a_text_and_its_report_are_one_run_and_a_crash_is_none(tmp_path):
    put(tmp_path / "a.json", REPORT)
    put(tmp_path / "a.txt", SETUP + RESULTS)
    put(tmp_path / "crashed.txt", SETUP)
    found = collect(tmp_path)
    assert ([run.path[-6:] for run in found.runs], found.findings.listed()) == (["a.json"], [])
    assert len(printed.read("t", SETUP + SETUP + RESULTS + SETUP)) == 1


@pytest.mark.parametrize("text", [RESULTS.partition("000.0000\nPer")[0], RESULTS.replace("2000.0", "2x")])
def test_a_damaged_figure_is_refused(text):
    with pytest.raises(DamagedFile):
        printed.read("t", text)
