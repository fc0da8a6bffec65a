import pickle

import pytest
from pydantic_core import to_json

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.flags import pairs
from inferaudit.results.labels import (
    Labels,
    labels_from,
    labels_of,
    unused,
)
from inferaudit.results.setting_names import label_key, limit_value, limits_in_path


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="labels.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return name

    return write


@pytest.mark.parametrize(
    "path",
    [
        "mns64",
        "mns_64.json",
        "MNS=64",
        "max-num-seqs-64",
        "max_num_seqs=64",
        "maxNumSeqs64",
        "max-running-requests-64",
        "tp2mns064",
        "mns64-util0.90",
        "mns64_2.json",
        "mns64-2025-01-31",
        "mns64_20250131",
        "mns64-70b",
        "mns32/mns64/run.json",
        "mns64/mns8-256",
    ],
)
def test_usual_spellings_in_paths(path):
    assert limits_in_path(path) == {"mns": 64}


@pytest.mark.parametrize(
    "path",
    [
        "mns64_mbbt2048",
        "mns64mbbt2048",
        "mbbt2Kmns64",
        "chunked-prefill-size-2048/mns64.json.gz",
        "s3://b/mns64/mnbt2K",
    ],
)
def test_both_limits_in_a_path(path):
    assert limits_in_path(path) == {"mns": 64, "mbbt": 2048}


@pytest.mark.parametrize(
    "path",
    [
        "columns64",
        "mns32-256",
        "mns256-32",
        "mns32_vs_mns64",
        "mns32to64",
        "mns8,16",
        "mns0",
        "mns1.5",
        "c64",
        "64mns_2048mbbt",
    ],
)
def test_unclear_paths_state_nothing(path):
    assert limits_in_path(path) == {}


def test_concurrency_in_a_path():
    assert limits_in_path("max_concurrency=64/a") == limits_in_path("concurrency64") == {"concurrency": 64}


def test_names_and_limits():
    keys = ["--max-num-seqs", "MNS", "Chunked Prefill Size", "streams", "QPS", "run_number", "GPU type"]
    assert list(map(label_key, keys)) == [
        "mns",
        "mns",
        "mbbt",
        "concurrency",
        "request_rate",
        "repetition",
        "gpu_type",
    ]
    assert [limit_value(value) for value in (8, "8", 8.0, "2K", "2k", "1.1k")] == [8, 8, 8, 2048, 2000, 1100]
    assert {limit_value(value) for value in (0, -1, 1.5, True, None, "auto", float("inf"))} == {None}


def test_the_file_overrides_the_pattern_which_overrides_the_constant(table):
    labels = labels_from({"a": "1", "b": "1", "c": "1"}, r"(?P<b>\d)(?<c>\d)(?P<d>x)?", table("path,c\n22.json,3\n"))
    assert labels_of(labels, "22.json") == {"a": 1, "b": 2, "c": 3}
    assert pickle.loads(pickle.dumps(labels)) == labels
    assert b"22.json" in to_json(labels)
    assert labels_from() == Labels()


def test_typed_labels_stay_readable_and_harmless():
    labels = labels_from({"host": "node (new): A100 x 8, no NVLink", "max-num-seqs": "08", "note": "a\x1b[2J"})
    assert labels.constant == {"host": "node (new): A100 x 8, no NVLink", "mns": 8, "note": "a\\x1b[2J"}


@pytest.mark.parametrize(
    "named", ["../runs/a/r.json", "runs/a/r.json", "./runs/a/", "a/r.json", "r.json", "a", "a\\r.json"]
)
def test_ways_to_name_a_run(table, tmp_path, named):
    labels = labels_from(labels_file=table(f"path,mns\n{named},8\n", "meta/labels.csv"))
    assert labels_of(labels, "runs/a/r.json") == labels_of(labels, f"{tmp_path}/runs/a/r.json") == {"mns": 8}
    assert labels_of(labels, "runs/ba/rr.json") == {}


def test_a_spreadsheet_of_labels(table):
    text = "\ufeffMy sweep\r\n\r\nPath; Max Num Seqs;util\r\na/r.json;16;\r\na;8;0,9\r\n;;\r\n"
    assert labels_of(labels_from(labels_file=table(text)), "a/r.json") == {"mns": 16, "util": 0.9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,mns\na,8\n", ":1: .*'path' column"),
        ("path,mns\n", "no rows"),
        ("path,mns\na,8\nb,many\n", ":3: mns should be a positive whole number"),
        ("path,mns\na,8\n./a,16\n", ":3: .*8 on line 2"),
        ("path,mns,tp\na,8\n", ":2: .*cut"),
        ("path,mns\n,8\n", ":2: the row has no path"),
    ],
)
def test_unusable_labels_files(table, text, message):
    with pytest.raises(InputError, match=message):
        labels_from(labels_file=table(text))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: labels_from(label_from="("), "not a regular expression"),
        (lambda: labels_from(label_from=r"(\d+)"), "no named group"),
        (lambda: labels_from({"mns": "8", "max_num_seqs": "9"}), "twice"),
        (lambda: labels_from(labels_file="absent.csv"), "no such file"),
        (lambda: labels_of(labels_from(label_from=r"(?P<mns>\w+)"), "big"), "big: .*positive whole number"),
        (lambda: pairs("--label", ["tp"]), "KEY=VALUE"),
        (lambda: pairs("--column", ["a=b", "a=c"]), "twice"),
    ],
)
def test_unusable_flags(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_what_names_no_run_is_reported(table):
    labels = labels_from(None, ["(?P<x>a)", "(?P<y>z)"], table("path,mns\na.json,8\ngone.json,16\n"))
    unused(labels, ["a.json"], findings := Findings())
    assert [(f.code, f.line) for f in findings.listed()] == [
        ("label_pattern_unused", None),
        ("labelled_run_missing", 3),
    ]
