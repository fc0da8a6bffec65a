"""Default limits, and one long prompt."""

import pytest

from inferaudit.engines.defaults import default_limits
from tests.diagnose import inputs
from tests.diagnose.inputs import only, samples, started


@pytest.mark.parametrize(
    ("version", "arguments", "expected"),
    [
        (None, {}, [(256, 2048), (1024, 8192), (1024, 16384)]),
        ("0.10.0", {}, [(256, 2048), (1024, 8192)]),
        ("0.6.3", {"max_model_len": 8192}, [(256, 8192)]),
        ("0.33.0", {"performance_mode": "throughput"}, [(512, 4096), (2048, 16384), (2048, 32768)]),
        ("0.33.0", {"max_num_batched_tokens": 512}, [(256, 512), (512, 512), (512, 512)]),
    ],
)
def test_defaults_follow_version_and_arguments(version, arguments, expected):
    assert [default[1:] for default in default_limits("vllm", version, arguments)] == expected


@pytest.mark.parametrize(("running", "expected"), [(256, ["mns", "mbbt", "mbbt"]), (1024, [None, "mns", "mns"])])
def test_each_default_has_its_own_verdict_and_the_engine_has_none(tmp_path, running, expected):
    engine = only(tmp_path, [started(mns=None, mbbt=None), *samples(running=running)])
    assert [default.verdict for default in engine.defaults] == expected
    assert engine.verdict == "unknown"
    assert any(f"--max-num-seqs {2 * running}" in advice.message for advice in engine.advice)
    assert not any(advice.value for advice in engine.advice)


@pytest.mark.parametrize("prompts", [1, 2])
def test_one_long_prompt_is_named_instead_of_a_higher_budget(tmp_path, prompts):
    steps = [inputs.prefill(n, 5, 8192, usage=n / 100) for n in range(1, 21)]
    lines = [
        inputs.sglang(0, inputs.SGLANG_LIMITS),
        *(step.replace("#new-seq: 2", f"#new-seq: {prompts}") for step in steps),
    ]
    engine = only(tmp_path, lines)
    assert (engine.verdict, engine.long_prompt) == ("mbbt", prompts == 1)
    assert any(advice.value for advice in engine.advice) == (prompts == 2)
