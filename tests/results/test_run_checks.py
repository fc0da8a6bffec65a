"""Warnings for runs that are not what they seem, and silence for healthy ones."""

import heapq
import json

import numpy as np
import pytest

import inferaudit
from inferaudit.ingest import audit
from inferaudit.results.checks import review
from inferaudit.results.formats import sglang, vllm
from inferaudit.results.formats.aiperf import summary as aiperf_summary
from inferaudit.results.latencies import latencies_of
from inferaudit.runtime.decode.documents import parse_documents
from tests.results.documents import DETAILS, SGLANG, VLLM, read, values

TOTALS = {"duration": 40.0, "completed": 200, "total_output_tokens": 30_000, "output_throughput": 750.0}
LATENCIES = {"mean_ttft_ms": 270.0, "median_ttft_ms": 260.0, "mean_tpot_ms": 25.0, "median_tpot_ms": 25.0}
LATENCIES |= {"mean_itl_ms": 25.0, "median_itl_ms": 24.0}
HEALTHY = {
    vllm: VLLM | TOTALS | LATENCIES | {"num_prompts": 200},
    sglang: SGLANG | TOTALS | LATENCIES | {"total_output_tokens_retokenized": 29_000},
}


@pytest.mark.parametrize("reader", [vllm, sglang])
@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({}, []),
        ({"median_ttft_ms": 0.0}, ["zero_ttft"]),
        ({"median_ttft_ms": 0.0, "mean_ttft_ms": 0.0}, ["zero_ttft"]),
        ({"total_output_tokens": 50}, ["little_text"]),
        ({"total_output_tokens": 200}, []),  # a benchmark of prefill alone
        ({"median_itl_ms": 0.03}, ["token_bursts"]),
        ({"median_itl_ms": 0.0}, ["token_bursts"]),
        ({"mean_itl_ms": 400.0, "mean_tpot_ms": 400.0, "median_tpot_ms": 400.0}, []),  # prefills stall decoding
        ({"mean_itl_ms": 250.0, "median_itl_ms": 250.0}, ["token_bursts"]),
        ({"mean_itl_ms": 150.0, "median_itl_ms": 150.0, "accept_length": 6, "spec_decode_num_drafts": 9}, []),
        ({"median_tpot_ms": 0.01, "mean_tpot_ms": 0.01, "median_itl_ms": 0.01, "mean_itl_ms": 0.01}, ["token_bursts"]),
        ({"request_rate": 25.0, "max_concurrency": 20}, ["client_queueing"]),
        ({"request_rate": 5.5, "max_concurrency": 20}, []),
        ({"request_rate": 25.0, "max_concurrency": 200}, []),
        ({"request_rate": 25.0, "mean_e2el_ms": 20_000.0, "std_e2el_ms": 9000.0}, []),  # the server is overloaded
    ],
)
def test_summaries(reader, change, codes):
    assert list(read(reader, HEALTHY[reader] | change).warnings) == codes


def test_a_slow_client_without_a_limit():
    slow = HEALTHY[vllm] | {"request_rate": 25.0, "mean_e2el_ms": 4000.0, "std_e2el_ms": 200.0}
    assert list(read(vllm, slow).warnings) == ["client_queueing"]
    assert not read(vllm, slow | {"ramp_up_strategy": "linear"}).warnings
    # The failed request may have hung.
    assert list(read(vllm, slow | {"num_prompts": 201}).warnings) == ["failed_requests"]


def test_text_that_did_not_come():
    assert list(read(sglang, HEALTHY[sglang] | {"total_output_tokens_retokenized": 900}).warnings) == ["little_text"]
    short = HEALTHY[sglang] | {"total_output_tokens": 400, "random_output_len": 1024}
    assert list(read(sglang, short | {"dataset_name": "random"}).warnings) == ["little_text"]
    assert not read(sglang, short | {"dataset_name": "sharegpt"}).warnings
    assert list(read(vllm, VLLM | DETAILS | {"generated_texts": ["", " ", "a"]}).warnings) == ["little_text"]
    assert not read(vllm, VLLM | DETAILS | {"generated_texts": ["", "a", "a"]}).warnings


def simulated(rng, count, rate, cap, burstiness):
    """A client with gamma arrivals and `cap` slots, and latencies with a long tail. Also return the starts."""
    due = np.cumsum(rng.gamma(burstiness, 1 / (rate * burstiness), count))
    latencies, slots, starts = rng.lognormal(1, 0.8, count), [0.0] * (cap or count), []
    for time, latency in zip(due, latencies, strict=True):
        starts.append(max(time, heapq.heappop(slots)))
        heapq.heappush(slots, starts[-1] + latency)
    result = VLLM | {"num_prompts": count, "completed": count, "total_output_tokens": 100 * count}
    result |= {"request_rate": rate, "max_concurrency": cap, "burstiness": burstiness, "duration": max(slots)}
    return result | {"mean_e2el_ms": latencies.mean() * 1e3, "std_e2el_ms": latencies.std() * 1e3}, starts


def test_chance_is_not_client_queueing():
    rng = np.random.default_rng(0)
    for count in (5, 20, 200):
        for rate, cap, burstiness in [(0.5, None, 1), (50, None, 1), (2, None, 0.2), (2, 64, 1)] * 15:
            result, starts = simulated(rng, count, rate, cap, burstiness)
            assert not read(vllm, result | {"start_times": starts}).warnings, result
    for _ in range(20):  # twice the rate that 16 slots allow
        assert "client_queueing" in read(vllm, simulated(rng, 400, 8.5, 16, 1)[0]).warnings


def test_start_times_show_the_rate():
    result = VLLM | {"request_rate": 10.0, "duration": 30.0, "start_times": [100.0, 110.0, 120.0]}
    assert "not the 10 asked for" in read(vllm, result).warnings["client_queueing"]


@pytest.mark.parametrize("asked", [-1, 0, "-1", "0"])
def test_all_prompts_of_a_dataset(asked):
    run = read(vllm, VLLM | {"num_prompts": asked, "failed": 1}).run
    assert (run.requests, run.completed, run.failed) == (4, 3, 1)
    assert read(vllm, VLLM | {"num_prompts": asked}).run.requests is None


def test_shared_prefix_settings_count_only_with_their_dataset():
    settings = {"gsp_num_groups": 2, "gsp_prompts_per_group": 128, "gsp_system_prompt_len": 2048, "gsp_ordered": True}
    used = read(sglang, SGLANG | settings | {"dataset_name": "generated-shared-prefix"})
    unused = read(sglang, SGLANG | settings | {"dataset_name": "random"})
    assert used.run.parameters == settings | {"dataset_name": "generated-shared-prefix"}
    assert unused.run.parameters == {"dataset_name": "random"}
    assert not [name for name in values(used) | values(unused) if "gsp" in name]


def aiperf(**members):
    summary = {"input_config": {}, "request_count": {"avg": 12.0}} | members
    (document,) = parse_documents("s.json", json.dumps(summary))
    review.check_run(parsed := aiperf_summary.parse(document))
    return parsed


def test_a_cancelled_aiperf_run_is_broken():
    assert not aiperf(was_cancelled=False, is_complete=True).warnings
    assert list(aiperf(was_cancelled=True).warnings) == list(aiperf(is_complete=False).warnings) == ["run_cancelled"]
    assert "run_cancelled" in review.BROKEN


def test_aiperf_keeps_every_latency_statistic():
    parsed = aiperf(
        time_to_first_token={"unit": "s", "avg": 0.2, "std": 0.1, "p90": 0.3, "max": None},
        inter_token_latency={"unit": "ms", "avg": 20, "p75": 22},
        inter_chunk_latency={"unit": "ms", "avg": 21, "p50": 0.02},
    )
    expected = {"ttft_mean_ms": 200, "ttft_std_ms": 100, "ttft_p90_ms": 300, "tpot_mean_ms": 20, "tpot_p75_ms": 22}
    assert latencies_of(parsed, None).items() >= expected.items()
    assert values(parsed)["aiperf.inter_chunk_latency.median_ms"] == 0.02
    assert list(parsed.warnings) == ["token_bursts"]


def test_runs_stored_without_the_checks_get_them_in_compare(tmp_path, monkeypatch):
    results = [HEALTHY[sglang], HEALTHY[sglang] | {"tag": "b", "total_output_tokens_retokenized": 0}]
    results += [HEALTHY[sglang] | {"request_rate": 25.0, "max_concurrency": 20}]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, results)))
    monkeypatch.setattr(audit, "PARSER_VERSION", 1)
    monkeypatch.setattr(review, "check_summary", lambda *_: {})
    assert not inferaudit.ingest_files([tmp_path / "r.jsonl"], tmp_path / "store").finding_counts
    monkeypatch.undo()
    counts = inferaudit.compare_runs(tmp_path / "store").finding_counts
    assert (counts["little_text"], counts["client_queueing"]) == (1, 1)


def test_healthy_public_runs_get_no_warning(corpus, tmp_path):
    folders = [*(corpus / "predict").glob("*/"), corpus / "benchmarks" / "aiperf"]
    report = inferaudit.ingest_files(folders, tmp_path / "store")
    assert len(report.runs) > 100
    assert not report.finding_counts.keys() & {"little_text", "zero_ttft", "client_queueing", "token_bursts"}
