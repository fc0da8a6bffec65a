import json
import random
import shlex
from collections import OrderedDict

import numpy as np
import pytest

from inferaudit import ingest_files
from inferaudit.ingest.view import view
from inferaudit.runtime.execute.execution import Execution
from inferaudit.samples.rates import write_rates
from inferaudit.traces import cache_curve
from inferaudit.view import Command


def chats(seed, requests, block=16):
    """Requests that continue, cut short or branch from earlier ones. Ids recur after different prefixes."""
    draw, prompts = random.Random(seed), [[0]]
    for _ in range(requests):
        earlier = draw.choice(prompts[-draw.choice((5, 50, 2000)) :])
        prompts.append(earlier[: draw.randrange(len(earlier) + 3)][:40] + draw.choices(range(99), k=draw.randrange(9)))
    return [
        {"timestamp": 100 * n, "input_length": block * len(ids), "output_length": 5, "hash_ids": ids}
        for n, ids in enumerate(prompts)
    ]


def lru_hit_rate(rows, blocks):
    cache, hits, total = OrderedDict(), 0, 0
    for row in rows:
        prefixes = [tuple(row["hash_ids"][: n + 1]) for n in range(len(row["hash_ids"]))]
        hits += next((n for n, prefix in enumerate(prefixes) if prefix not in cache), len(prefixes))
        total += len(prefixes)
        for prefix in reversed(prefixes):
            cache[prefix] = cache.pop(prefix, None)
        while len(cache) > blocks:
            cache.popitem(last=False)
    return hits / total


@pytest.fixture
def describe(tmp_path):
    def run(rows, store=None, name="trace.jsonl", **options):
        (path := tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return ingest_files(path, store, **options)

    return run


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_is_that_of_a_plain_lru_cache(describe, seed):
    rows = chats(seed, 400)
    trace = describe(rows, kv_tokens=1234).runs[0].trace
    assert (trace.block_tokens, trace.sampled_share) == (16, 1)
    for point in trace.cache_curve:
        assert point.hit_rate == pytest.approx(lru_hit_rate(rows, point.tokens // 16))
    assert trace.cache_curve[-1].hit_rate == trace.prefix_reuse
    assert trace.kv_tokens_hit_rate == pytest.approx(lru_hit_rate(rows, 1234 // 16))
    for share, tokens in ((0.5, trace.tokens_for_50_percent), (0.9, trace.tokens_for_90_percent)):
        assert (
            lru_hit_rate(rows, tokens // 16 - 1)
            < share * trace.prefix_reuse - 1e-12
            <= lru_hit_rate(rows, tokens // 16)
        )


def test_requests_reach_the_cache_in_the_order_of_time(describe):
    rows = chats(0, 200)
    shuffled = random.Random(0).sample(rows, len(rows))
    assert describe(shuffled).runs[0].trace.cache_curve == describe(rows).runs[0].trace.cache_curve


def test_small_traces_that_are_read_together_keep_their_own_figures(describe, tmp_path):
    alone = [describe(chats(n, 50), name=f"{n}.jsonl").runs[0].trace for n in range(4)]
    assert [run.trace for run in ingest_files(tmp_path).runs] == alone


def test_a_sample_is_within_a_point_at_any_shard_size(describe, monkeypatch):
    rows = chats(1, 30_000)
    exact = {point.tokens: point.hit_rate for point in describe(rows).runs[0].trace.cache_curve}
    monkeypatch.setattr(cache_curve, "SAMPLE_BYTES", 2**20)
    report = describe(rows, kv_tokens=20)
    trace = report.runs[0].trace
    assert trace.sampled_share < 0.4 and len(trace.cache_curve) > 10 and trace.kv_tokens_hit_rate is None
    for point in trace.cache_curve:
        assert point.hit_rate == pytest.approx(exact[point.tokens], abs=0.01)
    assert "of the prefixes" in str(view(report).basis)
    assert describe(rows, kv_tokens=20, execution=Execution(shard_size=200_000, workers=1)).runs[0].trace == trace


def test_ids_that_recur_after_different_prefixes_are_no_hits(describe):
    rows = [{"timestamp": n, "input_length": 80, "hash_ids": [100 + n, 1, 2, 3, 4]} for n in range(20)]
    trace = describe(rows).runs[0].trace
    assert (trace.prefix_reuse, trace.tokens_for_90_percent) == (0, None)


def test_a_block_size_that_the_lengths_do_not_show_is_a_warning(describe):
    assert describe(chats(0, 50, block=64)).runs[0].trace.block_tokens == 64
    report = describe(chats(0, 50, block=100))
    assert (report.runs[0].trace.block_tokens, list(report.finding_counts)) == (100, ["block_size_unknown"])


@pytest.mark.parametrize("shape", [0.25, 1, 4])
def test_rates_and_burstiness_of_gamma_arrivals(describe, shape):
    times = np.cumsum(np.random.default_rng(0).gamma(shape, 1 / shape, 30_000))
    trace = describe({"timestamp": 1000 * (time - times[0]), "input_length": 9} for time in times).runs[0].trace
    assert trace.mean_rate == pytest.approx(1, rel=0.03)
    assert trace.peak_rate == np.bincount(((times - times[0]) // 60).astype(int)).max() / 60
    assert trace.burstiness == pytest.approx(shape, rel=0.25)
    assert np.mean(trace.rates) == pytest.approx(trace.mean_rate, rel=0.01)


def test_failed_requests_arrive_but_have_no_lengths(tmp_path):
    rows = [f"{n * 3},{0 if n % 5 < 3 else 500},{0 if n % 5 < 3 else 300}\n" for n in range(40)]
    (tmp_path / "b.csv").write_text("".join(["Timestamp,Request tokens,Response tokens\n", *rows]))
    trace = ingest_files(tmp_path).runs[0].trace
    assert (trace.failed, trace.mean_input_length, trace.output_length.p50) == (24, 500, 300)
    assert trace.mean_rate == 40 / 117


def test_without_a_store_nothing_is_kept(describe, tmp_path):
    report = describe(chats(0, 20))
    assert (report.store, report.commit_id, [path.name for path in tmp_path.iterdir()]) == (None, None, ["trace.jsonl"])


def test_a_stored_trace_shows_its_figures_again(describe, tmp_path):
    rows, store = chats(0, 99), tmp_path / "store"
    first = describe(rows, store, kv_tokens=99).runs[0]
    again, asked = describe(rows, store), describe(rows, store, kv_tokens=500)
    assert (again.runs, again.commit_id, asked.runs, asked.commit_id) == ([], None, [], None)
    assert again.unchanged_traces[0].trace == first.trace.model_copy(update={"kv_tokens_hit_rate": None})
    assert asked.unchanged_traces[0].trace.kv_tokens_hit_rate == pytest.approx(lru_hit_rate(rows, 500 // 16))
    [step] = [block.text for block in view(again).next_step if isinstance(block, Command)]
    assert shlex.split(step) == ["--trace", str(store), "--trace-name", first.run_id]


def test_the_mooncake_conversation_trace(corpus):
    trace = ingest_files(corpus / "benchmarks/mooncake/conversation_trace.jsonl").runs[0].trace
    curve = {point.tokens / 10**6: 100 * point.hit_rate for point in trace.cache_curve}
    assert [curve[size] for size in (0.5, 2, 10, 50)] == pytest.approx([4.4, 8.5, 28.5, 36.4], abs=0.1)


def test_the_next_step_for_a_trace_of_ones_own_works_in_compare(cli, tmp_path):
    write_rates(tmp_path / "rates")
    (tmp_path / "own.csv").write_text("at,p,o\n" + "".join(f"{n * 25},850,80\n" for n in range(5000)))
    columns = {"time_ms": "at", "input_tokens": "p", "output_tokens": "o"}
    report = ingest_files(tmp_path / "own.csv", columns=columns)
    [step] = [block.text for block in view(report).next_step if isinstance(block, Command)]
    ended = cli("compare", tmp_path / "rates", "--slo", "ttft_p99=500", *shlex.split(step))
    assert ended.out.startswith("This trace needs 2 replicas at its peak"), ended.err  # 40 req/s, at 22.3 each
