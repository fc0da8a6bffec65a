"""What `trials` must question, count once, keep secret, or read as it was saved."""

import gzip
import json
import math

import pytest

from inferaudit import Execution, rank_trials


def attempts(method, questions, score=lambda n: float(n % 4 > 0), ms=10, **fields):
    return [
        {"trial_id": f"{method}-{n}", "method_id": method, "task_family": "f", "question_id": f"q{n}"}
        | {"status": "success", "task_scores": {"correct": score(n)}, "timing_spans": {"decode_ms": ms}}
        | fields
        for n in questions
    ]


@pytest.fixture
def rank(tmp_path):
    def run(records, **options):
        (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return rank_trials(tmp_path / "a.jsonl", **options)

    return run


def arms(report):
    return {arm.method_id: arm for arm in report.tables[0].methods}


def winners(report):
    return [name for name, arm in arms(report).items() if arm.pareto or (arm.worth_using and arm.worth_using.first)]


@pytest.mark.parametrize(
    "score", [lambda n: 100 if n == 7 else 1, lambda n: -1 if n == 7 else 1, lambda n: 100 * (n > 6)]
)
def test_a_score_out_of_scale_is_an_error_and_wins_nothing(rank, cli, tmp_path, score):
    report, _ = rank(attempts("X", range(40), score, ms=1) + attempts("Y", range(40)), baseline="Y")
    assert (report.findings[0].code, report.findings[0].line, winners(report)) == ("score_out_of_scale", 8, ["Y"])
    assert (arms(report)["X"].quality, arms(report)["X"].against_baseline.quality_delta) == (None, None)
    ended = cli("trials", tmp_path)
    assert ended.code == 1 and "Not ranked (scores out of scale): X" in ended.out


def test_a_study_wholly_in_percent_is_ranked(rank):
    report, _ = rank(attempts("X", range(40), lambda n: 50 + n) + attempts("Y", range(40), lambda n: 10 + n))
    assert (report.finding_counts, winners(report)) == ({"scores_in_percent": 1}, ["X"])


def test_status_in_any_case_and_with_spaces(rank):
    assert rank(attempts("X", range(9), status=" SUCCESS ")).report == rank(attempts("X", range(9))).report
    assert rank(attempts("X", range(9), status="ok")).report.finding_counts == {"no_success": 1}


def easy_first(n):
    return float(n < 30 or n % 2)


@pytest.mark.parametrize(("answered", "shared", "reason"), [(3, 100, "too_few_questions"), (30, 30, None)])
def test_easy_questions_do_not_win(rank, cli, tmp_path, answered, shared, reason):
    report, _ = rank(attempts("X", range(answered), easy_first, ms=20) + attempts("Y", range(100), easy_first))
    assert (report.finding_counts, winners(report)) == ({"unequal_coverage": 1}, ["Y"])
    assert (report.tables[0].shared_questions, arms(report)["X"].not_ranked) == (shared, reason)
    assert ("30 shared questions" in cli("trials", tmp_path, "--html", tmp_path / "a.html").out) == (reason is None)


def test_one_narrow_method_does_not_shrink_the_ranking_of_the_rest(rank):
    report, _ = rank(attempts("X", range(25)) + attempts("Y", range(100)) + attempts("Z", range(100), ms=5))
    assert (report.tables[0].shared_questions, arms(report)["X"].not_ranked) == (100, "too_few_shared")


def test_without_shared_questions_nothing_is_ranked(rank):
    report, _ = rank(attempts("X", range(50)) + attempts("Y", range(50, 100)))
    assert winners(report) == [] and "run every method on the same" in report.findings[0].message


@pytest.mark.parametrize("cheap", [attempts("X", range(40), lambda n: 0, ms=1), attempts("X", [1], ms=1)])
def test_quality_0_or_one_trial_is_not_worth_using(rank, cheap):
    assert winners(rank(cheap).report) == []
    assert winners(rank(cheap + attempts("Y", range(40))).report) == ["Y"]


@pytest.mark.parametrize("score", [0, 0.7, 1])
def test_equal_scores_leave_an_interval(rank, score):
    records = [record for method in "XY" for record in attempts(method, range(20), lambda n: score)]
    arm = arms(rank(records, baseline="Y").report)["X"]
    for spread in arm.quality_interval, arm.against_baseline.quality_delta_interval:
        assert spread.high - spread.low > 0.15


def test_a_cluster_that_holds_most_trials_widens_the_interval_or_leaves_none(rank):
    def spread(largest):
        records = [r | {"cluster_id": n // 4 * (n >= largest)} for n, r in enumerate(attempts("X", range(400)))]
        return arms(rank(records).report)["X"].quality_interval

    assert spread(360) is None
    assert spread(240).high - spread(240).low > 0.5 > spread(0).high - spread(0).low


@pytest.mark.parametrize("all_attempts", [False, True])
@pytest.mark.parametrize("fields", [{}, {"trial_id": None}])
def test_a_record_written_again_counts_once(rank, all_attempts, fields):
    records = attempts("X", range(20), **fields)
    once, _ = rank(records, all_attempts=all_attempts)
    twice, frame = rank(records + records[:7], all_attempts=all_attempts, execution=Execution(shard_size=900))
    assert (twice.tables, twice.attempts, frame.height) == (once.tables, once.attempts, 20)
    assert (twice.finding_counts, twice.records_repeated, twice.findings[0].line) == ({"duplicate_attempt": 7}, 7, 21)


def test_a_record_counts_once_whichever_reader_decodes_it(rank, tmp_path):
    records = attempts("X", range(20), trial_id=None) + attempts("Y", range(20), status="error", timing_spans=None)
    once, _ = rank(records, all_attempts=True)
    (tmp_path / "b.jsonl").write_text("".join(f" {json.dumps(record)}\n" for record in records[10:30]))
    twice, _ = rank_trials(tmp_path, all_attempts=True)
    assert (twice.tables, twice.finding_counts) == (once.tables, {"duplicate_attempt": 20})


def test_a_copied_file_counts_once(rank, tmp_path):
    once, _ = rank(attempts("X", range(20), trial_id=None))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress((tmp_path / "a.jsonl").read_bytes()))
    twice, _ = rank_trials(tmp_path)
    assert (twice.tables, twice.finding_counts) == (once.tables, {"duplicate_file": 1})


def test_free_text_becomes_a_digest(rank, tmp_path):
    text = "login failed for hunter2"
    fields = dict.fromkeys(("status", "error_code", "split", "topology", "prediction_artifact"), text)
    secret = attempts("X", [0, 1], **fields, receiver_model_revision="https://me:hunter2@host/org/big?key=hunter2")
    plain = attempts("Y", [0], status="error", error_code="OOM", prediction_artifact="out/my run/0.json")
    report, frame = rank(secret + plain, out=tmp_path / "out", csv=True)
    assert "hunter2" not in report.model_dump_json() + (tmp_path / "out/trials.csv").read_text()
    assert (frame["receiver"][0], sorted(ending.attempts for ending in report.attempts)) == ("big", [1, 2])
    assert frame.select("error_code", "prediction_artifact").row(2) == ("OOM", "out/my run/0.json")


@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.parametrize("missing", [None, math.nan])
def test_records_as_pandas_writes_them(rank, count, missing):
    def saved(number, gap):
        return [
            record
            | {"trial_id": number(10**12 + n) if n % 3 else gap, "attempt_id": number(8), "question_id": number(n)}
            | {"error_code": gap, "cluster_id": gap, "serialized_payload_bytes": number(5) if n % 2 else gap}
            for n, record in enumerate(attempts("X", range(count)))
        ]

    clean, pandas = rank(saved(int, None)), rank(saved(float, missing))
    assert pandas.report == clean.report and pandas.frame.equals(clean.frame)


def test_unix_milliseconds_with_a_fraction(rank):
    records = [attempts("X", [0], timestamp_utc=1788220800500.25 - n / 8, attempt_id=n)[0] for n in range(400)]
    report, frame = rank(records)
    assert (report.records_accepted, frame["attempt_id"].item()) == (400, 0)
