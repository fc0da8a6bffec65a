"""Advice, and the sweep that tests it."""

import json
import shlex

import pytest

from inferaudit import InputError, diagnose_queues, plan_sweep
from inferaudit.diagnose.plan import design
from inferaudit.diagnose.report import DiagnoseReport, Engine
from inferaudit.diagnose.rules.advice import advise
from tests.diagnose import inputs

INNER = {"mns_flag": "--max-num-active-seqs"}
SGLANG = {"engine": "sglang", "mns_flag": "--max-running-requests", "mbbt_flag": "--chunked-prefill-size"}
DP_ATTENTION = {"ranks": 4, "arguments": {"enable_dp_attention": True, "dp_size": 4}}


def engine(**changes):
    fields = {"path": "server.log", "name": "engine 0", "engine": "vllm", "source": "recorder", "evidence": "exact"}
    fields |= {"mns": 8, "mbbt": 2048, "mns_flag": "--max-num-seqs", "mbbt_flag": "--max-num-batched-tokens"}
    fields |= {"verdict": "mns", "observations": 100, "queued_fraction": 0.9, "causes": {}, "notes": []}
    fields |= {"version": "0.33.0"}
    fields |= {"peak_waiting": 50, "peak_running": 8, "peak_kv_usage": 0.01}
    return Engine(**fields | {"episodes": [], "episode_count": 0, "worst_episode": None, "timeline": []} | changes)


def report(*engines):
    return DiagnoseReport(engines=list(engines), findings=[], finding_counts={})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"--max-num-seqs": 32}),
        ({"peak_waiting": 3}, {"--max-num-seqs": 16}),
        ({"verdict": "both"}, {"--max-num-seqs": 32, "--max-num-batched-tokens": 4096}),
        ({"verdict": "kv"}, {"--gpu-memory-utilization": 0.95, "--kv-cache-dtype": None}),
        *(({"verdict": verdict}, {}) for verdict in ("none", "other", "deferred", "unknown")),
        ({"stalled": True}, {}),
        ({"crashed": True, "crash_reason": "it ran out of GPU memory"}, {}),
        ({"mns": 64, "peak_kv_usage": 0.6}, {"--max-num-seqs": 96}),
        ({"peak_kv_usage": 0.84}, {"--gpu-memory-utilization": 0.95, "--kv-cache-dtype": None}),
        ({"mns": 1024}, {"--max-num-seqs": 2048}),
        ({"mns": 2048}, {"--max-num-seqs": 4096, "--max-num-batched-tokens": 4096}),
        (INNER | {"arguments": {"max_num_seqs": 64}}, {"--max-num-active-seqs": 32}),
        (INNER | {"arguments": {"max_num_seqs": 16}}, {"--max-num-active-seqs": 32, "--max-num-seqs": 32}),
        ({"verdict": "kv", "arguments": {"gpu_memory_utilization": 0.96, "kv_cache_dtype": "fp8"}}, {}),
        (
            {"verdict": "kv", "arguments": {"num_gpu_blocks_override": 300}},
            {"--num-gpu-blocks-override": None, "--kv-cache-dtype": None},
        ),
        (SGLANG | {"ranks": 4}, {"--max-running-requests": 128}),
        (SGLANG | {"running_cap": 8, "running_cap_reason": "the mamba state cache"}, {}),
        (SGLANG | DP_ATTENTION | {"verdict": "mbbt"}, {"--chunked-prefill-size": 16384}),
        (
            SGLANG | {"verdict": "mbbt", "mbbt": 16384},
            {"--chunked-prefill-size": 32768, "--max-prefill-tokens": 32768},
        ),
        (
            SGLANG | DP_ATTENTION | {"verdict": "mbbt", "mbbt_flag": "--max-prefill-tokens"},
            {"--max-prefill-tokens": 4096},
        ),
    ],
)
def test_advice_names_a_flag_a_value_and_a_price_only_where_one_helps(changes, expected):
    advice = [item for item in advise(engine(**changes)) if item.flag]
    assert {item.flag: item.value for item in advice} == expected
    assert all(item.price for item in advice)


def test_weak_evidence_gets_only_the_flag_to_add_for_exact_evidence():
    command = advise(engine(evidence="sampled", model="a b; c"))[-1].command
    assert command == "--scheduler-cls inferaudit.recorder.Scheduler"


@pytest.mark.parametrize("verdict", ["mns", "mbbt", "both", "none", "kv"])
@pytest.mark.parametrize(("mns", "mbbt"), [(8, 2048), (32, 192), (256, 256), (1024, 8192), (1, 16)])
def test_a_design_has_two_regimes_and_only_configs_that_vllm_accepts(verdict, mns, mbbt):
    configs = design(engine(verdict=verdict), mns, mbbt)
    sources = [
        (m, b)
        for m, b in configs
        if any(x > m and y == b for x, y in configs) and any(x == m and y > b for x, y in configs)
    ]
    assert len(sources) >= 2
    assert (mns, mbbt) in configs
    assert all(m <= b for m, b in configs)


def test_the_command_records_steps_and_holds_no_odd_name(tmp_path):
    plan = plan_sweep(report(engine(model="x'; $(y)")), tmp_path / "a b")
    words = shlex.split(plan.command)
    assert words[0] == f"INFERAUDIT_STEPS_DIR={tmp_path}/a b/steps"
    assert shlex.split(words[words.index("--serve-cmd") + 1])[2] == "${VALUE:?}"
    assert "--save-detailed" in words[words.index("--bench-cmd") + 1]
    assert json.loads((tmp_path / "a b/serve-params.json").read_text()) == plan.configs


def serve_words(plan):
    words = shlex.split(plan.command)
    return shlex.split(words[words.index("--serve-cmd") + 1])


def test_a_plan_keeps_the_arguments_and_only_configs_that_start(tmp_path):
    arguments = {"max_num_seqs": 16, "max_num_active_seqs": 8, "tensor_parallel_size": 2, "enforce_eager": True}
    arguments |= {"enable_chunked_prefill": False, "max_model_len": 1024, "enable_lora": False}
    plan = plan_sweep(report(engine(model="m", arguments=arguments)), tmp_path)
    own = "--host 127.0.0.1 --tensor-parallel-size 2 --enforce-eager --no-enable-chunked-prefill --max-model-len 1024"
    assert " ".join(serve_words(plan)[3:-2]) == own
    assert min(config["max_num_batched_tokens"] for config in plan.configs) == 1024


def test_a_plan_fits_the_users_own_command(tmp_path):
    plan = plan_sweep(report(engine()), tmp_path, "vllm serve m --max-num-active-seqs=8 --no-enable-chunked-prefill")
    assert serve_words(plan)[3:-2] == ["--no-enable-chunked-prefill"]
    assert min(config["max_num_batched_tokens"] for config in plan.configs) == 2048


@pytest.mark.parametrize(("changes", "message"), [({"mns": None}, "--mns"), ({"engine": "sglang"}, "no vLLM")])
def test_no_plan_rests_on_a_guess(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        plan_sweep(report(engine(**changes)), tmp_path)


def test_a_plan_for_a_step_stream_takes_the_arguments_of_its_log(tmp_path):
    files = {
        "server.log": [
            inputs.started(mns=8, mbbt=512, model="org/m", tensor_parallel_size=4),
            *inputs.samples(running=2, waiting=0),
        ],
        "steps.jsonl": [inputs.header(engine="vllm", model="org/m"), *inputs.steps()],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
    assert "127.0.0.1 --tensor-parallel-size 4" in plan_sweep(diagnose_queues(tmp_path), tmp_path / "sweep").command
