import gzip
import json
from pathlib import Path

import polars as pl
import pytest

from inferaudit import Execution, rank_trials
from inferaudit.samples.attempts import write_attempts
from inferaudit.trials import audit
from inferaudit.trials.scoring.reuse import break_even_range
from tests.compare import assert_same

DATA = Path(__file__).parent / "data"


def unpack(folder):
    for path in DATA.glob("attempts-*"):
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return [json.loads(line) for line in gzip.decompress((DATA / "expected_rows.jsonl.gz").read_bytes()).splitlines()]


@pytest.mark.parametrize(("shard_size", "bucket_bytes"), [(2**25, 2**25), (9000, 2**25), (5000, 20_000)])
def test_the_expected_rows(tmp_path, monkeypatch, shard_size, bucket_bytes):
    expected = unpack(tmp_path)
    whole, _ = rank_trials(tmp_path, baseline="A1", frame=False)
    monkeypatch.setattr(audit, "_BUCKET_BYTES", bucket_bytes)
    execution = Execution(shard_size=shard_size)
    report, frame = rank_trials(tmp_path, baseline="A1", out=tmp_path / "out", csv=True, execution=execution)
    assert frame.columns == list(expected[0])
    assert_same(frame.to_dicts(), expected)
    assert pl.read_parquet(tmp_path / "out/trials.parquet").sort("trial_id").equals(frame)
    assert pl.read_csv(tmp_path / "out/trials.csv").shape == frame.shape
    assert_same(report.model_dump(), whole.model_dump())


def test_the_line_by_line_reader_gives_the_same_rows(tmp_path):
    expected = unpack(tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"}\n", b', "unused": NaN}\r\n\r\n'))
    assert_same(rank_trials(tmp_path).frame.to_dicts(), expected)


@pytest.fixture
def load(tmp_path):
    def run(*changes, **options):
        base = {"trial_id": "t", "method_id": "A1", "task_family": "f", "question_id": "q", "status": "success"}
        base |= {"task_scores": {"correct": True}, "timing_spans": {"decode_ms": 10}}
        lines = [
            change if isinstance(change, str) else json.dumps(base | {"split": str(n)} | change)
            for n, change in enumerate(changes)
        ]
        (path := tmp_path / "a.jsonl").write_text("\n".join(lines) + "\n")
        return rank_trials(path, **options)

    return run


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("2026-09-01T00:00:00.500Z", "2026-09-01T00:00:00Z"),
        ("2026-09-01T09:00:00+00:00", "2026-09-01T10:00:00+02:00"),
        ("2026-09-01 11:00:00", "2026-09-01T10:00:00Z"),
        ("2026/09/01 11:00 UTC", "20260901"),
        (1788220801, "2026-09-01T00:00:00Z"),
        ("2026-09-01T00:00:01Z", 1788220800500),
        ("2026-09-01", None),
    ],
)
def test_timestamps_are_instants_and_a_missing_one_loses(load, later, earlier):
    report, frame = load({"timestamp_utc": later}, {"timestamp_utc": earlier, "attempt_id": 9})
    assert (frame["split"].item(), report.records_accepted) == ("0", 2)


def test_ties_go_to_the_higher_attempt_then_the_later_line(load):
    attempts = [{"attempt_id": n} for n in (10, 10, 9)]
    assert load(*attempts, execution=Execution(shard_size=100)).frame["split"].item() == "1"


def test_rows_without_a_trial_id_are_all_kept(load):
    assert load({"trial_id": None}, {"trial_id": None}, {}, {}).frame.height == 3


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"experiment_id": "other"}, "trial_id_reused"),
        ({"protocol_hash": "other"}, "trial_id_reused"),
        ({"status": "error"}, "success_replaced"),
        ({"task_scores": {"correct": float("nan")}}, "unscored_success"),
        ({"timing_spans": None}, "untimed_success"),
        ({"attempt_id": "b"}, "attempt_not_numbered"),
    ],
)
def test_warnings(load, change, code):
    assert [(f.code, f.severity, f.line) for f in load({}, change).report.findings] == [(code, "warning", 2)]


def test_failures_cost_nothing_and_retries_hide_nothing(load):
    failure = {"status": "error", "error_code": "OOM", "timing_spans": {}}
    report, _ = load(failure, {}, failure | {"trial_id": "u"})
    (arm,) = report.tables[0].methods
    assert (arm.success_rate, arm.quality, arm.quality_operational, arm.cost_cold_ms) == (0.5, 1, 0.5, 10)
    assert [(e.status, e.attempts, e.superseded) for e in report.attempts] == [("error", 2, 1), ("success", 1, 0)]


BAD = [
    ({"method_id": None}, "missing_field"),
    ({"status": {"ok": 1}}, "wrong_type"),
    ({"reuse_count": "many"}, "wrong_type"),
    ({"timing_spans": {"load_ms": float("nan")}}, "bad_value"),
    ({"timing_spans": {"load_ms": -1}}, "bad_value"),
    ({"task_scores": {"f1": "good"}}, "bad_value"),
    ({"timestamp_utc": "01/09/2026"}, "bad_timestamp"),
    ("{oops", "malformed_line"),
]


@pytest.mark.parametrize("shard_size", [150, 10**6])
def test_bad_records_are_findings_and_the_rest_load(load, cli, tmp_path, shard_size):
    partial_ledger = {"evidence_artifact": {"ledger": {"retention_rate": 0.5}}}
    report, frame = load(partial_ledger, *(change for change, _ in BAD), execution=Execution(shard_size=shard_size))
    assert [(f.code, f.line) for f in report.findings] == [(code, n) for n, (_, code) in enumerate(BAD, 2)]
    assert (report.records_read, report.records_accepted, report.records_rejected) == (9, 1, 8)
    assert frame.select("retention_rate", "unsupported").rows() == [(0.5, None)]
    ended = cli("trials", tmp_path)
    assert ended.code == 1 and ended.out.startswith("Partial data")


def test_columns_are_the_same_whatever_the_data(load):
    assert load({}).frame.schema == rank_trials(DATA / "attempts-*").frame.schema


def test_a_file_matched_twice_is_read_once(tmp_path):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    unpack(folder)
    once, twice = (rank_trials(p, all_attempts=True) for p in (folder, [f"{tmp_path}/**/*.jsonl", folder]))
    assert once.frame.height == twice.frame.height == twice.report.records_read > 84


@pytest.mark.parametrize(
    "content",
    [
        '{"Baseline": {"label": "mine", "kind": "cache"}}',
        '[{"id": "Baseline", "label": "Baseline mine", "kind": "cache"}]',
        '\ufeffOur methods\r\n\r\nID;Label;Kind\r\n"Baseline"; mine;Cache\r\n',
    ],
)
def test_other_studies_name_their_methods(load, tmp_path, content):
    record = {"method_id": "Baseline", "timing_spans": {"encode_ms": 1, "compress_ms": 2}}
    (path := tmp_path / "methods").write_text(content)
    rows = [load(record, methods=given).frame.select("label", "cost_build_ms").row(0) for given in (None, path)]
    assert rows == [("Baseline", 3), ("Baseline mine", 2)]


@pytest.mark.parametrize(
    ("build", "warm", "expected"),
    [
        (100, -10, ("from", 10, None)),
        (101, -10, ("from", 11, None)),
        (-1, -1, ("always", 1, None)),
        (1, 0, ("never", None, None)),
        (-35, 10, ("up_to", 1, 3)),
        (-5, 10, ("never", None, None)),
    ],
)
def test_break_even(build, warm, expected):
    assert tuple(dict(break_even_range([(build, warm)])).values()) == expected


def test_a_planted_effect_and_break_even_are_recovered(tmp_path, cli):
    write_attempts(path := tmp_path / "a.jsonl", 2000)
    (table,) = rank_trials(path, baseline="A1").report.tables
    arms = {arm.method_id: arm for arm in table.methods}
    paired = arms["B2"].against_baseline
    assert 0 < paired.quality_delta_interval.low < 0.05 < paired.quality_delta_interval.high < 0.1
    assert (paired.break_even.when, paired.break_even.first) == ("from", 8)
    assert (arms["A1"].worth_using.last, arms["B4"].worth_using.when, arms["B4"].pareto) == (7, "never", [])
    answer, cheaper = cli("trials", path).out.split("\n", 1)
    assert "use B2 packed quant at any reuse count" in answer and "up to 7 uses: A1 full text" in cheaper


def test_repeats_of_a_question_pair_as_their_mean(load):
    trials = [{"trial_id": n, "method_id": "B0", "task_scores": {"correct": n % 2}} for n in range(4)]
    paired = load({}, *trials, baseline="A1").report.tables[0].methods[1].against_baseline
    assert (paired.questions, paired.quality_delta) == (1, -0.5)


def test_intervals_resample_whole_clusters(load):
    def width(cluster):
        scores = [
            {"trial_id": n, "cluster_id": cluster(n), "task_scores": {"correct": n // 20 % 2}} for n in range(200)
        ]
        spread = load(*scores).report.tables[0].methods[0].quality_interval
        return spread.high - spread.low

    assert width(lambda n: n // 20) > 4 * width(lambda n: n)


@pytest.mark.parametrize("flags", [("no*.jsonl",), ("--baseline", "Z9"), ("--csv",), ("--methods", __file__)])
def test_unusable_requests(cli, flags):
    ended = cli("trials", DATA / "attempts-*", *flags)
    assert (ended.code, ended.out, ended.err.count("\n")) == (2, "", 1)


def test_small_files_that_share_a_task_keep_their_own_paths_and_lines(tmp_path):
    base = {"method_id": "A1", "task_family": "f", "question_id": "q", "status": "success"}
    for number in range(30):
        good = base | {"trial_id": f"t{number}", "task_scores": {"correct": 1}}
        good |= {} if number else {"timing_spans": {"decode_ms": 1}}
        bad = [json.dumps(good | {"status": None})] * 25 if number % 10 == 3 else []
        (tmp_path / f"{number:02}.jsonl").write_text("\n".join([*[""] * number, json.dumps(good), *bad, ""]))
    together, apart = (rank_trials(tmp_path, execution=Execution(shard_size=size)).report for size in (2**25, 500))
    assert_same(together.model_dump(), apart.model_dump())
    assert together.finding_counts == {"missing_field": 75, "untimed_success": 29}
    places = {(finding.code, Path(finding.path).name, finding.line) for finding in together.findings}
    assert {("missing_field", "13.jsonl", 15), ("untimed_success", "29.jsonl", 30)} <= places


def test_partial_coverage_is_the_same_in_any_number_of_buckets(load, monkeypatch):
    trials = [
        {"trial_id": f"{method}{n}", "method_id": method, "question_id": n, "cluster_id": n % 7}
        | {"task_scores": {"correct": n % step / step}}
        for method, step, questions in (("A1", 2, range(60)), ("B2", 3, range(10, 70)), ("B4", 5, range(65, 95)))
        for n in questions
    ]
    whole = load(*trials, baseline="A1").report
    monkeypatch.setattr(audit, "_BUCKET_BYTES", 15_000)
    assert_same(load(*trials, baseline="A1").report.model_dump(), whole.model_dump())
    (table,) = whole.tables
    assert (table.shared_questions, [arm.not_ranked for arm in table.methods]) == (50, [None, None, "too_few_shared"])
    assert [arm.against_baseline.questions for arm in table.methods[1:]] == [50, 0]
