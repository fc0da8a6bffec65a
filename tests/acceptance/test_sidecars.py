"""A dump is held to the sidecar that replay wrote beside it."""

import gzip
import json

import pytest

from inferaudit import InputError, measure_acceptance
from inferaudit.runtime import storage
from tests.acceptance.test_verified import row


def replayed(folder, **extra):
    folder.mkdir()
    for name, rows in (("code", 80), ("prose", 50)):
        lines = (json.dumps(row(8 * n, [n % 3, 1], accepted=n % 3), separators=(",", ":")) for n in range(1, rows + 1))
        size = (folder / f"{name}.drafts.jsonl").write_text("\n".join(lines) + "\n")
        sidecar = {"n_tokens": 8 * rows + 2, "made_with": {"k": 2}, "n_rows": rows, "n_bytes": size} | extra
        (folder / f"{name}.drafts.jsonl.meta.json").write_text(json.dumps(sidecar))
    return folder / "code.drafts.jsonl"


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def shorten(path, rows=30):
    rewrite(path, lambda text: b"".join(text.splitlines(True)[:rows]))


def compress(path):
    path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def errors(report):
    return [(f.code, f.path.rpartition("/")[2]) for f in report.findings if f.severity == "error"]


SHORT, GONE = ("sidecar_mismatch", "code.drafts.jsonl"), ("missing_dump", "code.drafts.jsonl.meta.json")


@pytest.mark.parametrize("given", ["", "*.jsonl", "*", "code.drafts.jsonl"])
@pytest.mark.parametrize("role", ["paths", "baseline", "gate"])
@pytest.mark.parametrize(("damage", "error"), [(shorten, SHORT), (lambda path: path.unlink(), GONE)])
def test_a_short_or_missing_dump_is_an_error(tmp_path, given, role, damage, error):
    replayed(tmp_path / "whole"), damage(replayed(tmp_path / "hurt"))
    report = measure_acceptance(**{"paths": tmp_path / "whole" / given, role: tmp_path / "hurt" / given})
    assert (report.exit_code, errors(report), report.overall) == (1, [error], None)


@pytest.mark.parametrize("damage", [lambda path: shorten(path, 0), lambda path: path.unlink()])
def test_the_answer_names_the_only_dump_when_nothing_is_left_of_it(tmp_path, cli, damage):
    damage(path := replayed(tmp_path / "a"))
    ended = cli("acceptance", path, "--html", tmp_path / "r.html")
    assert ended.code == 1 and "sidecar" in ended.out and "code.drafts.jsonl" in ended.out


@pytest.mark.parametrize("given", ["", "*.gz", "code.drafts.jsonl.gz"])
@pytest.mark.parametrize("is_short", [False, True])
def test_compressed_dumps_are_checked(tmp_path, given, is_short):
    shorten(path := replayed(tmp_path / "a"), 30 if is_short else 80), compress(path)
    if is_short:
        compress(path.with_name(path.name + ".meta.json"))
    assert errors(measure_acceptance(tmp_path / "a" / given)) == [("sidecar_mismatch", path.name + ".gz")] * is_short


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").replace(b",", b", ").rstrip(), []),
        (lambda text: text.replace(b'"pos":640', b'"pos":6400'), [SHORT]),
        (lambda text: text + json.dumps(row(648, [1, 1])).encode(), [SHORT]),
    ],
)
def test_another_spelling_passes_but_other_rows_do_not(tmp_path, change, expected):
    rewrite(path := replayed(tmp_path / "a"), change)
    assert errors(measure_acceptance(path)) == expected


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ({"n_rows": 81}, "sidecar_mismatch"),
        ({"made_with": {"k": 4}}, "sidecar_mismatch"),
        ({"draft_cost": -1}, "unreadable_sidecar"),
    ],
)
def test_each_statement_of_a_sidecar_is_checked(tmp_path, extra, code):
    assert measure_acceptance(replayed(tmp_path / "a", **extra)).finding_counts == {code: 1}


def test_a_path_with_no_sidecar_either_is_still_a_wrong_request(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        measure_acceptance([replayed(tmp_path / "a"), tmp_path / "a/typo.jsonl"])


def test_the_measured_draft_cost_is_the_default(tmp_path, cli):
    replayed(folder := tmp_path / "a", draft_cost=0.4)
    reports = [measure_acceptance(folder, draft_cost=cost) for cost in (None, 0.1)]
    assert [(own.draft_cost, own.draft_cost_source, own.recommended_drafts) for own in reports] == [
        (0.4, "measured", 1),
        (0.1, "given", 2),
    ]
    assert "measured by replay" in " ".join(cli("acceptance", folder).out.split())


def test_sidecars_are_checked_on_s3(tmp_path, s3):
    shorten(replayed(folder := tmp_path / "a"))
    (folder / "prose.drafts.jsonl").unlink()
    for path in folder.iterdir():
        storage.write(f"{s3.url}/a/{path.name}", [path.read_bytes()])
    both = [SHORT, ("missing_dump", "prose.drafts.jsonl.meta.json")]
    for given, expected in (("", both), ("/*.jsonl", both), ("/code.drafts.jsonl", [SHORT])):
        assert errors(measure_acceptance(f"{s3.url}/a{given}")) == expected
