import gzip
import json
import tempfile
from pathlib import Path

import polars as pl
import pytest

import inferaudit
from inferaudit.results.formats.aiperf.files import sniff
from inferaudit.runtime.execute.execution import Execution

EPOCH = 1_798_218_385_176_043_367
MARKER = "zq-private-zq"
RECORDS, SUMMARY, INPUTS = "profile_export.jsonl", "profile_export_aiperf.json", "inputs.json"


def record(n, ttft=10.0, latency=100.0, tokens=10, unit="ms", error=None, **metadata):
    start = EPOCH + n * 10**8
    known = {"session_num": n, "x_request_id": f"x{n}", "conversation_id": f"s{n}", "turn_index": 0}
    known |= {"credit_issued_ns": start - 7, "request_start_ns": start, "request_end_ns": start + 10**8}
    known |= {"benchmark_phase": "profiling", "was_cancelled": False}
    if error:
        return {"metadata": known | metadata, "metrics": {"error_isl": {"value": 5}}, "error": error}
    metrics = {
        "time_to_first_token": {"value": ttft, "unit": unit},
        "request_latency": {"value": latency, "unit": unit},
        "inter_chunk_latency": {"value": [1.0, 2.0], "unit": "ms"},
        "input_sequence_length": {"value": 20, "unit": "tokens"},
        "output_sequence_length": {"value": tokens, "unit": "tokens"},
    }
    return {"metadata": known | metadata, "metrics": metrics}


def summary(count, phase=None, **metrics):
    config = {
        "models": {"items": [{"name": "demo"}]},
        "endpoint": {"urls": [f"http://{MARKER}"], "api_key": MARKER, "type": "chat"},
        "phases": [{"kind": "warmup", "concurrency": 1}, {"kind": "profiling"} | (phase or {"concurrency": 4})],
    }
    figures = {"request_count": {"unit": "requests", "avg": float(count)}, **metrics}
    return figures | {"input_config": config, "run_info": {"cli_command": MARKER}, "error_summary": []}


def session(name, turns=1):
    return {"session_id": name, "payloads": [{"messages": [{"content": MARKER}]}] * turns}


def export(folder, records, stated=None, sessions=None):
    folder.mkdir(parents=True, exist_ok=True)
    if records:
        (folder / RECORDS).write_text("".join(json.dumps(one) + "\n" for one in records))
    if stated:
        (folder / SUMMARY).write_text(json.dumps(stated, indent=2))
    if sessions is not None:  # session n is on line n + 2
        (folder / INPUTS).write_text('{"data": [\n' + ",\n".join(map(json.dumps, sessions)) + "\n]}\n")
    return folder


@pytest.fixture
def ingest(tmp_path):
    """Into a new store each time."""

    def run(*paths, **options):
        return inferaudit.ingest_files(list(paths), tempfile.mkdtemp(dir=tmp_path), **options)

    return run


def requests_of(report):
    return inferaudit.read_store(report.store, "requests").lazy().collect().sort("observed_started_ns")


def refusal(report):
    assert not report.runs
    assert MARKER not in report.model_dump_json()
    (finding,) = report.findings
    return Path(finding.path).name, finding.line, finding.message


def test_real_exports(corpus, ingest):
    report = ingest(root := corpus / "benchmarks/aiperf")
    runs = {str(Path(run.path).parent.relative_to(root)): run for run in report.runs}
    assert len(report.runs) == len(runs) == 12
    assert {name: run.warnings for name, run in runs.items() if run.warnings} == {
        "generated_0.13.0/all_failed": ["all_failed"],
        "generated_0.13.0/errors_cancel_warmup": ["high_failure_rate"],
        "public_2025-10_prerelease": ["high_failure_rate"],
        "public_2025-11_concurrency1": ["summary_mismatch"],
        "public_2025-11_concurrency2": ["summary_mismatch"],
    }
    assert not [file for file in report.files if file.status == "rejected"]
    assert runs["public_2025-11_concurrency1"].requests == 64
    assert runs["public_summary_only"].parameters["concurrency"] == 24
    assert runs["generated_0.13.0/goodput"].parameters["request_rate"] == 30
    assert runs["generated_0.13.0/goodput"].correlation.matched == 120


@pytest.mark.parametrize(
    "name", ["generated_0.13.0/goodput", "generated_0.13.0/errors_cancel_warmup", "public_2025-10_prerelease"]
)
def test_records_alone_give_the_producers_figures(corpus, ingest, tmp_path, name):
    folder = corpus / "benchmarks/aiperf" / name
    for file in (RECORDS, SUMMARY):
        (tmp_path / file).mkdir()
        (tmp_path / file / file).write_bytes((folder / file).read_bytes())
    (ours,), (theirs,) = ingest(tmp_path / RECORDS).runs, ingest(tmp_path / SUMMARY).runs
    exact = ["requests", "completed", "failed", "input_tokens", "output_tokens"]
    for key in exact + [key for key in dict(ours) if key.endswith("_ms")]:
        assert getattr(ours, key) == pytest.approx(getattr(theirs, key), rel=1e-7), key
        assert getattr(ours, key) is not None
    for key in ("duration_s", "request_throughput", "output_throughput", "goodput"):
        assert (getattr(ours, key) or 0) == pytest.approx(getattr(theirs, key) or 0, rel=0.02), key


def test_rows_and_figures(ingest, tmp_path):
    records = [
        record(0, latency=9000.0, benchmark_phase="warmup"),
        record(1),
        record(2, ttft=0.02, latency=0.2, unit="s", conversation_id=None),
        record(3, ttft=30_000, latency=300_000, unit="\u00b5s", tokens=1, turn_index=1),
        record(4, error={"code": 429, "type": MARKER, "message": MARKER}),
        record(5, error={"type": "TimeoutError", "message": MARKER}),
        record(6, error={"code": 499, "type": "RequestCancellationError"}, was_cancelled=True),
    ]
    report = ingest(export(tmp_path / "run", records, sessions=[session(f"s{n}") for n in range(6)]))
    rows = requests_of(report).to_dict(as_series=False)
    assert rows["phase"] == ["warmup"] + 6 * ["profiling"]
    assert rows["source_request_id"][1:4] == ["s1:0", "2", "s3:1"]
    assert (rows["scheduled_ns"][0], rows["observed_started_ns"][0]) == (EPOCH - 7, EPOCH)
    assert rows["ttft_ns"][1:5] == [10**7, 2 * 10**7, 3 * 10**7, None]
    assert rows["tpot_ns"][1:4] == [10**7, 2 * 10**7, None]
    assert rows["error_type"][3:] == [None, "rate_limited", "timeout", "cancelled"]
    assert rows["error_code"][3:] == [None, 429, None, 499]
    assert rows["cancelled"] == 6 * [False] + [True]
    (run,) = report.runs
    assert (run.requests, run.completed, run.failed, run.e2e_p95_ms) == (6, 3, 3, pytest.approx(290))
    assert dict(run.correlation) == {"matched": 3, "missing_session": 1, "turn_out_of_range": 1, "no_id": 1}
    expected = {
        "aiperf.end_to_end_latency.mean_ms": 200,
        "aiperf.requests": 6,
        "aiperf.successful_requests": 3,
        "aiperf.input_tokens": 60,
        "aiperf.output_tokens": 21,
        "aiperf.ttft.median_ms": 20,
        "aiperf.end_to_end_latency.p95_ms": 300,
        "aiperf.request_throughput": pytest.approx(5),
    }
    assert {name: run.measurements[name] for name in expected} == expected


def test_a_summary_of_fewer_requests_than_there_are_records_is_rejected(ingest, tmp_path):
    report = ingest(export(tmp_path / "run", [record(0), record(1)], summary(1)))
    assert (report.runs, report.finding_counts) == ([], {"request_accounting": 1})


def test_private_text_goes_nowhere(ingest, tmp_path):
    records = [record(0), record(1, error={"type": MARKER, "message": MARKER, "cause": MARKER})]
    report = ingest(export(tmp_path / "run", records, summary(1, error_request_count={"avg": 1}), [session("s0")]))
    assert report.runs[0].parameters == {"concurrency": 4, "endpoint_type": "chat"}
    tables = [pl.read_parquet(path).write_json() for path in Path(report.store).rglob("*.parquet")]
    assert len(tables) >= 4
    assert MARKER not in "".join([report.model_dump_json(), *tables])


def test_shards_bom_crlf_and_compression_change_nothing(ingest, tmp_path):
    records = [record(n, latency=100.0 + n, error={"code": 500} if n % 7 == 3 else None) for n in range(100)]
    plain = export(tmp_path / "plain", records, sessions=[session("s1")])
    (saved := tmp_path / "saved").mkdir()
    for file in plain.iterdir():
        content = b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n")
        (saved / f"{file.name}.gz").write_bytes(gzip.compress(content))
    whole, sharded, other = ingest(plain), ingest(plain, execution=Execution(shard_size=8192)), ingest(saved)
    assert whole.runs == sharded.runs
    assert requests_of(whole).drop("commit_id").equals(requests_of(sharded).drop("commit_id"))
    ids = {"run_id", "artifact_id", "path"}
    assert whole.runs[0].model_dump(exclude=ids) == other.runs[0].model_dump(exclude=ids)


@pytest.mark.parametrize("summary_name", ["mine.json", "mine_aiperf.json"])
def test_either_file_brings_the_others(ingest, tmp_path, summary_name):
    folder = export(tmp_path / "run", [record(0)], summary(1), [session("s0")])
    records, stated = (folder / RECORDS).rename(folder / "mine.jsonl"), (folder / SUMMARY).rename(folder / summary_name)
    export(folder / "phases/profiling", [], summary(1, {"concurrency": 5}))
    for path in (records, stated, folder):
        (run,) = ingest(path).runs
        assert (run.path, run.model, run.correlation.matched) == (str(records), "demo", 1)


def test_an_output_cannot_replace_a_file_that_an_export_brings(cli, tmp_path):
    folder = export(tmp_path / "run", [record(0)], summary(1))
    before = (folder / SUMMARY).read_bytes()
    ended = cli("ingest", folder / RECORDS, "--store", tmp_path / "store", "--output", folder / SUMMARY)
    assert (ended.code, (folder / SUMMARY).read_bytes()) == (2, before)


def test_given_inputs_replace_those_beside(ingest, tmp_path):
    folder = export(tmp_path / "run", [record(0)], sessions=[session("s0")])
    report = ingest(folder, inputs=export(tmp_path / "other", [], sessions=[session("t")]) / INPUTS)
    assert report.runs[0].correlation.missing_session == 1
    assert [file.path for file in report.files if file.status == "skipped"] == [str(folder / INPUTS)]


def test_exports_share_given_inputs(ingest, tmp_path):
    folders = [export(tmp_path / f"run{n}", [record(n), record(n + 1)]) for n in (0, 1)]
    report = ingest(*folders, inputs=export(tmp_path / "other", [], sessions=[session("s1"), session("s2")]) / INPUTS)
    assert [run.correlation.matched for run in report.runs] == [1, 2]


def test_inputs_without_sessions_match_nothing(ingest, tmp_path):
    assert ingest(export(tmp_path / "run", [record(0)], sessions=[])).runs[0].correlation.missing_session == 1


@pytest.mark.parametrize(
    ("stated", "warnings", "requests"),
    [
        (summary(2, request_latency={"unit": "sec", "p50": 0.1004}), [], 2),
        (summary(2, request_latency={"unit": "ms", "p50": 101.0}), ["summary_mismatch"], 2),
        (summary(50), ["summary_mismatch"], 50),
    ],
)
def test_summary_is_held_against_records(ingest, tmp_path, stated, warnings, requests):
    (run,) = ingest(export(tmp_path / "run", [record(0), record(1)], stated)).runs
    assert (run.warnings, run.requests) == (warnings, requests)


@pytest.mark.parametrize(("phase", "warnings"), [({"rate": 5.0}, ["client_queueing"]), ({"concurrency": 2}, [])])
def test_client_queueing_needs_a_finite_rate(ingest, tmp_path, phase, warnings):
    waits = {"credit_to_start_latency": {"unit": "ms", "avg": 20.0}, "request_latency": {"unit": "ms", "avg": 100.0}}
    assert ingest(export(tmp_path / "run", [], summary(2, phase, **waits))).runs[0].warnings == warnings


def test_empty_completions_have_no_latencies(ingest, tmp_path):
    (run,) = ingest(export(tmp_path / "run", [record(0), record(1, latency=0.0, tokens=0)])).runs
    assert (run.warnings, run.completed, run.e2e_p50_ms) == (["empty_completions"], 2, 100)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (json.dumps(record(9, unit=MARKER)), "the unit of request_latency"),
        (json.dumps(record(9, latency=-1.0)), "request_latency is negative"),
        (json.dumps(record(9, latency=float("nan"))), "not finite"),
        (json.dumps(record(9, latency=MARKER)), "request_latency.value"),
        (json.dumps(record(9, tokens=1.5)), "whole number"),
        (json.dumps(record(9, conversation_id="s" * 257)), "--max-session-id-length"),
        ('{"metrics": {}}', "missing metadata"),
        (json.dumps(record(9))[:-9], "ends in the middle"),
    ],
)
def test_a_bad_record_is_named(ingest, tmp_path, line, words):
    folder = export(tmp_path / "run", [record(n) for n in range(30)])
    with (folder / RECORDS).open("a") as stream:
        stream.write(line)
    name, number, message = refusal(ingest(folder, execution=Execution(shard_size=8192)))
    assert (name, number) == (RECORDS, 31)
    assert words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"payloads": []}]}', "no session_id"),
        ('{"session_id": "", "payloads": []}]}', "not empty"),
        ('{"session_id": "s7", "payloads": []}]}', "repeats"),
        ('{"session_id": "t", "payloads": {}}]}', "no payloads array"),
        (json.dumps(session("t" * 257)), "--max-session-id-length"),
        (json.dumps(session("t", 10_001)), "--max-turns"),
        ('{"session_id": "t", "payloads": ' + "[" * 100, "--max-nesting"),
        (f'{{"session_id": {MARKER}}}\n\n]}}', "not valid JSON"),
        (f'{{"session_id": "{MARKER}', "ends in the middle"),
        ('{"session_id": "' + "t" * 2**20, "--max-line-bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_session_is_named(ingest, tmp_path, text, words):
    folder = export(tmp_path / "run", [record(0)])
    sound = "".join(json.dumps(session(f"s{n}")) + ",\n" for n in range(4000))  # more than one chunk
    (folder / INPUTS).write_text('{"data": [\n' + sound + text)
    name, number, message = refusal(ingest(folder, limits={"max_line_bytes": 2**19}))
    assert (name, number) == (INPUTS, 4002)
    assert words in message


def test_a_damaged_summary_costs_only_its_run(ingest, tmp_path):
    export(tmp_path / "runs/bad", [record(0)], summary(-1))
    good = export(tmp_path / "runs/good", [record(1)], summary(1))
    report = ingest(tmp_path / "runs")
    assert [run.path for run in report.runs] == [str(good / RECORDS)]
    assert [(Path(finding.path).name, finding.line) for finding in report.findings] == [(SUMMARY, 4)]
    assert requests_of(report).height == 1


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        ("{broken\n" + json.dumps(record(0)), "aiperf"),
        (json.dumps(record(0))[:80], "aiperf"),
        (json.dumps(summary(1, request_latency={"unit": "ms"}))[:120], "aiperf_summary"),
        (json.dumps({"data": [session("s")]}), "aiperf_inputs"),
        (json.dumps({"metadata": {"aggregation_type": "confidence"}, "metrics": {}}), None),
        (json.dumps({"metadata": {}, "benchmarks": [{"metrics": {}}]}), None),
    ],
)
def test_sniff(head, kind):
    assert sniff(head.encode()) == kind
