import gzip
import json
import random
from collections import Counter
from itertools import count

import numpy as np
import pytest

from inferaudit import ingest_files, read_store
from inferaudit.results.formats.traces import sniff
from inferaudit.runtime.execute.execution import Execution
from inferaudit.traces import read

ROW = {"timestamp": 0, "input_length": 600, "output_length": 5, "hash_ids": [0, 1]}
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
VIDUR = "arrived_at,num_prefill_tokens,num_decode_tokens\n"
EVENING_NS = 1_700_158_623 * 10**9  # 2023-11-16 18:17:03 UTC


def jsonl(*rows):
    return "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)


@pytest.fixture
def ingest(tmp_path):
    """Ingests some content into a fresh store, and gives the report and the requests."""
    stores = count()

    def run(content, name="trace", shard_size=2**20, **options):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        store = tmp_path / f"store{next(stores)}"
        report = ingest_files([path], store, execution=Execution(shard_size=shard_size), **options)
        if not report.runs:
            assert not list(store.rglob("requests-*.parquet"))
            return report, None
        return report, read_store(store, "requests").drop("commit_id")

    return run


def found(report):
    return [(finding.code, finding.line) for finding in report.findings]


def values(requests):
    return requests.select("scheduled_ns", "input_tokens", "output_tokens").rows()


@pytest.mark.parametrize("ids", [range(3000), [2**64 - 1 - n * 2**40 for n in range(3000)]], ids=["dense", "sparse"])
def test_figures_are_exact_at_any_shard_size(ingest, monkeypatch, ids):
    monkeypatch.setattr(read, "_BUCKET_BYTES", 8000)
    draw = random.Random(1)
    rows = [
        {
            "timestamp": time,
            "input_length": draw.randrange(9000),
            "output_length": draw.randrange(40),
            "hash_ids": draw.choices(ids, k=draw.randrange(12)),
        }
        for time in sorted(draw.randrange(700, 200_000) for _ in range(300))
    ]
    report, requests = ingest(jsonl(*rows))
    sharded, sharded_requests = ingest(jsonl(*rows), shard_size=5000)
    assert (sharded.runs, sharded.findings) == (report.runs, report.findings)
    assert sharded_requests.equals(requests)
    assert ingest(gzip.compress(jsonl(*rows).encode()), "trace.gz")[0].runs[0].trace == report.runs[0].trace

    trace, blocks = (
        report.runs[0].trace,
        [tuple(row["hash_ids"][: n + 1]) for row in rows for n in range(len(row["hash_ids"]))],
    )
    assert (trace.prefix_hash_count, trace.prefix_reuse) == (len(blocks), 1 - len(set(blocks)) / len(blocks))
    assert trace.timestamp_span_ms == rows[-1]["timestamp"] - rows[0]["timestamp"]
    seconds = Counter((row["timestamp"] - rows[0]["timestamp"]) // 1000 for row in rows)
    samples = {name: [row[name] for row in rows] for name in ("input_length", "output_length")}
    for name, sample in (samples | {"arrival_rate": [seconds[n] for n in range(max(seconds) + 1)]}).items():
        assert list(dict(getattr(trace, name)).values()) == pytest.approx(np.percentile(sample, [50, 95, 99]))
    assert requests["source_request_id"].to_list() == [str(n) for n in range(300)]
    assert requests["prefix_hash_count"].to_list() == [len(row["hash_ids"]) for row in rows]


@pytest.mark.parametrize("shard_size", [60, 2**20])
def test_a_late_start_and_falling_timestamps_are_warnings(ingest, shard_size):
    report, _ = ingest(jsonl(*(ROW | {"timestamp": time} for time in (5, 9, 9, 2, 8, 7))), shard_size=shard_size)
    assert found(report) == [("first_timestamp_not_zero", 1), ("timestamp_falls", 4)]
    assert "2 of 6" in report.findings[1].message
    assert report.runs[0].trace.timestamp_span_ms == 7


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (ROW | {"input_length": -1}, "negative_value"),
        (ROW | {"timestamp": -0.5}, "negative_value"),
        (ROW | {"output_length": True}, "wrong_type"),
        (ROW | {"timestamp": False}, "wrong_type"),
        (ROW | {"timestamp": "noon"}, "wrong_type"),
        (ROW | {"hash_ids": [1, -2]}, "wrong_type"),
        (ROW | {"hash_ids": [1, None]}, "wrong_type"),
        (ROW | {"timestamp": float("nan")}, "bad_timestamp"),
        (ROW | {"timestamp": 1.7e18}, "bad_timestamp"),
        ({"timestamp": 1, "hash_ids": []}, "missing_field"),
        (ROW | {"hash_ids": [0] * 400}, "line_too_long"),
        ('{"timestamp": 3, "inp', "malformed_line"),
    ],
)
def test_a_bad_line_rejects_the_trace(ingest, bad, code):
    report, _ = ingest(jsonl(*[ROW] * 70, bad, ROW), shard_size=2500, limits={"max_line_bytes": 1000})
    assert (report.files[0].status, found(report)) == ("rejected", [(code, 71)])


def test_damage_at_either_end(ingest):
    assert found(ingest(jsonl(ROW, ROW)[:-9])[0]) == [("cut_line", 2)]
    assert found(ingest(jsonl(ROW, ROW)[9:])[0]) == [("malformed_line", 1)]


def test_dialects_keep_unknowns_null_and_prompts_out(ingest):
    report, requests = ingest(
        "\ufeff"
        + jsonl(
            {"text_input": "MARKER", "timestamp": 0, "output_length": 1},
            {"messages": [{"role": "user", "content": "MARKER"}], "delay": 10.5},
            "",
            {"payload": {"prompt": "MARKER"}, "timestamp": 0.25},
            {"input_tokens": 7, "output_tokens": 3, "created_time": 1_700_158_623_001},
        )
    )
    assert values(requests) == [(0, None, 1), (None, None, None), (250_000, None, None), (EVENING_NS + 10**6, 7, 3)]
    assert requests["source_request_id"].to_list() == ["0", "1", "3", "4"]
    trace = report.runs[0].trace
    assert (trace.arrival_rate, trace.prefix_hash_count, trace.prefix_reuse) == (None, None, None)
    assert report.finding_counts == {"partial_lengths": 2}
    rejected, _ = ingest(jsonl(ROW, {"messages": "MARKER"}, {"text_input": ["MARKER"]}, '{"text_input": "MARKER'))
    assert len(rejected.findings) == 3
    assert "MARKER" not in report.model_dump_json() + requests.write_csv() + rejected.model_dump_json()


def test_bailian_counts_seconds(ingest):
    chat = ROW | {"chat_id": 1, "parent_chat_id": -1, "type": "text", "turn": 1}
    report, requests = ingest(jsonl(chat, chat | {"timestamp": 61.114}))
    assert (report.runs[0].format, requests["scheduled_ns"][1]) == ("bailian", 61_114_000_000)
    assert ingest(jsonl(chat, chat | {"timestamp": 2}), format="mooncake")[1]["scheduled_ns"][1] == 2 * 10**6


def test_burstgpt_columns_are_found_by_name(ingest):
    report, requests = ingest(
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        '5,,2,"GPT-4, ""large""",472,18,490,API log\n45,a,1,ChatGPT,1087,0,1087,\n'
    )
    assert (report.runs[0].format, report.findings) == ("burstgpt", [])
    assert values(requests) == [(5 * 10**9, 472, 18), (45 * 10**9, 1087, 0)]
    assert requests["success"].to_list() == [True, False]


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (json.dumps(ROW | {"hash_ids": list(range(999))})[:500], "mooncake"),
        ('{"text_input": "a prompt that is longer than the hea', "mooncake"),
        ('{"completed": 3, "duration": 1.0, "input_length": 128, "timestamp": 5}', None),
        ('{"metadata": {"timestamp": 1, "input_length": 2}, "metrics": {}}', None),
        ('{"data": [{"session_id": "a", "payloads": [{"messages": []}]}]}', None),
        ('{"timestamp": "2026-01-01", "messages": []}', None),
        ("TIMESTAMP,ContextTokens\n1,2\n", None),
    ],
)
def test_sniff(head, kind):
    assert sniff(head.encode()) == kind


@pytest.mark.parametrize(
    "saved",
    [
        VIDUR + "0.0,4808,10\n1.052,318,8",
        "\ufeff" + (VIDUR.upper() + "\n0,4808,10\n,,\n1.052,318.0,8\n\n").replace("\n", "\r\n"),
        '"arrived_at","num_prefill_tokens","num_decode_tokens"\n"0","4,808","10"\n"1.052","318","8"\n',
        "sep=;\n" + VIDUR.replace(",", ";") + "0,0;4.808;10\n1,052;318;8\n",
        "My trace\t\t\n\n" + VIDUR.replace(",", "\t") + "0,0\t4808\t10\n1,052\t318\t8\n",
        "Num Decode Tokens, Arrived At, Num Prefill Tokens,\n10, 0, 4808,\n8, 1.052, 318,\n",
    ],
)
def test_csv_as_spreadsheets_save_it(ingest, saved):
    report, requests = ingest(saved, shard_size=40)
    assert (report.runs[0].format, report.findings) == ("vidur", [])
    assert values(requests) == [(0, 4808, 10), (1_052_000_000, 318, 8)]


@pytest.mark.parametrize(
    "date",
    [
        "2023-11-16 18:17:03.9799600",
        "2023-11-16T18:17:03.97996Z",
        "2023-11-16 12:47:03.979960-05:30",
        "11/16/2023 6:17:03.97996 PM",
        "16/11/23 18:17:03.97996",
        '"16.11.2023 18:17:03,97996"',
        '"Nov 16, 2023 18:17:03.97996"',
    ],
)
def test_date_spellings(ingest, date):
    report, requests = ingest(f"Title\n{AZURE}{date},4,2\n")
    assert (report.findings, values(requests)) == ([], [(EVENING_NS + 979_960_000, 4, 2)])
    assert requests["source_request_id"][0] == "0"


def test_a_day_that_equals_its_month_is_not_ambiguous(ingest):
    report, _ = ingest(AZURE + "11/11/2023 18:00,1,1\n11/11/2023 18:01,1,1\n")
    assert (report.findings, report.runs[0].trace.timestamp_span_ms) == ([], 60_000)


def test_a_later_date_settles_the_order_for_every_shard(ingest):
    report, _ = ingest(AZURE + "12/11/2023 18:00,1,1\n" * 5 + "13/11/2023 18:00,1,1\n", shard_size=50)
    assert report.runs[0].trace.timestamp_span_ms == 24 * 3600 * 1000


@pytest.mark.parametrize(
    ("saved", "code", "line"),
    [
        (AZURE + "10/11/2023 18:00,1,1\n", "ambiguous_date", 2),
        (AZURE + "17:04.0,1,1\n", "bad_timestamp", 2),
        (AZURE + "2023-02-30 18:00,1,1\n", "bad_timestamp", 2),
        (VIDUR.replace(",", ";") + "0;1;1\n1.052;1;1\n", "ambiguous_number", 3),
        (VIDUR + "0,1,1\n0,5,1,1\n", "malformed_line", 3),
        (VIDUR + "0,1,1\n1,1", "malformed_line", 3),
        (VIDUR + '0,1,1\n1,"1,1\n', "malformed_line", 3),
        (VIDUR + "0,1,1\n1,-1,1\n", "negative_value", 3),
        (VIDUR + "0,1,1\n1,TRUE,1\n", "wrong_type", 3),
        (VIDUR + "0,1,1\n1,1.5,1\n", "wrong_type", 3),
        (VIDUR + "0,1,1\n1,nan,1\n", "wrong_type", 3),
        (VIDUR + "0,1,1\n1,,1\n", "wrong_type", 3),
        (VIDUR, "empty_file", None),
    ],
)
def test_csv_that_is_wrong_or_ambiguous(ingest, saved, code, line):
    report, _ = ingest(saved, shard_size=30)
    assert (report.files[0].status, found(report)) == ("rejected", [(code, line)])


def test_a_forced_format_names_the_columns_it_needs(ingest):
    report, _ = ingest(VIDUR + "0,1,1\n", format="azure")
    assert "ContextTokens" in report.files[0].reason


def test_public_traces(corpus, tmp_path):
    report = ingest_files([corpus / "benchmarks" / name for name in ("mooncake", "trace_csv")], tmp_path)
    assert Counter(run.format for run in report.runs) == {"mooncake": 5, "azure": 1, "vidur": 1}
    trace = next(run.trace for run in report.runs if run.path.endswith("conversation_trace.jsonl"))
    assert (trace.request_count, trace.prefix_hash_count, trace.max_input_length) == (12_031, 288_500, 126_195)
    assert (round(trace.prefix_reuse, 6), trace.timestamp_span_ms) == (0.366412, 3_536_999)
    azure, vidur = (run.trace for run in report.runs if run.format != "mooncake")
    assert azure.model_dump(exclude={"first_ns"}) == vidur.model_dump(exclude={"first_ns"})  # in other units


def test_small_traces_read_together_are_as_when_read_apart(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    for n in range(1, 9):
        times = [0, 700 * n, 300 * n, 2500 * n]
        rows = [ROW | {"timestamp": time, "input_length": n + time, "hash_ids": [0, time % 64, n]} for time in times]
        (folder / f"{n}.jsonl").write_text(jsonl(*rows, *["{oops"] * (n == 3)))
        cells = "".join(f"{time / 1000};{n};{-1 if n == 4 else 2}\n" for time in times)
        (folder / f"v{n}.csv").write_text(VIDUR.replace(",", ";") + cells.replace(".", ",."[n % 2]))
        date = ("13/11/2023", "11/13/2023", "10/11/2023")[n % 3]
        (folder / f"a{n}.csv").write_text(f"{AZURE}{date} 18:00,{n},1\n\n{date} 18:0{n},1,1")
    together, apart = (
        ingest_files([folder], tmp_path / str(size), execution=Execution(shard_size=size)) for size in (2**25, 200)
    )
    assert (together.runs, together.findings) == (apart.runs, apart.findings)
    errors = [(finding.code, finding.line) for finding in together.findings if finding.severity == "error"]
    assert Counter(code for code, _ in errors) == {"ambiguous_date": 3, "malformed_line": 1, "negative_value": 4}
    requests = [
        read_store(tmp_path / str(size), "requests").drop("commit_id").sort("request_id") for size in (2**25, 200)
    ]
    assert requests[0].equals(requests[1]) and requests[0].height == 7 * 4 + 7 * 4 + 5 * 2
    assert len(list((tmp_path / str(2**25)).rglob("requests-*.parquet"))) < len(together.runs) / 2
