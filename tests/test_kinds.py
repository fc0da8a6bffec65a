import gzip
import hashlib
import json

import pytest

from inferaudit import diagnose_queues, inspect_files, measure_acceptance
from inferaudit.kinds.detect import kind_of, kinds_of
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from tests.diagnose.inputs import header, samples, started, steps

SPECULATION = (
    "(APIServer pid=7) INFO 01-05 10:00:30 [metrics.py:101] SpecDecoding metrics: Mean acceptance length: 2.00, "
    "Accepted: 100 tokens, Drafted: 200 tokens, Per-position acceptance rate: 0.600, 0.400, "
    "Avg Draft acceptance rate: 50.0%"
)
LOG = "\n".join([started(), *samples(), SPECULATION, ""])
PRINTED = "Successful requests: 10\nBenchmark duration (s): 5.0\n"
RESULT = '{"tokenizer_id": "m", "completed": 10}'
ONE_OF_EACH = [
    ("run.json", RESULT, "result", "document"),
    ("client.txt", PRINTED, "result", "text"),
    ("export.json", '{"request_throughput": {"unit": "requests/sec"}}', "result", "aiperf_summary"),
    ("run=0.failure.json", '{"error": "no"}', "sweep_failure", ""),
    ("trace.jsonl", '{"timestamp": 0, "input_length": 5}', "trace", "mooncake"),
    ("trace.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n", "trace", "azure"),
    ("steps.jsonl", header(), "steps", ""),
    ("harness.out", steps()[0], "steps", ""),
    ("server.log", "Nothing from the server yet\n", "log", "text"),
    ("pod.jsonl", json.dumps({"log": started()}), "log", "text"),
    ("scrape.txt", 'vllm:num_requests_running{engine="0"} 3\n', "metrics", ""),
    ("saved.json", '{"schema": "inferaudit-compare-v1", "findings": [], "tokenizer_id": "m"}', "report", ""),
    ("manifest.json", '{"schema": "action-aware-constraint-pilot-v1"}', "pilot", ""),
    ("answers.jsonl", '{"question_id": 1, "choices": []}', "answers", ""),
    ("attempts.jsonl", '{"question_id": 1, "method_id": "a"}', "attempts", ""),
    ("dump.jsonl", '{"drafts": [1], "targets": [1]}', "dump", ""),
    ("dump.jsonl.meta.json", "{}", "sidecar", ""),
    ("features.npy", b"\x93NUMPY\x01\x00", "bank", ""),
    ("features.f32", b"\x01\x00\x02\x00\x03", "raw", ""),
    ("cut.json", '{"date": "2026', "json", ""),
    ("own.json", json.dumps({"tps": 5, "log_tail": started()}), "json", ""),
    ("empty.csv", "", "unreadable", "no_data"),
    ("notes.md", "Some notes\n", "unknown", "text"),
    ("weights", b"\x01\x00\x02\x00\x03", "unknown", ""),
]


def write(folder, name, content):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def kind(folder, name, content):
    path = write(folder, name, content)
    return kind_of(storage.find(str(path)), path.read_bytes(), is_whole=True)


@pytest.mark.parametrize(("file_name", "content", "name", "form"), ONE_OF_EACH, ids=[row[0] for row in ONE_OF_EACH])
def test_one_file_of_each_kind(tmp_path, file_name, content, name, form):
    found = kind(tmp_path, file_name, content)
    assert (found.name, found.format) == (name, form)


def test_a_printed_result_may_be_a_log_too(tmp_path):
    assert kind(tmp_path, "job.out", LOG + PRINTED).has_server_lines
    assert not kind(tmp_path, "job.out", "Running: vllm bench serve\n" + PRINTED).has_server_lines


def test_a_stream_has_a_header_or_the_reason_for_none(tmp_path):
    assert kind(tmp_path, "steps.jsonl", header()).header.mns == 8
    broken = kind(tmp_path, "steps.jsonl", header(mns="many"))
    assert (broken.name, broken.header, broken.damage.line) == ("steps", None, 1)


def test_kinds_of_hashes_small_files_and_keeps_the_start_of_a_cut_log(tmp_path):
    contents = {
        "run.json": RESULT,
        "run.json.gz": gzip.compress(RESULT.encode())[:-12],
        "server.log.gz": gzip.compress(LOG.encode() * 100)[:-12],
    }
    files = [storage.find(str(write(tmp_path, name, content))) for name, content in contents.items()]
    with start(Execution()) as runner:
        found = [(one.name, one.sha256) for one in kinds_of(runner, files)]
    assert found == [("result", hashlib.sha256(RESULT.encode()).hexdigest()), ("unreadable", ""), ("log", "")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("server.dat", LOG),
        ("truncated-in-place.log", "\0" * 64 + "\n" + LOG),
        ("pod.jsonl", "".join(json.dumps({"log": line, "targets": []}) + "\n" for line in LOG.splitlines())),
    ],
    ids=["suffix of an array", "starts with a hole", "key of a dump"],
)
def test_commands_agree_on_what_is_a_log(tmp_path, name, content):
    path = str(write(tmp_path, name, content))
    assert {found.kind for found in inspect_files(tmp_path).found} == {"log", "speculation"}
    assert len(diagnose_queues(tmp_path).engines) == 1
    assert measure_acceptance(path).served.source == "vllm_log"


def test_commands_agree_that_a_result_which_quotes_a_log_is_none(tmp_path):
    write(tmp_path, "server.log", LOG)
    result = write(tmp_path, "run.json", json.dumps({"tokenizer_id": "m", "tail": LOG.splitlines()}, indent=1))
    assert {found.kind: found.files for found in inspect_files(tmp_path).found} == {
        "runs": 1,
        "log": 1,
        "speculation": 1,
    }
    assert len(diagnose_queues(tmp_path).engines) == 1
    assert [skipped.path for skipped in measure_acceptance(tmp_path).served.skipped] == [str(result)]
