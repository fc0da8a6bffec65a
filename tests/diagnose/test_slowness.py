"""Servers that are slow whether or not requests queue."""

import pytest

from inferaudit.diagnose.views.headline import grounds, headline, state, worst_first
from tests.diagnose.inputs import SGLANG_LIMITS, diagnose, only, periodic, samples, sglang, started, vllm


def kinds(engine):
    return [slowdown.kind for slowdown in engine.slowdowns]


def growing_batch(speed_without_graph):
    for running in range(12, 60, 2):
        speed = running * (200 if running <= 24 else speed_without_graph)
        counts = f"#running-req: {running}, token usage: 0.01, cuda graph: {running <= 24}"
        yield sglang(running, f"Decode batch, {counts}, gen throughput (token/s): {speed}.00, #queue-req: 0,")


def test_a_batch_that_outgrows_the_graphs_is_the_headline(tmp_path):
    engine = only(tmp_path, [sglang(0, SGLANG_LIMITS), *growing_batch(50)])
    assert (engine.verdict, state(engine), kinds(engine)) == ("none", "slow", ["outgrown_graphs"])
    assert all(part in headline(engine) for part in ("3,800 to 1,850", "--cuda-graph-max-bs 64"))
    assert "17:00:26" in grounds(engine)[0]


def test_missing_graphs_that_cost_nothing_are_only_noted(tmp_path):
    engine = only(tmp_path, [sglang(0, SGLANG_LIMITS), *growing_batch(180)])
    assert state(engine) == "none"
    assert "outgrew the CUDA graphs" in engine.notes[-1]


@pytest.mark.parametrize(("prompt", "expected"), [(0, ["outgrown_graphs"]), (9000, [])])
def test_prefills_are_not_blamed_on_vllms_graphs(tmp_path, prompt, expected):
    config = vllm(1, "Initializing a V1 LLM engine (v0.26.0) with config: {'max_cudagraph_capture_size': 16}")
    above = samples(5, running=30, waiting=0, prompt=prompt, generation=400)
    below = samples(5, 50, running=14, waiting=0, prompt=0, generation=900)
    assert kinds(only(tmp_path, [started(), config, *above, *below])) == expected


@pytest.mark.parametrize(("others", "expected"), [(4, ["uneven_ranks"]), (28, [])])
def test_ranks_are_compared(tmp_path, others, expected):
    idle = [line for rank in (1, 2) for line in samples(running=others, waiting=0, rank=rank)]
    engines = diagnose(tmp_path, [started(), *samples(), *idle]).engines
    assert [kinds(engine) for engine in engines] == [expected, [], []]
    assert engines[0].advice[0].message.startswith("Balance" if expected else "Try --max-num-seqs")


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([80] * 20 + [10] * 20, ["fewer_prefix_hits"]),
        ([10] * 20 + [80] * 20, []),
        ([90] * 20 + [60] * 20, []),
        ([0] * 70, ["no_prefix_hits"]),
        ([0] * 20, []),
    ],
)
def test_prefix_hit_rates(tmp_path, rates, expected):
    lines = [f"{periodic(10 * n, 4, 0)}, Prefix cache hit rate: {rate}.0%" for n, rate in enumerate(rates)]
    assert kinds(only(tmp_path, [started(enable_prefix_caching=True), *lines])) == expected
    assert kinds(only(tmp_path, [started(enable_prefix_caching=False), *lines])) == []


def test_no_hits_are_only_noted_unless_the_cache_was_asked_for(tmp_path):
    lines = [f"{line}, Prefix cache hit rate: 0.0%" for line in samples(70, running=4, waiting=0)]
    engine = only(tmp_path, [started(), *lines])
    assert state(engine) == "none"
    assert "never hit" in engine.notes[-1]
    slow = only(tmp_path, [started(enable_prefix_caching=True), *lines])
    assert worst_first(only(tmp_path, [started(), *samples()])) < worst_first(slow) < worst_first(engine)


def test_sglangs_hit_rate_comes_from_its_cached_tokens(tmp_path):
    line = "Prefill batch, #new-seq: 1, #new-token: {}, #cached-token: {}, #running-req: 3, #queue-req: 0"
    lines = [sglang(n, line.format(*((100, 900) if n < 20 else (950, 50)))) for n in range(40)]
    assert "from 90% to 5%" in headline(only(tmp_path, lines))


@pytest.mark.parametrize(
    ("minutes", "ends", "expected"),
    [([12], False, True), ([12], True, False), ([35], True, True), ([7, 7, 7], True, True), ([2] * 9, False, False)],
)
def test_requests_that_do_not_finish(tmp_path, minutes, ends, expected):
    prompts = [prompt for length in minutes for prompt in (500, *[0] * 6 * length)] + [500] * ends
    lines = [periodic(10 * n, 1, 0, prompt=prompt, generation=50) for n, prompt in enumerate(prompts)]
    engine = only(tmp_path, [started(), *lines])
    assert kinds(engine) == ["endless_requests"] * expected
    assert ("max_tokens" in engine.advice[0].message) == expected
