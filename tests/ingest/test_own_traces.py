import csv
import io
import json
import random
from itertools import count

import pytest

from inferaudit import audit_regime, ingest_files, read_store
from inferaudit.errors import InputError
from inferaudit.results.formats.traces import TraceColumns
from inferaudit.results.tables.trace_columns import trace_columns_from
from inferaudit.runtime.execute.execution import Execution

COLUMNS = {"time_ms": "t", "input_tokens": "p", "output_tokens": "a", "session": "chat", "block_ids": "b"}
EVENING_S = 1_700_158_623  # 2023-11-16 18:17:03 UTC


@pytest.fixture
def ingest(tmp_path):
    """Ingests some text into a fresh store, and gives the report and the requests."""
    stores = count()

    def run(text, columns=None, name="trace.csv", shard_size=2**20):
        (path := tmp_path / name).write_bytes(text.encode())
        store = tmp_path / f"store{next(stores)}"
        report = ingest_files([path], store, columns=columns, execution=Execution(shard_size=shard_size))
        return report, read_store(store, "requests") if report.runs else None

    return run


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def values(requests):
    return requests.select("scheduled_ns", "input_tokens", "output_tokens").rows()


def errors(report):
    return [(finding.code, finding.line, finding.message) for finding in report.findings if finding.severity == "error"]


def conversations():
    draw, turns, ids, rows = random.Random(3), {}, count(1), []
    for n in range(200):
        blocks = turns[chat] = [*turns.get(chat := draw.randrange(40), [0]), next(ids)]
        rows.append({"t": 250 * n, "p": 16 * len(blocks), "a": draw.randrange(1, 99), "chat": chat, "b": blocks})
    return rows


def with_blocks(rows, spell):
    return [row | {"b": spell(row["b"])} for row in rows]


def as_names(ids):
    return [f"block {n:x}" for n in ids]


SPELLINGS = {
    "numbers.jsonl": jsonl,
    "strings.jsonl": lambda rows: jsonl(with_blocks(rows, as_names)),
    "array.json": lambda rows: json.dumps(rows, indent=1),
    "list.csv": as_csv,
    "strings.csv": lambda rows: as_csv(with_blocks(rows, lambda ids: json.dumps(as_names(ids)))),
    "python.tsv": lambda rows: as_csv(with_blocks(rows, as_names), "\t"),
    "bars.csv": lambda rows: as_csv(with_blocks(rows, lambda ids: "|".join(f"{-n}" for n in ids))),
    "titled.txt": lambda rows: "\ufeffMy trace\r\n\r\n" + as_csv(rows, ";").upper(),
}


@pytest.mark.parametrize("shard_size", [2000, 2**20])
@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_gives_the_figures_of_the_same_trace_in_mooncakes_format(ingest, name, shard_size):
    rows, keys = conversations(), ("timestamp", "input_length", "output_length", "session_id", "hash_ids")
    known, expected = ingest(jsonl(dict(zip(keys, row.values(), strict=True)) for row in rows), name="known.jsonl")
    report, requests = ingest(SPELLINGS[name](rows), COLUMNS, name, shard_size)
    assert not errors(report)
    assert report.runs[0].format == "own_trace"
    assert values(requests) == values(expected)
    assert report.runs[0].trace == known.runs[0].trace
    blocks = [block for row in rows for block in row["b"]]
    assert report.runs[0].trace.prefix_reuse == pytest.approx(1 - len(set(blocks)) / len(blocks))


@pytest.mark.parametrize(
    ("name", "source", "cell", "ns"),
    [
        ("time_s", "t", "1.5", 1_500_000_000),
        ("timestamp_us", "t", "7", 7000),
        ("time", "arrival_ns", "7", 7),
        ("time", "Arrival (ms)", "7", 7_000_000),
        ("time", "t", EVENING_S, EVENING_S * 10**9),
        ("time", "t", EVENING_S * 10**6 + 1, EVENING_S * 10**9 + 1000),
        ("time", "t", "2023-11-16T19:17:03+01:00", EVENING_S * 10**9),
        ("time_s", "t", "16/11/2023 18:17:03", EVENING_S * 10**9),
    ],
)
def test_the_unit_is_stated_or_evident(ingest, name, source, cell, ns):
    _, requests = ingest(f"{source},prompt_len,completion_tokens\n{cell},5,6\n", {name: source})
    assert values(requests) == [(ns, 5, 6)]


@pytest.mark.parametrize(
    ("text", "code", "line", "cause"),
    [
        ("t,p\n0,5\n12,6\n", "bad_timestamp", 2, "--column time_s=t"),
        ("t,p\n1600000000,5\n2600000000,6\n", "bad_timestamp", 2, "nothing shows the unit of t"),
        ("t,p\n" + f"{EVENING_S},5\n" * 1000 + "7,5\n", "bad_timestamp", 1002, "not a Unix time"),
        ("t,p\n03/04/2026 10:00,5\n", "ambiguous_date", 2, "day or the month"),
        ("t,q\n0,5\n", "missing_field", 1, "it lacks p, which --column names; its columns are t, q"),
        (f"t,p\n{EVENING_S},many\n", "wrong_type", 2, "p should be a number"),
        (f't,p,hash_ids\n{EVENING_S},5,"[1 2 ... 9]"\n', "wrong_type", 2, "whole list"),
        (jsonl([{"t": EVENING_S, "p": 5}, {"p": 5}]), "missing_field", 2, "t is missing"),
    ],
    ids=range(8),
)
def test_a_refusal_names_its_cause(ingest, text, code, line, cause):
    report, requests = ingest(text, {"time": "t", "input_length": "p"})
    [error] = errors(report)
    assert requests is None and error[:2] == (code, line) and cause in error[2]


def test_keys_may_be_nested_and_an_answer_may_have_no_length(ingest):
    rows = [{"at": 0, "usage": {"in": 5, "out": 6}}, {"at": 2, "usage": {"in": 7, "out": None}}]
    _, requests = ingest(jsonl(rows), {"time_s": "at", "input": "usage.in", "output": "usage.out"}, "log.jsonl")
    assert values(requests) == [(0, 5, 6), (2 * 10**9, 7, None)]


def test_the_flags_unit_wins_over_the_columns_with_a_warning(ingest):
    report, requests = ingest("at_ms,isl,osl\n2,5,6\n", {"time_s": "at_ms"})
    assert values(requests) == [(2 * 10**9, 5, 6)]
    assert [finding.code for finding in report.findings] == ["unit_mismatch"]


@pytest.mark.parametrize("sessions", [["a", "b", "a", None], [7, 8, 7, None], [7, "b", 7, ""]])
def test_the_known_formats_have_sessions(ingest, sessions):
    mooncake = jsonl({"timestamp": 0, "input_length": 5, "session_id": one} for one in sessions)
    burstgpt = as_csv(
        [{"Timestamp": 0, "Session ID": one, "Request tokens": 5, "Response tokens": 6} for one in sessions]
    )
    assert [ingest(text)[0].runs[0].trace.session_count for text in (mooncake, burstgpt)] == [2, 2]


def test_another_unit_replaces_what_a_store_holds(tmp_path):
    (path := tmp_path / "trace.csv").write_text("t,isl,osl\n2,5,6\n")
    for name in ("time_s", "time_ms"):
        ingest_files([path], tmp_path / "store", columns={name: "t"})
    assert values(read_store(tmp_path / "store", "requests")) == [(2 * 10**6, 5, 6)]


def test_unix_seconds_are_not_taken_for_mooncakes_milliseconds(ingest):
    text = jsonl({"timestamp": EVENING_S + n, "input_tokens": 5, "output_tokens": 6} for n in range(3))
    assert "--column time=timestamp" in errors(ingest(text, name="log.jsonl")[0])[0][2]
    assert ingest(text, {"time": "timestamp"}, "log.jsonl")[0].runs[0].trace.timestamp_span_ms == 2000


def test_a_job_that_reads_results_says_where_a_traces_map_goes(tmp_path):
    (path := tmp_path / "trace.csv").write_text("t,isl,osl\n2,5,6\n")
    with pytest.raises(InputError, match="--trace-column"):
        audit_regime(path, columns={"time_s": "t"})


def test_the_map_overrides_a_known_format(ingest):
    rows = [{"timestamp": 3, "input_length": 5, "output_length": 6}]
    assert values(ingest(jsonl(rows), {"time_s": "timestamp"}, "seconds.jsonl")[1]) == [(3 * 10**9, 5, 6)]


@pytest.mark.parametrize(("name", "spell"), [("trace.csv", as_csv), ("trace.jsonl", jsonl)])
def test_a_table_that_looks_like_a_trace_gets_the_flags(ingest, name, spell):
    report, _ = ingest(spell([{"arrival_s": n, "prompt_len": 5, "gen_len": 6} for n in range(3)]), name=name)
    flags = "--column time=arrival_s --column input_tokens=prompt_len --column output_tokens=gen_len"
    assert errors(report)[0][2].endswith(flags)


def test_only_a_map_with_no_figure_of_a_run_is_of_a_trace():
    assert trace_columns_from({"timestamp": "t", "isl": "p", "hash_ids": "b"}) == TraceColumns("t", "p", block_ids="b")
    assert trace_columns_from({"timestamp": "t", "input_tokens": "p", "duration_s": "d"}) is None
    assert trace_columns_from({"timestamp": "t", "mns": "seqs"}) is None
    assert trace_columns_from({"output_tokens": "a", "session": "s"}) is None
    with pytest.raises(InputError, match="blks is not a column of a trace"):
        trace_columns_from({"time": "t", "input_tokens": "p", "blks": "b"})
