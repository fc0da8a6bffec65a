"""Runs that flatter or mislead get a warning, and their healthy look-alikes do not."""

from pathlib import Path

import pytest

from inferaudit import audit_regime, compare_runs, ingest_files
from inferaudit.compare.view import view
from inferaudit.runs.groups.group import MISLEADING
from tests.runs.made import put, result, server_log

COLD = result(26, n=64, users=8, ttft=(30, 6400), mean_ttft_ms=820)
TAIL = {"ttft_p99": 1000}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def warned(report):
    """The names of the files that have each warning."""
    found = {}
    for finding in report.findings:
        if finding.code in (*MISLEADING, "few_requests"):
            found.setdefault(finding.code, set()).add(Path(finding.path).stem)
    return found


def test_every_command_warns_of_a_cold_start():
    put("b/first.json", COLD)
    ingest_files("b", store="s")
    for report in (compare_runs(paths="b"), compare_runs(store="s"), audit_regime("b")):
        assert warned(report) == {"cold_start": {"first"}}
    assert "a median of 30 ms but a p99 of 6,400 ms" in compare_runs(paths="b").findings[0].message


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(result(20, n=64, users=8, ttft=(30, 1500)), id="a short stall"),
        pytest.param(result(60, users=128, prompt=8000, ttft=(300, 20_000)), id="a burst of long prompts"),
        pytest.param(result(40, n=64, users=10, ttft=(30, 2500)), id="a wait for another answer to end"),
        pytest.param(result(125, rate=5, ttft=(490, 23_000), mean_ttft_ms=5400), id="an overloaded queue"),
        pytest.param(result(160, users=8, ttft=(30, 6400), mean_ttft_ms=820), id="waits all through the run"),
    ],
)
def test_other_long_tails_are_no_cold_start(saved):
    put("b/run.json", saved)
    assert warned(compare_runs(paths="b")) == {}


@pytest.mark.parametrize(
    ("speeds", "lines"),
    [((2900, 702, 699), [2]), ((702, 699, 400), [4]), ((702, 699, 780), []), ((2900, 702), []), ((2900, 900, 500), [])],
)
def test_an_outlier_needs_fellows_that_agree(speeds, lines):
    put("t.csv", "run,tok_s\n" + "".join(f"{number},{speed}\n" for number, speed in enumerate(speeds)))
    report = compare_runs(paths="t.csv", columns={"output_throughput": "tok_s", "repetition": "run"})
    assert [finding.line for finding in report.findings if finding.code == "outlier_repeat"] == lines


def test_a_concurrency_that_was_never_reached_is_no_capacity():
    for users, seconds in [(12, 50), (24, 31.2), (48, 31.0), (96, 31.1)]:
        put(f"b/c{users}.json", result(seconds, n=24, users=users, answer=1500))
    report = compare_runs(paths="b", slo=TAIL)
    assert warned(report) == {"concurrency_not_reached": {"c48", "c96"}}
    assert (report.curves[0].max_rate_point.concurrency, report.curves[0].highest_load_passed) == (24, False)
    assert "At concurrency 48: concurrency not reached." in str(view(report))


def test_a_cap_beside_a_rate_need_not_be_reached():
    put("b/run.json", result(52, n=100, rate=2, users=256))
    assert warned(compare_runs(paths="b")) == {}


@pytest.mark.parametrize(
    ("medians", "tails", "names"),
    [
        ((80, 900, 100, 1200), (2000,) * 4, {"c16", "c32"}),
        ((80, 200, 100, 300), (2000,) * 4, set()),
        ((80,) * 4, (1900, 200, 1900, 300), {"c8", "c16", "c32", "c64"}),
        ((80,) * 4, (1900, 200, 250, 300), set()),
    ],
)
def test_a_sweep_whose_latency_jumps_up_and_down(medians, tails, names):
    for users, ttft in zip((8, 16, 32, 64), zip(medians, tails, strict=True), strict=True):
        put(f"b/c{users}.json", result(1400 / users, users=users, ttft=ttft))
    assert warned(compare_runs(paths="b")) == ({"erratic_sweep": names} if names else {})


@pytest.mark.parametrize(
    ("cache", "arguments", "is_shared"),
    [
        (100_000, {}, True),
        (400_000, {}, False),
        (100_000, {"data_parallel_size": 4}, False),
        (100_000, {"data_parallel_size": "auto"}, True),
        (100_000, {"enable_prefix_caching": False}, False),
    ],
)
def test_more_tokens_in_flight_than_the_cache_holds(cache, arguments, is_shared):
    put("b/run.json", result(16, users=64, prompt=6000))
    size = f"(EngineCore_DP0 pid=9) INFO 05-04 09:00:02 [kv_cache_utils.py:1305] GPU KV cache size: {cache:,} tokens\n"
    put("b/server.log", server_log(**arguments) + size)
    assert warned(compare_runs(paths="b")) == ({"shared_prefixes": {"run"}} if is_shared else {})


@pytest.mark.parametrize(
    ("count", "slo", "verdict", "replicas"),
    [(5, TAIL, None, None), (5, {"ttft_p99": 90}, False, None), (5, {"ttft_p50": 90}, True, 7), (20, TAIL, True, 7)],
)
def test_a_handful_of_requests_can_miss_a_tail_limit_but_not_meet_it(count, slo, verdict, replicas):
    put("r.csv", "rate,n,rps,p50,p99\n" + "".join(f"{rate},{count},{rate},60,120\n" for rate in (1, 4, 16)))
    columns = {"rate": "rate", "completed": "n", "request_throughput": "rps"}
    columns |= {"ttft_p50_ms": "p50", "ttft_p99_ms": "p99"}
    report = compare_runs(paths="r.csv", columns=columns, slo=slo, target_rate=100)
    assert (report.curves[0].points[-1].meets_slo, report.curves[0].replicas) == (verdict, replicas)
    assert ("few_requests" in report.finding_counts) == (replicas is None)


def test_the_cold_runs_of_a_public_project(corpus):
    cold = {"c1_bench", "c2_n1_bench", "c3_bench", "c4_n1_bench", "h5_c4n2_kvfp8_bench", "h6_c4n2_nochunk_bench_run1"}
    assert warned(compare_runs(paths=corpus / "projects/spec-fp8/logs")) == {"cold_start": cold}


@pytest.mark.parametrize("folder", ["benchmarks/vllm", "predict/a40-7b-B", "predict/4090-gptq-mns"])
def test_healthy_public_runs_stay_quiet(corpus, folder):
    assert warned(compare_runs(paths=corpus / folder)) == {}
