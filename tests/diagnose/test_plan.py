"""Advice, and the sweep that tests it."""

import json
import shlex

import pytest

from inferaudit import InputError, plan_sweep
from inferaudit.diagnose.advice import advise
from inferaudit.diagnose.plan import design
from inferaudit.diagnose.report import DiagnoseReport, Engine


def engine(**changes):
    fields = {"path": "server.log", "name": "engine 0", "engine": "vllm", "source": "recorder", "evidence": "exact"}
    fields |= {"mns": 8, "mbbt": 2048, "mns_flag": "--max-num-seqs", "mbbt_flag": "--max-num-batched-tokens"}
    fields |= {"verdict": "mns", "observations": 100, "queued_fraction": 0.9, "causes": {}, "notes": []}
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
    ],
)
def test_advice_names_a_flag_a_value_and_a_price_only_where_one_helps(changes, expected):
    advice = [item for item in advise(engine(**changes)) if item.flag]
    assert {item.flag: item.value for item in advice} == expected
    assert all(item.price for item in advice)


def test_weak_evidence_gets_the_command_for_exact_evidence():
    command = advise(engine(evidence="sampled", model="a b; c"))[-1].command
    assert shlex.split(command)[-3:] == ["a b; c", "--scheduler-cls", "inferaudit.recorder.Scheduler"]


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


def test_the_command_records_steps_and_keeps_names_as_text(tmp_path):
    plan = plan_sweep(report(engine(model="x'; $(y)")), tmp_path / "a b")
    words = shlex.split(plan.command)
    assert words[0] == f"INFERAUDIT_STEPS_DIR={tmp_path}/a b/steps"
    assert shlex.split(words[words.index("--serve-cmd") + 1])[2] == "x'; $(y)"
    assert "--save-detailed" in words[words.index("--bench-cmd") + 1]
    assert json.loads((tmp_path / "a b/serve-params.json").read_text()) == plan.configs


@pytest.mark.parametrize(("changes", "message"), [({"mns": None}, "--mns"), ({"engine": "sglang"}, "no vLLM")])
def test_no_plan_rests_on_a_guess(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        plan_sweep(report(engine(**changes)), tmp_path)
