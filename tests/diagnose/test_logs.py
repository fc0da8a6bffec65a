import gzip
import io
import json
import re
import tarfile
from importlib.resources import files

import pytest

from inferaudit.diagnose.audit import diagnose_queues
from inferaudit.diagnose.views.headline import when
from inferaudit.errors import InputError
from tests.diagnose import inputs
from tests.diagnose.inputs import decode, diagnose, iteration, only, periodic, prefill, samples, started

RUNS = {"mns8_mbbt2048": "mns", "mns32_mbbt192": "mbbt", "mns32_mbbt2048": "none", "mns32_mbbt2048_kv300_sync": "kv"}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    with tarfile.open(files("inferaudit.samples") / "vllm-logs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def lines_of(logs, run="mns8_mbbt2048"):
    return (logs / run / "server.log").read_text().splitlines()


@pytest.mark.parametrize(("run", "verdict"), RUNS.items())
def test_every_source_of_a_real_run_gives_its_verdict(logs, tmp_path, run, verdict):
    mns, mbbt = map(int, re.findall(r"\d+", run)[:2])
    log, stream = diagnose_queues(logs / run, mns=mns, mbbt=mbbt).engines
    sampled = only(tmp_path, [line for line in lines_of(logs, run) if "Iteration(" not in line])
    found = [(engine.verdict, engine.evidence) for engine in (stream, log, sampled)]
    assert found == [(verdict, "exact"), (verdict, "partial"), (verdict, "sampled")]
    assert (sampled.mns, sampled.mbbt, sampled.model) == (mns, mbbt, "openai-community/gpt2")


@pytest.mark.parametrize(
    "dress",
    [
        lambda n, line: re.sub(r"(\(\w+ pid=\d+\)|INFO|\d\d:\d\d:\d\d)", "\x1b[0;36m\\1\x1b[0m", line),
        lambda n, line: f"2026-01-02T03:04:05.{n:09}Z {line}",
        lambda n, line: f"vllm-1  | {line}",
        lambda n, line: f"[pod/vllm-7d9f/server] 2026-01-02T03:04:05.{n:09}Z {line}",
        lambda n, line: json.dumps({"log": f"\x1b[1m{line}\n", "time": "2026-01-02T03:04:05Z"}),
        lambda n, line: f"{n}:{line}\r",
    ],
)
def test_dressing_changes_nothing(logs, tmp_path, dress):
    clean = only(tmp_path, lines_of(logs))
    dressed = only(tmp_path, [dress(n, line) for n, line in enumerate(lines_of(logs))])
    assert dressed.model_dump(exclude={"name"}) == clean.model_dump(exclude={"name"})


def test_gzip_whole_and_cut(logs, tmp_path):
    packed = gzip.compress((logs / "mns8_mbbt2048/server.log").read_bytes())
    (path := tmp_path / "log.gz").write_bytes(packed)
    assert diagnose_queues(path).engines[0].verdict == "mns"
    path.write_bytes(packed[:-200])
    with pytest.raises(InputError, match="cut or corrupt"):
        diagnose_queues(path)


def test_a_restart_is_another_engine_with_its_own_limits(logs, tmp_path):
    lines = [*samples(), *lines_of(logs), *lines_of(logs, "mns32_mbbt192")]
    found = [(engine.mns, engine.verdict) for engine in diagnose(tmp_path, lines).engines]
    assert found == [(None, "unknown"), (8, "mns"), (32, "mbbt")]


def test_ten_lines_on_standard_input(logs, monkeypatch):
    pasted = "\n".join([line[line.index("Avg") :] for line in lines_of(logs) if "Avg prompt" in line][:10])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pasted.encode())))
    (engine,) = diagnose_queues("-", mns=8).engines
    assert (engine.path, engine.verdict, engine.observations, engine.worst_episode.start_s) == ("-", "mns", 10, None)


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (samples(running=30), "mns"),
        (samples(4) + samples(6, 40, running=26), "mns"),
        (samples(4) + samples(6, 40, running=6), "mbbt"),
        (samples(running=9, kv=70), "unknown"),
        (samples(running=9, kv=70) + samples(1, 100, running=9, kv=90), "kv"),
        (samples(running=9, prompt=0), "other"),
        (samples(running=9, more="Deferred: 9 reqs, "), "deferred"),
        (samples(running=9, more="Preemptions: 2, "), "kv"),
        ([line.replace("Waiting", "Swapped: 0 reqs, Pending") for line in samples()], "mns"),
        ([iteration(n, 32) for n in range(9)], "unknown"),
        ([periodic(0), *[iteration(1, 32, 2048)] * 3, *[iteration(1, 32)] * 7], "both"),
        ([periodic(0, running=9), *[iteration(1)] * 7], "other"),
    ],
)
def test_vllm_rules(tmp_path, lines, verdict):
    assert only(tmp_path, [started(), *lines]).verdict == verdict


@pytest.mark.parametrize("before", [[], [periodic(0, waiting=0), *[iteration(1)] * 500]])
def test_a_stall_is_not_blamed_on_a_limit(tmp_path, before):
    engine = only(tmp_path, [started(), *before, *samples(start=10, prompt=0, generation=0, kv=95)])
    assert (engine.verdict, engine.stalled) == ("other", True)


@pytest.mark.parametrize("setting", [{"enable_lora": True}, {"enable_chunked_prefill": False}])
def test_no_elimination_under_a_setting_that_can_hold_a_queue(tmp_path, setting):
    report = diagnose(tmp_path, [started(api_key="s3cret", **setting), *samples(running=9)])
    assert report.engines[0].verdict == "other"
    assert "s3cret" not in report.model_dump_json()


def test_a_limit_is_hinted_at_but_never_guessed(tmp_path):
    engine = only(tmp_path, samples(running=256))
    assert (engine.mns, engine.verdict) == (None, "unknown")
    assert any("level off at 256, which looks like the default" in note for note in engine.notes)


def test_wrong_flags(tmp_path):
    stated = diagnose(tmp_path, [started(), *samples()], mns=64)
    assert (stated.engines[0].verdict, stated.finding_counts) == ("mns", {"limit_contradicted": 1})
    passed = diagnose(tmp_path, samples(), mns=8)
    assert (passed.engines[0].verdict, passed.finding_counts) == ("unknown", {"step_above_limit": 1})


def test_one_bad_minute_in_a_day(tmp_path):
    lines = [periodic(10 * n, waiting=9 * (360 <= n < 367)) for n in range(8640)]
    engine = only(tmp_path, lines, mns=32)
    worst = engine.worst_episode
    assert (engine.verdict, worst.verdict, worst.start, worst.end_s) == ("none", "mns", "12-25 18:00:00", 3660)
    assert 390 <= len(engine.timeline) <= 400


def test_episodes_are_capped_and_counted(tmp_path):
    engine = only(tmp_path, [periodic(10 * n, waiting=3 * (n % 4 == 0)) for n in range(600)], mns=32)
    assert (len(engine.episodes), engine.episode_count) == (100, 150)


@pytest.mark.parametrize(
    "since",
    ["17:01", "5:01 PM", "12-25 17:01:00", "Dec 25 17:01", "2025-12-25T17:01:00Z", "2025/12/25 17:01", "60", "1 min"],
)
def test_spellings_of_a_time(tmp_path, since):
    assert only(tmp_path, samples(20), since=since, until="17:02").observations == 7


def test_times_across_midnight_and_new_year(tmp_path):
    lines = samples(20, start=6 * 86400 + 7 * 3600 - 100)
    assert only(tmp_path, lines, mns=32).worst_episode.end_s == 190
    for since in ("00:00", "01-01", "2026-01-01 00:00"):
        assert only(tmp_path, lines, since=since).observations == 10


@pytest.mark.parametrize(
    ("since", "message"),
    [("soon", "is not a time"), ("03/04/2026", "the day or the month"), ("12-27", "12-25 17:00:00 to")],
)
def test_unusable_windows(tmp_path, since, message):
    with pytest.raises(InputError, match=message):
        diagnose(tmp_path, samples(), since=since)


@pytest.mark.parametrize("lines", [[], ["hello"], [f"Received request 1: prompt: '{periodic(0)}'"]])
def test_no_usable_line(tmp_path, lines):
    with pytest.raises(InputError, match=r"Looked for .*Avg prompt throughput.*Prefill batch"):
        diagnose(tmp_path, lines)


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([prefill(1, running=64)], "mns"),
        ([prefill(1, tokens=9000)], "mbbt"),
        ([prefill(1, usage=0.95)], "kv"),
        ([prefill(1)], "other"),
        ([*[prefill(1, tokens=9000)] * 10, decode(2, running=64)], "mns"),
        ([inputs.sglang(1, "KV cache pool is full. Retract requests. #retracted_reqs: 2")], "kv"),
    ],
)
def test_sglang_rules(tmp_path, lines, verdict):
    engine = only(tmp_path, [inputs.sglang(0, inputs.SGLANG_LIMITS), *lines])
    assert (engine.verdict, engine.mbbt, engine.mbbt_flag) == (verdict, 8192, "--chunked-prefill-size")


def test_sglang_ranks_share_the_stated_limits(tmp_path):
    lines = [inputs.sglang(0, inputs.SGLANG_LIMITS, " DP0 TP0"), decode(1, 64, rank=" DP0 TP0")]
    engines = diagnose(tmp_path, [*lines, *[decode(1, waiting=0, rank=" DP1 TP1")] * 3]).engines
    assert [(e.name, e.mns, e.verdict) for e in engines] == [("rank 0", 64, "mns"), ("rank 1", 64, "none")]


def test_public_sglang_log(corpus):
    engines = diagnose_queues(corpus / "logs/sglang-0.4.9/server.log").engines
    assert [(e.name, e.mns, e.verdict) for e in engines] == [(f"worker_{n}, rank 0", 256, "none") for n in (0, 1)]


def test_one_sample_with_a_queue_gets_one_sentence_and_one_time(tmp_path):
    engine = only(tmp_path, [periodic(10 * n, running=2, waiting=8 * (n == 50)) for n in range(100)])
    assert engine.advice[0].message.startswith("Change nothing: requests rarely waited")
    assert when(engine.worst_episode) == engine.worst_episode.start
