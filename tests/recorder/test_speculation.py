"""Speculative decoding. The stand-in drafts four tokens for each request, and accepts two."""

import pytest

from tests.recorder.rig import MODEL, Engine, prompts

NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 3}
DRAFT_MODEL = {"method": "draft_model", "num_speculative_tokens": 4, "model": str(MODEL)}
LOAD = prompts(60, 600)


@pytest.mark.parametrize("overlap", [True, False], ids=["async", "sync"])
def test_draft_tokens_are_decode(tmp_path, warnings, overlap):
    engine = Engine(tmp_path, overlap=overlap, speculative_config=dict(NGRAM)).serve(LOAD)
    header, steps = engine.finish()
    assert (engine.generated, header["speculative_slots"], warnings) == (40 * len(LOAD), 0, [])
    assert sum(step["prefill_tokens"] for step in steps) == sum(map(len, LOAD))
    assert max(step["decode_tokens"] / step["decode_requests"] for step in steps if step["decode_requests"]) == 5


def test_the_slots_of_a_draft_model_count_towards_mbbt(tmp_path, warnings, diagnose):
    engine = Engine(tmp_path, 32, 192, speculative_config=dict(DRAFT_MODEL)).serve(LOAD)
    header, steps = engine.finish()
    assert (header["speculative_slots"], warnings) == (1, [])
    assert max(step["prefill_tokens"] + step["decode_tokens"] for step in steps) < 192
    assert diagnose(engine.stream)["verdict"] == "mbbt"
