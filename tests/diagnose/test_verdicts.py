"""Verdicts on logs shaped like those of production servers."""

import pytest

from tests.diagnose.inputs import decode, diagnose, iteration, only, periodic, prefill, samples, sglang, started, vllm

SILENT = {"prompt": 0, "generation": 0}


def server_args(**arguments):
    return sglang(0, f"server_args=ServerArgs(model_path='m', {', '.join(f'{k}={v!r}' for k, v in arguments.items())})")


def limits(mns=64, chunk=2048, rank=""):
    stated = f"chunked_prefill_size={chunk}, max_prefill_tokens=10000, max_running_requests={mns}"
    return sglang(0, f"max_total_num_tokens=70000, {stated}", rank)


def said(engine):
    return " ".join(engine.notes)


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ({"running": 9, "kv": 97}, "kv"),
        ({"running": 32}, "mns"),
        ({"running": 9, "kv": 70}, "unknown"),
        ({"running": 9}, "deferred"),
    ],
)
def test_deferred_rules_nothing_out(tmp_path, values, verdict):
    assert only(tmp_path, samples(more="Deferred: 9 reqs, ", **values), mns=32).verdict == verdict


@pytest.mark.parametrize(
    ("running", "kv", "verdict"), [(3, 77, "kv"), (1, 55, "kv"), (3, 70, "unknown"), (1, 45, "mbbt")]
)
def test_a_few_large_requests_fill_the_cache(tmp_path, running, kv, verdict):
    assert only(tmp_path, [started(), *samples(running=running, kv=kv)]).verdict == verdict


def test_samples_just_under_mns(tmp_path):
    engine = only(tmp_path, [started(), *samples(running=28)])
    assert (engine.verdict, engine.causes["mns"]) == ("mns", 1)
    assert only(tmp_path, [started(), *samples(running=28, kv=92)]).verdict == "kv"


def test_the_sum_of_several_engines_is_not_near_the_limit_of_one(tmp_path):
    lines = [line.replace("Engine 000", "4 Engines Aggregated") for line in samples(running=29)]
    assert only(tmp_path, [started(), *lines]).verdict == "mbbt"


def test_each_episode_is_judged_on_its_own_samples(tmp_path):
    lines = [*samples(8, running=5), *samples(4, 80, waiting=0), *samples(3, 120, running=9, kv=95)]
    engine = only(tmp_path, [started(), *lines])
    assert (engine.verdict, [episode.cause for episode in engine.episodes]) == ("mbbt", ["mbbt", "kv"])


def test_dips_in_a_full_cache_are_still_kv(tmp_path):
    lines = [periodic(10 * n, running=9, kv=50 if n % 3 else 95) for n in range(9)]
    assert only(tmp_path, [started(), *lines]).causes["kv"] == 1


@pytest.mark.parametrize("waiting", [0, 4])
@pytest.mark.parametrize(("count", "stalled"), [(2, False), (3, True)])
def test_a_hang_takes_three_samples(tmp_path, waiting, count, stalled):
    engine = only(
        tmp_path, [started(), *samples(waiting=0), *samples(count, 100, running=5, waiting=waiting, **SILENT)]
    )
    assert (engine.stalled, engine.verdict == "other") == (stalled, stalled)
    assert ("a long prefill or a hang" in said(engine)) is not stalled


def test_a_hang_on_one_rank(tmp_path):
    pairs = zip(samples(waiting=0), samples(waiting=0, rank=1, **SILENT), strict=True)
    assert [e.stalled for e in diagnose(tmp_path, [line for pair in pairs for line in pair]).engines] == [False, True]


def test_a_queue_that_an_empty_engine_does_not_admit_is_a_hang(tmp_path):
    engine = only(tmp_path, [periodic(0, running=0, kv=0), periodic(10, running=0, kv=0, **SILENT)])
    assert (engine.stalled, engine.verdict, engine.worst_episode.verdict) == (True, "other", "other")


def test_what_is_no_hang(tmp_path):
    idle = samples(running=0, waiting=0, kv=0, **SILENT)
    recovered = [*samples(**SILENT), periodic(100)]
    stepping = [line for n in range(5) for line in (iteration(10 * n), periodic(10 * n + 5, **SILENT))]
    assert [only(tmp_path, lines).stalled for lines in (idle, recovered, stepping)] == [False] * 3


@pytest.mark.parametrize("after", [[], [periodic(60, running=2)]])
def test_a_long_prefill_spends_the_token_budget(tmp_path, after):
    growing = [periodic(10 * n, running=1, kv=5 + 9 * n, **SILENT) for n in range(6)]
    engine = only(tmp_path, [started(), *growing, *after])
    assert (engine.verdict, engine.stalled) == ("mbbt", False)


def test_a_long_prefill_beside_other_requests(tmp_path):
    growing = [periodic(10 * n, running=4, kv=5 + 9 * n, prompt=0) for n in range(6)]
    assert only(tmp_path, [started(), *growing, periodic(60, running=5)]).verdict == "mbbt"
    assert only(tmp_path, [started(), *growing]).verdict == "other"


def test_the_worst_episode_needs_enough_samples_of_its_own(tmp_path):
    engine = only(tmp_path, [started(), *(periodic(10 * n, running=4, waiting=9 * (n % 5 == 0)) for n in range(30))])
    assert (engine.verdict, engine.worst_episode.verdict) == ("mbbt", "unknown")
    assert "takes 3 samples" in said(engine)


@pytest.mark.parametrize(("values", "verdict"), [({"waiting": 0}, "none"), ({"running": 4}, "mbbt")])
def test_too_few_samples(tmp_path, values, verdict):
    engine = only(tmp_path, [started(), *samples(2, **values)])
    assert engine.verdict == "unknown"
    assert "there are 2, and 3 would do" in said(engine)
    assert only(tmp_path, [started(), *samples(3, **values)]).verdict == verdict


def test_one_sample_can_show_a_full_cache_but_not_a_healthy_server(tmp_path):
    assert only(tmp_path, [periodic(0, kv=99)]).verdict == "kv"
    assert only(tmp_path, [decode(0, waiting=0)]).verdict == "unknown"


def test_vllm_without_chunking_stops_short_of_mbbt(tmp_path):
    lines = [periodic(0, running=8), *[iteration(1, tokens=1500)] * 9]
    assert only(tmp_path, [started(enable_chunked_prefill=False), *lines]).verdict == "mbbt"
    assert only(tmp_path, [started(), *lines]).verdict == "other"


def test_nested_arguments_are_not_the_servers_own(tmp_path):
    line = vllm(0, "non-default args: {'draft': {'max_num_seqs': 4}, 'max_num_seqs': 64, 'max_num_active_seqs': 32}")
    engine = only(tmp_path, [line, *samples()])
    assert (engine.mns, engine.mns_flag, engine.verdict) == (32, "--max-num-active-seqs", "mns")


@pytest.mark.parametrize(
    ("arguments", "lines", "verdict"),
    [
        ({"pp_size": 4}, [decode(1, running=16)], "mns"),
        ({"pp_size": 1}, [decode(1, running=16)], "other"),
        ({"enable_mixed_chunk": True}, [prefill(1, running=22, tokens=2028)], "mbbt"),
        ({"enable_mixed_chunk": True, "page_size": 64}, [prefill(1, running=22, tokens=1984)], "mbbt"),
        ({"enable_mixed_chunk": False}, [prefill(1, running=22, tokens=2028)], "other"),
    ],
)
def test_sglang_settings_that_move_a_limit(tmp_path, arguments, lines, verdict):
    assert only(tmp_path, [server_args(**arguments), limits(), *lines]).verdict == verdict


@pytest.mark.parametrize(("tokens", "usage", "verdict"), [(7000, 0.2, "mbbt"), (6000, 0.2, "other"), (7000, 0.9, "kv")])
def test_sglang_batches_of_whole_prompts(tmp_path, tokens, usage, verdict):
    engine = only(tmp_path, [limits(chunk=-1), prefill(1, tokens=tokens, usage=usage)])
    assert (engine.verdict, engine.mbbt, engine.mbbt_flag) == (verdict, 10000, "--max-prefill-tokens")


@pytest.mark.parametrize(("attention", "mns"), [(True, 16), (False, 32)])
def test_server_args_give_the_limits_of_a_rank(tmp_path, attention, mns):
    line = server_args(max_running_requests=32, chunked_prefill_size=512, dp_size=2, enable_dp_attention=attention)
    engine = only(tmp_path, [line, decode(1, running=mns, rank=" DP1")])
    assert (engine.mns, engine.mbbt, engine.verdict) == (mns, 512, "mns")
    assert ("among 2 ranks" in said(engine)) is attention


@pytest.mark.parametrize(("running", "verdict"), [(20, "kv"), (64, "mns")])
def test_a_decode_server_queues_before_allocation(tmp_path, running, verdict):
    line = decode(1, running, waiting=1).replace("0.20,", "0.75, #prealloc-req: 12, #transfer-req: 3,")
    engine = only(tmp_path, [limits(), line])
    assert (engine.verdict, engine.peak_waiting) == (verdict, 13)


def test_the_mamba_cap_is_named(tmp_path):
    cap = sglang(0, "max_running_requests is capped to 6 by the mamba state cache (max_mamba_cache_size=18).")
    engine = only(tmp_path, [server_args(max_running_requests=48), cap, decode(1, running=6)])
    assert (engine.mns, engine.verdict) == (6, "mns")
    assert "capped at 6 by the mamba state cache" in said(engine)


@pytest.mark.parametrize(("chunks", "named"), [(30, True), (3, False)])
def test_one_long_prompt_is_named(tmp_path, chunks, named):
    lines = [prefill(n, tokens=2048).replace("#new-seq: 2", f"#new-seq: {1 if n % chunks else 2}") for n in range(30)]
    engine = only(tmp_path, [limits(), *lines])
    assert (engine.verdict, "One long prompt, of 59,392 tokens" in said(engine)) == ("mbbt", named)
