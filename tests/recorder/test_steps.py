"""What the recorder writes, against workloads whose answer is known."""

import time

import pytest
import vllm
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from tests.recorder.rig import MODEL, Engine, prompts

both_schedulers = pytest.mark.parametrize("overlap", [True, False], ids=["async", "sync"])
LOAD = prompts(80, 600)


def total(steps, key):
    return sum(step[key] for step in steps)


def chunks(steps, kind):
    return sum(step["chunked_prefill"][kind] for step in steps)


@both_schedulers
@pytest.mark.parametrize(
    ("verdict", "settings"),
    [
        ("mns", {"mns": 8, "mbbt": 2048}),
        ("mbbt", {"mns": 32, "mbbt": 192}),
        ("kv", {"mns": 32, "mbbt": 2048, "num_gpu_blocks_override": 300}),
        ("none", {"mns": 64, "mbbt": 2048}),
    ],
)
def test_a_bound_workload_gets_its_verdict(tmp_path, diagnose, warnings, verdict, settings, overlap):
    engine = Engine(tmp_path, overlap=overlap, **settings).serve(LOAD)
    header, steps = engine.finish()

    assert header["async_scheduling"] is isinstance(engine.scheduler, AsyncScheduler) is overlap
    assert [step["step_index"] for step in steps] == list(range(len(steps)))
    assert any(step["kv"]["alloc_failed"] for step in steps) == (verdict == "kv")
    assert chunks(steps, "first") + chunks(steps, "unsplit") == len(LOAD) + total(steps, "preemptions")
    if not total(steps, "preemptions"):
        assert total(steps, "prefill_tokens") == sum(map(len, LOAD))
        assert total(steps, "decode_tokens") == total(steps, "decode_requests") == 39 * len(LOAD)
        assert chunks(steps, "first") == chunks(steps, "final")
    assert not warnings
    report = diagnose(engine.stream)
    assert (report["verdict"], report["evidence"]) == (verdict, "exact")


@pytest.mark.parametrize(
    ("verdict", "settings", "effective"),
    [("mns", {"max_num_active_seqs": 8}, (8, 2048)), ("mbbt", {"max_num_scheduled_tokens": 192}, (64, 192))],
)
def test_a_tighter_inner_limit_is_the_effective_one(tmp_path, diagnose, verdict, settings, effective):
    engine = Engine(tmp_path, 64, 2048, **settings).serve(LOAD)
    header, _ = engine.finish()
    assert (header["mns"], header["mbbt"]) == (64, 2048)
    assert (header["effective_mns"], header["effective_mbbt"]) == effective
    assert diagnose(engine.stream)["verdict"] == verdict


def test_the_header_names_the_server_and_nothing_names_a_request(tmp_path):
    before = time.time_ns(), time.monotonic_ns()
    engine = Engine(tmp_path, long_prefill_token_threshold=100)
    after = time.time_ns(), time.monotonic_ns()
    header, _ = engine.serve(LOAD[:2]).finish()
    assert before[0] < header["wall_ns"] < after[0] and before[1] < header["mono_ns"] < after[1]
    assert header["model"] == str(MODEL)
    assert header["server_id"] and len(header["boot_id"]) == 36
    expected = {"engine_version": vllm.__version__, "served_model_name": "tiny", "dp_rank": 0, "speculative_slots": 0}
    assert header.items() >= {**expected, "long_prefill_token_threshold": 100, "chunked_prefill_enabled": True}.items()
    assert "private" not in engine.stream.read_text()


def test_servers_that_share_a_folder_get_a_file_each(tmp_path):
    for _ in range(2):
        Engine(tmp_path / "new/steps").scheduler.shutdown()
    assert [path.read_text().count("\n") for path in tmp_path.glob("new/steps/*.jsonl")] == [1, 1]


@both_schedulers
def test_a_long_prompt_is_split_into_chunks(tmp_path, overlap):
    _, steps = Engine(tmp_path, 8, 100, overlap=overlap).serve([list(range(301))], output_tokens=2).finish()
    work = [(step["prefill_tokens"], step["decode_tokens"]) for step in steps if step["model_executed"]]
    assert work == [(100, 0), (100, 0), (100, 0), (1, 0), (0, 1)]
    assert [chunks(steps, kind) for kind in ("first", "middle", "final", "unsplit", "tokens")] == [1, 2, 1, 0, 301]
    assert steps[0]["complete_mono_ns"] - steps[0]["submit_mono_ns"] == pytest.approx(23.05e6)


@both_schedulers
def test_recomputation_after_a_preemption_is_prefill(tmp_path, overlap):
    engine = Engine(tmp_path, overlap=overlap, num_gpu_blocks_override=80, enable_prefix_caching=False)
    requests = [engine.add(prompt, 300) for prompt in prompts(8, 100)]
    _, steps = engine.serve().finish()
    assert total(steps, "preemptions") == sum(request.num_preemptions for request in requests) > 0
    assert total(steps, "prefill_tokens") > sum(request.num_prompt_tokens for request in requests)
    assert total(steps, "decode_tokens") == total(steps, "decode_requests") <= 299 * len(requests)


@pytest.mark.parametrize("log_stats", [True, False])
def test_prefill_and_prefix_hits_add_up_to_the_prompts(tmp_path, log_stats):
    load = [list(range(320)) + prompt for prompt in prompts(20, 200)]
    _, steps = Engine(tmp_path, log_stats=log_stats).serve(load).finish()
    lookups = [step["prefix"]["local"] for step in steps]
    assert total(lookups, "hits") == 19 * 320
    assert total(lookups, "queries") == total(steps, "prefill_tokens") + total(lookups, "hits") == sum(map(len, load))


@both_schedulers
def test_the_engine_schedules_as_it_would_without_the_recorder(tmp_path, overlap):
    settings = {"mns": 32, "mbbt": 512, "overlap": overlap, "num_gpu_blocks_override": 300}
    stock = Engine(tmp_path, scheduler_cls=None, **settings).serve(LOAD)
    recorded = Engine(tmp_path, **settings).serve(LOAD)
    assert (recorded.clock.seconds, recorded.generated) == (stock.clock.seconds, 40 * len(LOAD))
