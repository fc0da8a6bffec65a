"""When requests come one at a time, the cache curve and predict's replay have vLLM's prefix hits."""

import random

import numpy as np
import pytest

from inferaudit.predict.model.hits import PrefixReuse
from inferaudit.predict.model.scheduler import ClientLoad, Server, replay
from inferaudit.traces.cache_curve import Prefixes, cache_figures
from inferaudit.traces.prefixes import chain
from tests.recorder.rig import Engine
from tests.recorder.test_model import STAND_IN

BLOCK = 16


def conversations(count=150):
    """Each request adds blocks to the start of an earlier one. Ids recur after other prefixes, where they must miss."""
    rng, requests = random.Random(7), [[0]]
    for _ in range(count):
        start = rng.choice(requests[-25:])[: rng.randint(0, 24)]
        requests.append(start + rng.choices(range(40), k=rng.randint(1, 6)))
    return requests


@pytest.mark.parametrize("tokens", [500, 1000, 2000, 3000, 10_000])
def test_the_same_hits(tmp_path, tokens):
    requests, blocks = conversations(), tokens // BLOCK
    # vLLM keeps one block back, and another takes each prompt's last token, which it always computes.
    engine = Engine(tmp_path, enable_prefix_caching=True, num_gpu_blocks_override=blocks + 2, max_model_len=512)
    prompts = [[1000 + id_ for id_ in ids for _ in range(BLOCK)] + [1] for ids in requests]
    for prompt in prompts:
        engine.add(prompt, 1)
        engine.serve()
    prefills = [step["prefill_tokens"] for step in engine.finish()[1] if step["model_executed"]]
    lengths = np.array([len(prompt) for prompt in prompts])
    hits = (lengths - prefills).tolist()

    counts = np.array([len(ids) for ids in requests])
    hashes = chain(np.concatenate(requests).astype(np.uint64), counts)
    figures = cache_figures(Prefixes(hashes, counts, 1.0, len(hashes), BLOCK), None)
    curve = {point.tokens: point.hit_rate for point in figures.cache_curve}
    assert curve[tokens] == pytest.approx(sum(hits) / (BLOCK * len(hashes)), abs=1e-12)
    assert (0 < curve[tokens] < figures.prefix_reuse) == (tokens < 10_000)

    cached = PrefixReuse(hashes, counts, lengths, BLOCK).cached_tokens(tokens, BLOCK)
    assert list(cached) == hits
    load = ClientLoad([0.0] * len(prompts), lengths.tolist(), [1] * len(prompts), 1, cached)
    assert [step[3] for step in replay(load, Server(8, 2048, blocks + 1), STAND_IN).steps] == prefills
