"""What `predict` reads: results, the server's settings, recorded steps and traces."""

import json
import math
import random
import shutil
import tarfile
from importlib.resources import files
from pathlib import Path

import polars as pl
import pytest

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.ingest.audit import ingest_files
from inferaudit.predict.inputs.scan import load_inputs
from inferaudit.predict.inputs.steps import MAX_GROUPS, group_steps
from inferaudit.predict.inputs.trace import first_requests, with_hits
from inferaudit.predict.model.measured import MAX_REQUESTS, KnownRequests, Setting, StepGroup
from inferaudit.results.labels import labels_from
from inferaudit.results.tables.columns import columns_from
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from tests.regime.stock_sweep import Sweep, editing, update
from tests.regime.test_parquet import convert

SUMMARY = {
    "model_id": "acme/heron-7b",
    "tokenizer_id": "acme/heron-7b",
    "backend": "openai",
    "num_prompts": 100,
    "request_rate": 5.0,
    "burstiness": 0.5,
    "max_concurrency": None,
    "duration": 25.0,
    "completed": 100,
    "total_input_tokens": 30_000,
    "total_output_tokens": 10_000,
    "output_throughput": 400.0,
    "median_ttft_ms": 80.0,
    "median_tpot_ms": 20.0,
    "median_itl_ms": 19.0,
}
DETAILED = {
    "model_id": "m",
    "tokenizer_id": "m",
    "request_rate": "inf",
    "max_concurrency": 2,
    "duration": 4.0,
    "completed": 3,
    "total_input_tokens": 60,
    "total_output_tokens": 33,
    "input_lens": [10, 20, 30],
    "output_lens": [6, 11, 16],
    "start_times": [102.0, 100.0, 100.5],
    "ttfts": [0.1, 0.2, 0.3],
    "latencies": [0.6, 1.2, 1.8],
    "errors": ["", "", ""],
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, base=SUMMARY, **changes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({k: v for k, v in (base | changes).items() if v is not ...}))
    return path


def write_log(path, model="acme/heron-7b", mbbt=2048, kv="491,200", **arguments):
    lines = [
        "vLLM API server version 0.11.0",
        f"non-default args: { ({'model': model} | arguments)!r}",
        f"Chunked prefill is enabled with max_num_batched_tokens={mbbt}.",
        f"GPU KV cache size: {kv} tokens",
    ]
    Path(path).write_text("".join(f"INFO 10-01 12:00:00 [server.py:1] {line}\n" for line in lines))


def load(*paths, mns=None, mbbt=None, kv_tokens=None, columns=None, label=None, **execution):
    """Return the inputs, and each finding by its code."""
    findings = Findings()
    with start(Execution(workers=1, **execution)) as runner:
        inputs = load_inputs(
            runner,
            paths,
            Options(columns=columns_from(columns), labels=labels_from(label)),
            {"mns": mns, "mbbt": mbbt, "kv_tokens": kv_tokens},
            findings,
        )
    return inputs, {finding.code: finding for finding in findings.listed()}


def sources(inputs, number=0):
    return {name: (own.value, own.source) for name, own in inputs.sources[number].settings.items()}


def test_a_summary_gives_its_load_lengths_and_figures():
    inputs, findings = load(write("a.json"), mns=64, mbbt=4096, kv_tokens=50_000)
    (run,) = inputs.runs
    assert run.setting == Setting(5.0, None, 100, 64, 4096, 50_000)
    assert (run.prompt_tokens, run.answer_tokens, run.burstiness, run.requests) == (300, 100, 0.5, None)
    assert run.figures == {"output_throughput": 400, "ttft_p50_ms": 80, "tpot_p50_ms": 20, "itl_p50_ms": 19}
    assert (inputs.model, inputs.engine, inputs.client_settings["backend"]) == ("acme/heron-7b", "vllm", "openai")
    assert not findings


def test_a_detailed_run_gives_its_requests_in_the_order_of_sending():
    (run,) = load(write("a.json", DETAILED))[0].runs
    assert run.requests == KnownRequests((20, 30, 10), (11, 16, 6), (0, 0.5, 2))
    assert (run.setting.rate, run.setting.concurrency, run.setting.requests) == (math.inf, 2, 3)
    wanted = {"ttft_p25_ms": 150, "e2e_p90_ms": 1680, "tpot_mean_ms": 100, "output_throughput": 33 / 4}
    assert {name: run.figures[name] for name in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(("last_sent", "rate"), [(102.5, 0.8), (100.6, math.inf)])
def test_a_timed_trace_is_no_burst_though_it_saves_a_rate_of_inf(last_sent, rate):
    inputs, findings = load(write("a.json", DETAILED, max_concurrency=None, start_times=[last_sent, 100.0, 100.5]))
    assert (inputs.runs[0].setting.rate, "timed_arrivals" in findings) == (rate, rate < math.inf)


def test_lengths_are_kept_from_a_result_without_the_other_arrays():
    (run,) = load(write("a.json", input_lens=[200, 400] * 50, output_lens=[100] * 100))[0].runs
    assert run.requests == KnownRequests((200, 400) * 50, (100,) * 100)


def test_a_failed_request_is_reported_and_not_replayed():
    arrays = {"input_lens": [10] * 40 + [99], "output_lens": [5] * 40 + [0], "errors": [""] * 40 + ["timeout"]}
    arrays |= {"ttfts": [0.1] * 40 + [0], "latencies": [0.5] * 40 + [0], "start_times": ...}
    arrays |= {"total_input_tokens": 400, "total_output_tokens": 200}
    inputs, findings = load(write("a.json", DETAILED, completed=40, failed=1, **arrays))
    assert inputs.runs[0].requests == KnownRequests((10,) * 40, (5,) * 40)
    assert "high_failure_rate" in findings


def test_a_table_of_your_own_is_read_with_columns():
    Path("runs.csv").write_text("users,n,tin,tout,tps,ttft\n8,100,30000,10000,400,80\n16,100,30000,10000,700,95\n")
    columns = {"concurrency": "users", "completed": "n", "input_tokens": "tin", "output_tokens": "tout"}
    inputs, _ = load("runs.csv", columns=columns | {"output_throughput": "tps", "ttft_p50_ms": "ttft"})
    assert [(run.setting.concurrency, run.figures["ttft_p50_ms"]) for run in inputs.runs] == [(8, 80), (16, 95)]


def test_runs_keep_the_order_of_the_paths_and_copies_count_once():
    write("z.json"), write("more/b.json", median_ttft_ms=26.0), write("more/a.json", median_ttft_ms=27.0)
    shutil.copy("z.json", "more/mns64.json")
    inputs, findings = load("z.json", "more")
    assert [run.path for run in inputs.runs] == ["z.json", "more/a.json", "more/b.json"]
    assert findings["duplicate_run"].path == "more/mns64.json"


def test_what_nothing_states_is_assumed_and_said_to_be():
    inputs, findings = load(write("a.json"))
    assert inputs.runs[0].setting == Setting(5.0, None, 100, 256, 2048, None)
    assert inputs.sources[0].assumed == ["mns", "mbbt", "kv_tokens", "async_scheduling", "block_size"]
    assert "setting_assumed" in findings


@pytest.mark.parametrize(("throughput", "limits"), [(12_000, (256, 2048)), (25e3, (1024, 8192)), (80e3, (2048, 2048))])
def test_an_assumed_limit_is_raised_to_what_the_busiest_run_shows(throughput, limits):
    counts = {"num_prompts": 5000, "completed": 5000, "total_output_tokens": 500_000, "request_rate": "inf"}
    busy = write("busy.json", output_throughput=throughput, duration=500_000 / throughput, **counts)
    inputs, _ = load(write("calm.json"), busy)
    assert {(run.setting.mns, run.setting.mbbt) for run in inputs.runs} == {limits}


def test_a_flag_that_the_run_exceeds_is_kept_with_a_warning():
    inputs, findings = load(write("a.json"), mns=4)
    assert inputs.runs[0].setting.mns == 4
    assert "about 8 requests" in findings["limit_exceeded"].message
    assert "limit_exceeded" in load(write("b.json", DETAILED), mns=1)[1]
    assert "limit_exceeded" not in load("b.json", mns=2)[1]


def test_the_result_and_labels_beat_a_flag_and_a_flag_beats_the_path():
    inputs, findings = load(write("mns32-mbbt512.json", max_num_seqs=32), mns=64, mbbt=1024)
    assert (sources(inputs)["mns"], sources(inputs)["mbbt"]) == ((32, "result"), (1024, "flag"))
    assert "--mns says MNS 64, but the result says 32" in findings["flag_contradicted"].message
    assert sources(load("mns32-mbbt512.json")[0])["mbbt"] == (512, "path")
    inputs, _ = load(write("a.json"), mns=64, label={"mns": 16, "kv_tokens": 9000, "async_scheduling": "false"})
    wanted = {"mns": (16, "label"), "kv_tokens": (9000, "label"), "async_scheduling": (False, "label")}
    assert wanted.items() <= sources(inputs).items()


@pytest.mark.parametrize("given", ["run", "run/a.json"])
def test_a_log_beside_the_result_gives_the_settings(given):
    write("run/a.json")
    write_log("run/server.log", max_num_seqs=48, block_size=32, async_scheduling=True, api_key="sk-private")
    inputs, findings = load(given, mns=64)
    values = {"mns": 48, "mbbt": 2048, "kv_tokens": 491_200, "async_scheduling": True, "block_size": 32}
    assert sources(inputs) == {name: (value, "log") for name, value in values.items()}
    assert (inputs.runs[0].block_size, inputs.runs[0].async_scheduling) == (32, True)
    assert inputs.server_arguments == {"max_num_seqs": 48, "block_size": 32, "async_scheduling": True}
    assert list(findings) == ["flag_contradicted"]


def test_the_mbbt_that_a_server_chose_shows_its_default_mns():
    write_log("server.log", mbbt=8192, enforce_eager=True)
    assert sources(load(write("a.json"))[0])["mns"] == (1024, "assumed")


def test_the_log_of_another_result_or_model_is_not_used():
    write("a.json"), write("b.json", median_ttft_ms=26.0)
    write_log("server_b.log", max_num_seqs=48)
    write_log("old.log", model="acme/stork-1b", max_num_seqs=16)
    inputs, findings = load("a.json")
    assert sources(inputs)["mns"] == (256, "assumed")
    assert findings["log_of_other_model"].path == "old.log"
    assert sources(load("b.json")[0])["mns"] == (48, "log")


def test_a_cache_too_small_for_one_request_is_refused():
    with pytest.raises(InputError, match=r"a request of 400 tokens .* tokens, not blocks"):
        load(write("a.json"), kv_tokens=300)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"backend": "sglang"}, "other_engine"),
        ({"backend": "tensorrt-llm"}, "other_engine"),
        ({"spec_decode_acceptance_length": 2.4}, "speculative_decoding"),
        ({"speculative_config": {"method": "ngram"}}, "speculative_decoding"),
        ({"median_itl_ms": 45.0}, "speculative_decoding"),
        ({"pipeline_parallel_size": 2}, "pipeline_parallelism"),
        ({"data_parallel_size": 4}, "data_parallelism"),
        ({"disaggregation_mode": "decode"}, "disaggregation"),
        ({"enable_chunked_prefill": False}, "chunked_prefill_off"),
        ({"long_prefill_token_threshold": 512}, "long_prefill_threshold"),
        ({"enable_lora": True}, "lora"),
        ({"dataset_name": "random-mm"}, "multimodal"),
        ({"dataset_name": "prefix_repetition"}, "prefix_cache_hits"),
        ({"ramp_up_strategy": "linear"}, "ramp_up"),
        ({"median_itl_ms": 0.1}, "token_bursts"),
    ],
)
def test_what_the_model_does_not_cover_is_a_warning(changes, code):
    inputs, findings = load(write("a.json", **changes), mns=64, mbbt=2048, kv_tokens=50_000)
    assert {code: finding.severity for code, finding in findings.items()} == {code: "warning"}
    assert ("itl_p50_ms" in inputs.runs[0].figures) == (code not in ("speculative_decoding", "token_bursts"))


def test_features_that_are_off_give_no_warning():
    off = {"pipeline_parallel_size": 1, "enable_lora": False, "long_prefill_token_threshold": 0}
    off |= {"speculative_config": None, "disaggregation_mode": "null", "ramp_up_strategy": None}
    assert not load(write("a.json", **off), mns=64, mbbt=2048, kv_tokens=50_000)[1]


def test_features_are_found_in_the_log_too():
    write_log("server.log", speculative_config={"method": "ngram"}, data_parallel_size=2, enable_lora=True)
    assert {"speculative_decoding", "data_parallelism", "lora"} <= load(write("a.json"))[1].keys()


def test_runs_of_different_servers_are_flagged_and_of_different_models_refused():
    paths = write("a.json", tensor_parallel_size=1), write("b.json", tensor_parallel_size=2, median_ttft_ms=20.0)
    assert "tensor_parallel_size is 2 here and 1 in a.json" in load(*paths)[1]["servers_differ"].message
    assert len(load("a.json", write("local.json", model_id="/models/heron-7b", median_ttft_ms=21.0))[0].runs) == 2
    with pytest.raises(InputError, match=r"2 models: acme/heron-7b \(a.json\), acme/stork-1b \(c.json\)"):
        load("a.json", write("c.json", model_id="acme/stork-1b", median_ttft_ms=22.0))


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"completed": 90}, "10 of 100 requests failed"),
        ({"median_ttft_ms": 0.0}, "median TTFT is 0"),
        ({"total_input_tokens": ...}, "--column input_tokens="),
        ({"request_rate": ...}, "--label request_rate="),
        (dict.fromkeys(["median_ttft_ms", "median_tpot_ms", "median_itl_ms"], ...), "it has no latency"),
    ],
)
def test_a_run_that_cannot_be_used_is_left_out_with_a_remedy(changes, remedy):
    with pytest.raises(InputError, match=remedy):
        load(write("bad.json", **changes))
    inputs, findings = load("bad.json", write("good.json"))
    assert [run.path for run in inputs.runs] == ["good.json"]
    assert remedy in findings["run_left_out"].message
    assert [file.path for file in inputs.skipped] == ["bad.json"]


@pytest.mark.parametrize(("label", "rate"), [("2.5", 2.5), ("inf", math.inf)])
def test_a_label_supplies_a_missing_load(label, rate):
    assert load(write("a.json", request_rate=...), label={"request_rate": label})[0].runs[0].setting.rate == rate


def test_a_damaged_result_is_an_error_finding():
    write("runs/rate1.json")
    Path("runs/rate2.json").write_text(json.dumps(SUMMARY)[:-40])
    inputs, findings = load("runs")
    assert (len(inputs.runs), findings["unreadable_file"].severity) == (1, "error")
    with pytest.raises(InputError, match=r"rate2\.json:1"):
        load("runs/rate2.json")


def test_a_run_over_the_limit_is_refused():
    many = MAX_REQUESTS + 1
    with pytest.raises(InputError, match="at most 100,000"):
        load(write("a.json", num_prompts=many, completed=many, total_output_tokens=100 * many, duration=25_000.0))


@pytest.fixture
def recorded():
    """One run of ten steps. Each lasts 150 ms, and overlaps the one before by 50."""
    sweep = Sweep(Path("sweep"), {(32, 2048): [20]})
    update(sweep.result(32, 2048), total_output_tokens=100, max_num_seqs=None)
    update(sweep.stream(32, 2048), async_scheduling=True, effective_mns=24)
    return sweep


@pytest.mark.parametrize("execution", [{}, {"shard_size": 1024}])
def test_steps_cost_the_time_since_the_step_before_ended(recorded, execution):
    inputs, _ = load("sweep", kv_tokens=1000, **execution)
    assert inputs.runs[0].steps == (StepGroup(10, 20, 2, 4, 500, pytest.approx(0.1)),)
    assert (sources(inputs)["mns"], sources(inputs)["async_scheduling"]) == ((24, "stream"), (True, "stream"))
    assert load("sweep")[0].runs[0].steps[0].context_tokens is None


def test_a_stream_beside_a_named_result_is_used_whatever_the_name_suggests(recorded):
    shutil.copy(recorded.result(32, 2048), "sweep/steps/mns8.json")
    (run,) = load("sweep/steps/mns8.json")[0].runs
    assert (run.setting.mns, len(run.steps)) == (24, 1)


def test_a_damaged_stream_is_an_error_and_gives_no_steps(recorded):
    with editing(recorded.stream(32, 2048)) as records:
        records[4]["step_index"] = 99
    inputs, findings = load("sweep")
    assert (inputs.runs[0].steps, findings["contiguous_step_indexes"].severity) == ((), "error")


def test_prefix_hits_are_read_from_the_steps(recorded):
    with editing(recorded.stream(32, 2048)) as records:
        for step in records[1:-1]:
            step["prefill_tokens"] = step["chunked_prefill"]["tokens"] = step["prefix"]["local"]["hits"] = 10
    assert "50% of the prompt tokens" in load("sweep")[1]["prefix_cache_hits"].message


def test_any_steps_fit_in_few_groups_and_none_is_lost():
    rng, size = random.Random(0), 5000
    prefill = pl.Series([rng.choice([0, int(2 ** rng.uniform(0, 14))]) for _ in range(size)])
    decodes, submit = pl.Series([int(2 ** rng.uniform(0, 10)) for _ in range(size)]), pl.Series(range(size)) * 1000
    steps = pl.DataFrame({"submit": submit, "complete": submit + 900, "tokens": prefill + decodes})
    groups = group_steps(steps.with_columns(prefill_tokens=prefill, prefill_requests=1, kv_usage=0.5, executed=True))
    assert MAX_GROUPS / 2 < len(groups) <= MAX_GROUPS
    assert sum(group.steps for group in groups) == size
    assert sum(group.steps for group in groups if not group.prefill_tokens) == (prefill == 0).sum()


def test_each_run_of_a_real_sweep_gets_its_own_steps():
    with tarfile.open(str(files("inferaudit.samples") / "vllm-sweep.tar.xz")) as archive:
        archive.extractall(filter="data")
    inputs, findings = load("vllm-sweep", kv_tokens=100_000)
    assert (len(inputs.runs), findings) == (15, {})
    for run in inputs.runs:
        decoded = sum(group.steps * group.decodes for group in run.steps)
        assert decoded == pytest.approx(sum(run.requests.answer_tokens) - run.setting.requests, rel=0.01)
    # Two runs picked from a sweep are not a sweep with lost results.
    assert not load(inputs.runs[1].path, inputs.runs[5].path, kv_tokens=100_000)[1]


def test_every_real_calibration_run_loads_without_a_false_alarm(corpus):
    for family in (path for path in (corpus / "predict").iterdir() if path.is_dir()):
        inputs, findings = load(str(family))
        assert len(inputs.runs) == len(list(family.glob("*.json")))
        assert list(findings) == ["setting_assumed"]


def store_trace(path, rows, **execution):
    lines = ({"timestamp": ms, "input_length": n, "output_length": out, "hash_ids": []} for ms, n, out in rows)
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))
    ingest_files(path, store="store", execution=Execution(workers=1, **execution))


def trace(name=None, limit=100, source="store"):
    with start(Execution(workers=1)) as runner:
        first = first_requests(runner, source, name, None, limit)
    return with_hits(first, load(write("run.json"))[0].runs[0], [None])[0]


def test_a_trace_gives_its_first_requests_in_order_of_time():
    late = [(9000 + n, 7, 7) for n in range(200)]
    store_trace("t.jsonl", [(1500, 30, 3), (1000, 10, 1), *late, (1000, 20, 2), (1200, 99, 0)], shard_size=2048)
    assert trace(limit=3) == KnownRequests((10, 20, 30), (1, 2, 3), (0, 0, 0.5))
    assert len(trace(limit=1000).prompt_tokens) == 203


def test_one_of_several_traces_must_be_named():
    store_trace("a.jsonl", [(0, 10, 1)])
    store_trace("b.jsonl", [(0, 20, 2)])
    assert trace("b.jsonl").prompt_tokens == (20,)
    with pytest.raises(InputError, match=r"holds 2 traces.*a\.jsonl.*b\.jsonl"):
        trace()
    with pytest.raises(InputError, match="no trace called c"):
        trace("c")
    assert trace(source="a.jsonl").prompt_tokens == (10,)


def test_a_store_without_a_trace_is_refused():
    ingest_files(write("a.json"), store="store")
    with pytest.raises(InputError, match="holds no trace"):
        trace()


def test_a_stream_saved_as_parquet_gives_the_same_steps(recorded):
    expected = load("sweep", kv_tokens=1000)[0].runs[0].steps
    convert(recorded.stream(32, 2048), row_group_size=4)
    assert load("sweep", kv_tokens=1000)[0].runs[0].steps == expected != ()
