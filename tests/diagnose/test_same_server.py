"""A server's log and its step streams are one engine, where the log names the stream."""

import pytest

from inferaudit import Execution, diagnose_queues
from inferaudit.diagnose.view import view
from tests.diagnose.inputs import header, samples, started, steps, vllm
from tests.diagnose.test_crashes import DEAD, OOM

RANK_0, RANK_1, OTHER = (f"steps-20251225-170000-{name}" for name in ("0a1b2c-dp0", "3d4e5f-dp1", "ffffff-dp0"))
START = started(mns=8, mbbt=512, kv_cache_dtype="fp8")
BUSY = samples(4, running=8)
NO_STATISTICS = vllm(0, "AsyncLLM created with api_server_count more than 1; disabling stats logging")


def recording(stream_id):
    return vllm(0, f"inferaudit records steps in /data/my steps/{stream_id}.jsonl", "EngineCore")


def stream(stream_id=RANK_0, **values):
    return [header(stream_id=stream_id, dp_rank=int(stream_id[-1])), *steps(**values)]


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(execution=None, **files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return diagnose_queues(list(files), execution=execution)

    return run


def files_of(report):
    return [(engine.path, *engine.same_server) for engine in report.engines]


@pytest.mark.parametrize("lines", [BUSY, [], [NO_STATISTICS]], ids=["statistics", "silent", "API servers"])
def test_the_stream_gives_the_verdict_and_the_log_the_arguments(diagnose, lines):
    report = diagnose(log=[START, recording(RANK_0), *lines], steps=stream(failed=True))
    (engine,) = report.engines
    assert (files_of(report), engine.verdict, engine.evidence, report.findings) == (
        [("steps", "log")],
        "kv",
        "exact",
        [],
    )
    assert "quantised already" in engine.advice[-1].message
    assert "Also read, from the same server: log." in view(report).sections[1].blocks


@pytest.mark.parametrize("lines", [[], [recording(OTHER)]])
def test_equal_limits_do_not_make_one_server(diagnose, lines):
    assert files_of(diagnose(log=[START, *lines, *BUSY], steps=stream())) == [("log",), ("steps",)]


@pytest.mark.parametrize("shard_size", [500, 2**25])
def test_only_the_start_and_the_rank_of_a_stream_are_joined(diagnose, shard_size):
    log = [START, recording(OTHER), *BUSY, START, recording(RANK_0), recording(RANK_1), *BUSY]
    report = diagnose(Execution(shard_size=shard_size), log=log + samples(4, running=8, rank=1), steps=stream(RANK_1))
    assert files_of(report) == [("log",), ("log",), ("steps", "log")]
    assert [engine.name for engine in report.engines] == ["rank 0, start 1", "rank 0, start 2", "rank 1"]


def test_lines_that_sum_all_ranks_give_way_only_to_all_their_streams(diagnose):
    log = [START, recording(RANK_0), recording(RANK_1)]
    log += [line.replace("Engine 000", "002 Engines Aggregated") for line in samples(4, running=16)]
    assert [engine.path for engine in diagnose(log=log, a=stream()).engines] == ["log", "a"]
    assert files_of(diagnose(log=log, a=stream(), b=stream(RANK_1))) == [("a", "log"), ("b", "log")]


def test_a_crash_in_the_log_is_not_lost(diagnose):
    (engine,) = diagnose(log=[START, recording(RANK_0), *BUSY, OOM, DEAD], steps=stream()).engines
    assert (engine.path, engine.crashed) == ("steps", True)
    assert engine.advice[0].message.startswith("See line 7 of log: it ran out of GPU memory")


@pytest.mark.parametrize(
    ("lines", "recorded", "reason"),
    [
        (samples(20, running=8), stream(), "covers only 4 of 200 s"),
        (samples(4, running=8, prompt=0, generation=0), stream(), "does not show the stall"),
        (BUSY, stream(count=0), "holds no steps"),
        (BUSY, [*stream(), *steps(start=50)], "has errors"),
    ],
)
def test_the_log_gives_the_verdict_where_the_stream_falls_short(diagnose, lines, recorded, reason):
    report = diagnose(log=[START, recording(RANK_0), *lines], steps=recorded)
    assert (files_of(report), report.exit_code) == ([("log", "steps")], reason == "has errors")
    assert reason in report.engines[0].notes[-1]
    assert not any(advice.command for advice in report.engines[0].advice)
