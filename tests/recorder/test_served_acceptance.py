"""`acceptance` on what vLLM itself logs and exports. The stand-in drafts four tokens, and accepts two."""

import pytest
from prometheus_client import REGISTRY, generate_latest
from vllm.v1.spec_decode.metrics import SpecDecodingLogging, SpecDecodingProm

from tests.recorder.rig import Engine, prompts
from tests.recorder.test_speculation import NGRAM


def test_vllms_lines_and_counters_give_what_its_scheduler_counted(tmp_path, report):
    (steps := tmp_path / "steps").mkdir()
    engine = Engine(steps, overlap=False, speculative_config=dict(NGRAM))
    logger = SpecDecodingLogging()
    counters = SpecDecodingProm(engine.core.vllm_config.speculative_config, ["engine"], {0: ["0"]})
    rounds, accepted, lines = 0, 0, []
    for prompt in prompts(20, 100):
        engine.add(prompt, 40)
    while engine.busy:
        outputs, executed = engine.core.step_fn()
        engine.core.post_step(executed)
        for batch in (outputs or {}).values():
            if stats := batch.scheduler_stats and batch.scheduler_stats.spec_decoding_stats:
                rounds, accepted = rounds + stats.num_drafts, accepted + stats.num_accepted_tokens
                counters.observe(stats)
                logger.observe(stats)
                logger.log(lambda text, *figures: lines.append(text % figures))
    engine.finish()
    (tmp_path / "server.log").write_text("\n".join(lines))
    (tmp_path / "metrics.prom").write_bytes(generate_latest(REGISTRY))
    for name in ("server.log", "metrics.prom"):
        found = report("acceptance", tmp_path / name, "--draft-cost", "0.1")
        assert (found["k"], found["overall"]["n"], found["recommended_drafts"]) == (4, rounds, 2)
        assert found["overall"]["tokens_per_round"] == pytest.approx(1 + accepted / rounds)
