"""Two data-parallel engines of a dense model, configured as vLLM's launchers do it."""

import json

import pytest
from vllm.v1.engine.utils import _apply_dp_identity_suffix

from tests.recorder.rig import Engine, prompts


@pytest.mark.parametrize("on_ray", [False, True])
def test_ranks_are_diagnosed_apart_and_audited_together(tmp_path, monkeypatch, warnings, report, on_ray):
    monkeypatch.setenv("INFERAUDIT_STEPS_MAX_MB", "0.3")
    loads, ends = [prompts(80, 100), prompts(4, 100)], []
    for rank, load in enumerate(loads):

        def adjust(config, rank=rank):
            config.instance_id = "1766680000"
            if on_ray:
                _apply_dp_identity_suffix(config, rank)
            config.parallel_config.data_parallel_index = rank
            config.parallel_config.reconfigure_for_independent_dp_rank()

        engine = Engine(tmp_path, data_parallel_size=2, adjust=adjust).serve(load)
        engine.scheduler.shutdown()
        ends.append(engine.clock.seconds)
    verdicts = {engine["name"]: engine["verdict"] for engine in report("diagnose", tmp_path)["engines"]}
    assert (verdicts, warnings) == ({"rank 0": "mns", "rank 1": "none"}, [])

    streams = sorted(map(str, tmp_path.iterdir()))
    result = {"duration": max(ends) - 1000, "completed": 84, "total_output_tokens": 84 * 40}
    result |= {"total_input_tokens": sum(map(len, loads[0] + loads[1])), "request_throughput": 84 / result["duration"]}
    result |= {"backend": "vllm", "num_prompts": 84, "output_throughput": 84 * 40 / result["duration"]}
    result |= {"date": "20261225-172925", "model_id": "tiny", "tokenizer_id": "tiny", "request_rate": 28.0}
    result |= {"burstiness": 1.0, "failed": 0, "mean_ttft_ms": 900.0, "mean_tpot_ms": 21.0}
    (tmp_path / "result.json").write_text(json.dumps(result))
    (run,) = report("regime", "--run-root", tmp_path)["runs"]
    assert sorted(run["streams"]) == streams and len(streams) > 2
