"""The verdict `none` needs evidence, and the headline says what is missing."""

import pytest

from inferaudit import diagnose_queues
from inferaudit.diagnose.metrics import judge_series
from inferaudit.diagnose.times import TimeRange
from inferaudit.diagnose.view import view
from inferaudit.findings import Findings
from inferaudit.telemetry.metrics.prometheus import joined
from inferaudit.telemetry.metrics.series import from_scrape
from tests.diagnose.inputs import diagnose, periodic, samples, started

START = 1_790_000_000
QUIET_LOG = [started(), *samples(30, running=2, waiting=0)]


def scrape(n, running=3, waiting=0, labels="", **more):
    values = {"num_requests_running": running, "num_requests_waiting": waiting, "kv_cache_usage_perc": 0.1}
    values |= {"generation_tokens_total": 100 * n, "prompt_tokens_total": 300 * n} | more
    return "".join(f'vllm:{name}{{engine="0"{labels}}} {value}\n' for name, value in values.items())


def curl_loop(answered, **load):
    return [f"{START + 10 * n}\n{scrape(n, **load) if n in answered else ''}" for n in range(60)]


def queue_times(requests, seconds):
    return {"request_queue_time_seconds_count": requests, "request_queue_time_seconds_sum": seconds}


def assert_withheld(report, reason):
    (engine,) = report.engines
    assert engine.verdict == "unknown" and not engine.stalled
    assert "cannot" in view(report).answer and reason in next(filter(None, view(report).basis))
    assert not any("Leave both" in advice.message for advice in engine.advice)


@pytest.mark.parametrize(
    ("answered", "reason"),
    [
        (range(4), "no sample in the last 9 min"),
        (range(56), "no sample in the last 40 s"),
        (range(50, 60), "covers only 90 s of 10 min"),
        ([*range(5), *range(55, 60)], "covers only 80 s of 10 min"),
    ],
)
def test_scrapes_without_an_answer(tmp_path, answered, reason):
    assert_withheld(diagnose(tmp_path, curl_loop(answered), mns=8), reason)


@pytest.mark.parametrize("answered", [range(60), range(59), range(10, 60), [*range(20), *range(30, 60)]])
def test_a_short_outage_that_ended_keeps_the_all_clear(tmp_path, answered):
    assert view(diagnose(tmp_path, curl_loop(answered), mns=8)).answer == "Requests rarely queued."


def test_only_the_period_asked_about_needs_samples(tmp_path):
    assert diagnose(tmp_path, curl_loop(range(10)), until="90s").engines[0].verdict == "none"


def test_a_queue_that_was_seen_stays(tmp_path):
    report = diagnose(tmp_path, curl_loop(range(4), running=8, waiting=5), mns=8)
    assert (report.engines[0].verdict, report.engines[0].doubts) == ("mns", ())


@pytest.mark.parametrize(("asked", "verdict"), [((0, 620), "none"), ((-3000, 620), "unknown"), ((0, 1000), "unknown")])
def test_the_range_of_a_query(asked, verdict):
    series = joined(one for n in range(60) for one in from_scrape(START + 10 * n, scrape(n), Findings()))
    (engine,) = judge_series("url", series, 8, None, TimeRange(), (START + asked[0], START + asked[1])).engines
    assert engine.verdict == verdict


def test_a_replica_that_came_late_is_cleared_and_one_that_vanished_is_not(tmp_path):
    lives = {"early": range(45), "late": range(40, 60)}
    lines = [
        f"{START + 10 * n}\n" + "".join(scrape(n, labels=f',pod="{pod}"') for pod, own in lives.items() if n in own)
        for n in range(60)
    ]
    verdicts = {engine.name: engine.verdict for engine in diagnose(tmp_path, lines).engines}
    assert verdicts == {"early, rank 0": "unknown", "late, rank 0": "none"}


def test_a_log_that_covers_little_of_the_window(tmp_path):
    assert_withheld(diagnose(tmp_path, QUIET_LOG, since="17:00", until="18:00"), "covers only 5 min of 60 min")
    assert diagnose(tmp_path, QUIET_LOG, since="17:00", until="17:06").engines[0].verdict == "none"


def test_a_log_that_ends_with_requests_and_no_throughput(tmp_path):
    last = periodic(300, running=7, waiting=0, prompt=0, generation=0)
    assert_withheld(diagnose(tmp_path, [*QUIET_LOG, last]), "no throughput")


def test_too_few_samples(tmp_path):
    assert_withheld(diagnose(tmp_path, QUIET_LOG[:3]), "Too few samples")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("busy.log.1", bytes(range(256)) * 9),
        ("busy.log.gz", b"\x1f\x8b\x08\0 not gzip"),
        ("busy.log", b"INFO Avg prompt throughput: 9.0 tokens/s, Avg generation throughput: many\n" * 9),
    ],
    ids=["binary", "archive", "unknown lines"],
)
def test_an_unreadable_file_in_the_folder(tmp_path, name, content):
    (tmp_path / "quiet.log").write_text("\n".join(QUIET_LOG) + "\n")
    (tmp_path / name).write_bytes(content)
    report = diagnose_queues(tmp_path)
    assert report.engines[0].verdict == "unknown" and name in report.engines[0].doubts[0]
    assert report.findings[0].path.endswith(name)


@pytest.mark.parametrize(("answered", "verdict"), [(10, "none"), (9, "none"), (8, "unknown")])
def test_empty_files_at_the_end_of_a_loop(tmp_path, answered, verdict):
    for n in range(10):
        (tmp_path / f"m-{START + 10 * n}.prom").write_text(scrape(n) if n < answered else "")
    assert diagnose_queues(tmp_path).engines[0].verdict == verdict


@pytest.mark.parametrize(
    ("requests", "seconds", "verdict"), [(5000, 0.5, "none"), (3, 0, "unknown"), (5000, 500, "unknown")]
)
def test_an_idle_scrape_goes_by_the_queue_times(tmp_path, requests, seconds, verdict):
    assert diagnose(tmp_path, [scrape(1, running=0, **queue_times(requests, seconds))]).engines[0].verdict == verdict


def test_a_queue_that_fell_between_the_samples(tmp_path):
    lines = [f"{START + 60 * n}\n{scrape(n, **queue_times(100 * n, 200 * n))}" for n in range(5)]
    assert_withheld(diagnose(tmp_path, lines), "400 requests waited 2,000.0 ms on average")


@pytest.mark.parametrize(("seconds", "waiting", "stalled"), [(28, 0, False), (60, 0, True), (28, 5, True)])
def test_sglang_keeps_its_gauges_for_a_while_after_the_last_request(tmp_path, seconds, waiting, stalled):
    lines = [
        f"{START + time}\nsglang:num_running_reqs 3\nsglang:num_queue_reqs {waiting}\nsglang:token_usage 0.02\n"
        + "".join(f'sglang:realtime_tokens_total{{mode="{m}"}} {99 * min(time, 60)}\n' for m in ("prefill", "decode"))
        for time in range(0, 61 + seconds, 2)
    ]
    (engine,) = diagnose(tmp_path, lines).engines
    assert (engine.stalled, engine.verdict == "none") == (stalled, not stalled)


@pytest.mark.parametrize(("prefix", "flag"), [("", "--max-num-seqs 96, if the server is vLLM"), ("sglang ", "running")])
def test_an_export_that_names_no_engine(tmp_path, prefix, flag):
    for panel, value in (("Running Requests", 48), ("Queued Requests", 9)):
        rows = "".join(f"{(START + 15 * n) * 1000},{value}\n" for n in range(9))
        (tmp_path / f"{prefix}{panel}-data-2026-01-05.csv").write_text(f'"Time","org/m"\n{rows}')
    report = diagnose_queues(tmp_path, mns=48)
    assert report.engines[0].engine_assumed == (not prefix) and flag in view(report).answer


def test_the_answer_says_what_when_and_what_to_do(tmp_path):
    shown = view(diagnose(tmp_path, [started(), *samples()]))
    assert shown.answer == (
        "Requests queued because the limit on running requests (MNS) was reached; try --max-num-seqs 64."
    )
    assert "It was worst from 12-25 17:00:00 to 12-25 17:01:30, with up to 9 waiting." in shown.basis
