"""What tells `predict` that a model is a mixture of experts, and how much of its prompts was cached."""

from pathlib import Path

import pytest

from inferaudit.predict.inputs.experts import by_name, find_experts
from tests.predict.test_inputs import DETAILED, in_a_folder, load, write, write_log  # noqa: F401

MIXTURES = """Qwen/Qwen3-30B-A3B Qwen3.5-397B-A17B Qwen1.5-MoE-A2.7B Mixtral-8x7B-v0.1 Phi-3.5-MoE-instruct qwen3-235b
    deepseek-ai/DeepSeek-R1-0528 DeepSeek-V2-Lite nvidia/Kimi-K2.5-NVFP4 GLM-4.5-Air GLM-5-FP8 MiniMax-M2.5 gpt-oss-20b
    Llama-4-Scout-17B-16E dbrx-instruct Qwen3-Next-80B"""
DENSE = """DeepSeek-R1-Distill-Qwen-7B DeepSeek-R1-Distill-Llama-70B DeepSeek-R1-0528-Qwen3-8B Llama-3.1-405B-FP8
    qwen2_5-7b-instruct qwen3-8b-awq Qwen3-0.6B Mistral-7B-v0.3 gemma-2-9b openai-community/gpt2 glm-4-9b-chat"""


@pytest.mark.parametrize(
    ("names", "wanted"),
    [(MIXTURES, True), (DENSE, False), ("model acme-moe/heron-7b Kimi-Dev-72B deepseek-r1:7b", None)],
)
def test_a_name_tells_the_kind_of_model(names, wanted):
    assert {name: by_name(name) for name in names.split()} == dict.fromkeys(names.split(), wanted)


def found(name, path="a.json"):
    inputs, _ = load(path)
    evidence = getattr(inputs.sources[0], name)
    assert getattr(inputs.runs[0], name) == (evidence and evidence.value)
    return evidence and (evidence.value, evidence.source)


def log_more(*lines):
    with Path("server.log").open("a") as log:
        log.writelines(f"INFO 10-01 12:01:{n:02} [loggers.py:1] {line}\n" for n, line in enumerate(lines))


def log_hits(*percents):
    line = "Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg generation throughput: 400.0 tokens/s, Running: 8 "
    line += "reqs, Waiting: 0 reqs, GPU KV cache usage: 10.0%, Prefix cache hit rate: {:.1f}%"
    write_log("server.log")
    log_more(*map(line.format, percents))


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        ({"num_hidden_layers": 4, "n_routed_experts": 64}, (True, "config")),
        ({"text_config": {"num_local_experts": 16}}, (True, "config")),
        ({"num_hidden_layers": 4, "num_experts": None}, (False, "config")),
        ({"request_rate": 5}, (True, "name")),
    ],
)
def test_a_models_config_overrules_its_name(config, wanted):
    write("a.json", model_id="heron-8x7b"), write("config.json", config)
    assert found("has_experts") == wanted


def test_the_config_in_a_local_models_folder_is_read_and_its_path_is_not_kept(tmp_path):
    write("alice/heron/config.json", {"num_experts": 8}), write("runs/a.json", model_id=str(tmp_path / "alice/heron"))
    assert found("has_experts", "runs") == (True, "config")
    assert "alice" not in load("runs")[0].sources[0].model_dump_json()


def test_a_log_shows_experts_and_a_flag_overrules_everything():
    write("a.json"), write_log("server.log")
    assert found("has_experts") is None
    log_more("Using 'MARLIN' Mxfp4 MoE backend.")
    assert found("has_experts") == (True, "log")
    write_log("server.log", enable_expert_parallel=True)
    assert found("has_experts") == (True, "log")
    assert find_experts([], False).value is False


def test_a_log_gives_the_cached_share_if_that_is_steady():
    write("a.json"), log_hits(90, 91, 91, 92)
    assert found("cached_share") == (0.91, "log")
    assert "91% of the prompt tokens hit the prefix cache, going by server.log" in str(load("a.json")[1])
    log_hits(0, 0, 80, 80)
    assert found("cached_share") is None


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({}, None),
        ({"random_prefix_len": 150}, (0.495, "settings")),
        ({"random_prefix_len": 150, "dataset_name": "sharegpt"}, None),
        ({"gsp_system_prompt_len": 150, "gsp_num_groups": 20}, (0.4, "settings")),
        ({"random_prefix_len": 150, "enable_prefix_caching": False}, (0, "settings")),
    ],
)
def test_settings_imply_the_cached_share(changes, wanted):
    write("a.json", **changes)
    assert found("cached_share") == wanted


def test_a_result_gives_its_own_cached_tokens():
    write("a.json", DETAILED, cached_tokens=[0, 10, 20])
    assert found("cached_share") == (0.5, "result")


def test_each_run_takes_the_hits_between_its_own_scrapes():
    write("runs/rate1.json"), write("runs/rate10.json", median_ttft_ms=90.0)
    scrapes = {"rate1_before": (100, 0), "rate1_after": (1100, 250), "rate10_before": (1100, 250)}
    for name, (lookups, hits) in (scrapes | {"rate10_after": (2100, 1050)}).items():
        values = {"num_requests_waiting": 0, "prefix_cache_queries_total": lookups, "prefix_cache_hits_total": hits}
        Path(f"runs/{name}.prom").write_text("".join(f'vllm:{key}{{engine="0"}} {n}\n' for key, n in values.items()))
    assert [run.cached_share for run in load("runs")[0].runs] == [0.25, 0.8]
