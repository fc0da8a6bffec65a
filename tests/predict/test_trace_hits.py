"""A trace's own prefixes decide what its requests prefill."""

import json

import pytest

from inferaudit import ingest_files, predict_server
from inferaudit.predict.model.scheduler import ClientLoad, Server, replay
from tests.predict.known_server import COSTS, result

BLOCK, PROMPT = 512, 1025
# Four conversations take turns, ten times each. Their prompts share two blocks and end in a token of their own.
ROWS = [
    {"timestamp": 1000 * n, "input_length": PROMPT, "output_length": 30, "hash_ids": [n % 4, 10 + n % 4, 100 + n]}
    for n in range(40)
]
ALL_HITS = 36 * 2 * BLOCK / (40 * PROMPT)


def write_trace(folder, rows=ROWS):
    (folder / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "trace.jsonl"


def write_run(folder, **settings):
    (folder / "run.json").write_text(json.dumps(result(2, prompt=1000) | settings))
    return folder / "run.json"


def said(cli, *arguments):
    ended = cli("predict", *arguments, "--workers", "1")
    assert ended.code == 0, ended.err
    return " ".join(ended.out.split())


def test_a_hit_takes_no_prefill_but_holds_its_blocks():
    load = ClientLoad([0, 0], [160, 160], [20, 20], None, [0, 128])
    roomy, small = (replay(load, Server(8, 2048, blocks), COSTS).steps for blocks in (None, 15))
    assert [prefill for _, _, _, prefill, *_ in roomy if prefill] == [160, 32]
    assert ("kv" in [step[-1] for step in roomy], "kv" in [step[-1] for step in small]) == (False, True)


def test_a_larger_cache_hits_more_from_a_file_and_a_store_alike(tmp_path):
    run, trace, tries = write_run(tmp_path), write_trace(tmp_path), {"kv_tokens": [4 * BLOCK, 12 * BLOCK]}
    report = predict_server(run, trace=trace, tries=tries)
    small, large = report.points
    assert (small.prefix_hit_rate, large.prefix_hit_rate) == (0, pytest.approx(ALL_HITS))
    assert large.figures["ttft_p50_ms"].value < small.figures["ttft_p50_ms"].value / 2
    ingest_files(trace, tmp_path / "store")
    assert predict_server(run, trace=tmp_path / "store", tries=tries).points == report.points


def test_a_full_cache_is_flagged_where_running_requests_may_share_blocks(tmp_path):
    trace = write_trace(tmp_path, [row | {"hash_ids": [0, 1, 100 + n]} for n, row in enumerate(ROWS)])
    report = predict_server(write_run(tmp_path), trace=trace, tries={"rate": "inf", "kv_tokens": [3000, 10**5]})
    assert ["shared_blocks" in point.warnings for point in report.points] == [True, False]


def test_an_unknown_cache_is_not_an_endless_one(cli, tmp_path):
    text = said(cli, write_run(tmp_path), "--trace", write_trace(tmp_path), "--try", "mns=8")
    assert "0.0% of the replayed prompt tokens hit" in text
    assert (
        f"those of 1,055 tokens, which just hold the longest request. An endless cache would give {ALL_HITS:.1%}"
        in text
    )
    assert "more of the prompts may hit it" in text


def test_a_server_without_prefix_caching_has_no_hits(tmp_path):
    run = write_run(tmp_path, enable_prefix_caching=False)
    report = predict_server(run, trace=write_trace(tmp_path), kv_tokens=10**5, tries={"mns": 8})
    assert (report.trace_prefixes.source, report.points[0].prefix_hit_rate) == ("caching_off", 0)


def test_a_trace_without_ids_says_so_and_does_not_borrow_the_hits_of_the_run(cli, tmp_path):
    run = write_run(tmp_path, random_prefix_len=800)
    trace = write_trace(tmp_path, [row | {"hash_ids": []} for row in ROWS])
    assert "The trace has no block ids" in said(cli, run, "--trace", trace, "--try", "mns=8")
    report = predict_server(run, trace=trace, tries={"mns": 8})
    assert report.points[0].prefix_hit_rate == 0
    assert report.points[0].figures["ttft_p50_ms"].value > 1.5 * json.loads(run.read_text())["median_ttft_ms"]


def test_a_trace_of_ones_own_is_read_by_its_columns(cli, tmp_path):
    names = {"timestamp": "at_ms", "input_length": "asked", "output_length": "answered", "hash_ids": "blocks"}
    trace = write_trace(tmp_path, [{names[key]: value for key, value in row.items()} for row in ROWS])
    columns = ("time=at_ms", "input_tokens=asked", "output_tokens=answered", "block_ids=blocks")
    flags = [f"--trace-column={column}" for column in columns]
    text = said(cli, write_run(tmp_path), "--trace", trace, *flags, "--try", "kv_tokens=100000")
    assert f"{ALL_HITS:.1%} of the replayed prompt tokens hit" in text
