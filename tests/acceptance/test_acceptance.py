import gzip
import json
import random

import numpy as np
import pytest

from inferaudit import Execution, measure_acceptance
from inferaudit.acceptance import ranges, scan
from inferaudit.samples.dumps import draw_hits, passages, write_dump
from tests.compare import assert_same


def dump(path, rows=200, seed=0, shift=0.0):
    path.parent.mkdir(exist_ok=True)
    write_dump(path, hits := draw_hits(np.random.default_rng(seed), passages(np.random.default_rng(0), rows), shift))
    return hits


def edit(path, change):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    change(rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("arm", ["bf16", "nvfp4st"])
def test_real_dumps_give_their_logs_byte_for_byte(corpus, cli, arm):
    log = (corpus / f"acceptance/replay-{arm}-code-64k.log").read_text()
    table = "".join(log[log.index("    ctx-bucket") :].splitlines(True)[:3])
    ended = cli("acceptance", corpus / f"acceptance/replay-{arm}-code-64k.first2048.jsonl")
    assert (ended.code, ended.out[: len(table)]) == (0, table)


def test_the_real_difference_is_noise(corpus):
    ours, theirs = (corpus / f"acceptance/replay-{arm}-code-64k.first2048.jsonl" for arm in ("bf16", "nvfp4st"))
    report = measure_acceptance(ours, baseline=theirs)
    whole = report.comparison.overall
    assert (whole.n, whole.slot0_delta, whole.target_agreement, whole.verdict) == (
        127,
        4 / 127,
        115 / 127,
        "within_noise",
    )
    assert (round(whole.slot0_p_value, 2), report.findings) == (0.50, [])
    assert report.overall.survival == [count / 127 for count in (86, 42, 17, 4)]


def test_the_conventions_and_the_speedup(tmp_path):
    write_dump(path := tmp_path / "a.jsonl", np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 0]], bool))
    (bucket,) = measure_acceptance(path, draft_cost=0.25).buckets
    assert (bucket.slots, bucket.survival, bucket.conditional) == ([0.75, 0.75, 0.5], [0.75, 0.5, 0], [0.75, 2 / 3, 0])
    assert (bucket.chain, bucket.tokens_per_round, bucket.speedup) == (5 / 12, 2.25, [1.4, 1.5, 2.25 / 1.75])
    assert bucket.survival_intervals[2].high > 0.3  # no hit in four rows proves little


def test_buckets_are_half_open(tmp_path, cli):
    dump(path := tmp_path / "a.jsonl", 10)
    report = json.loads(cli("acceptance", path, "--buckets", "0,8,64,inf", "--json").out)
    assert [(b["lo"], b["hi"], b["n"]) for b in report["buckets"]] == [(8, 64, 3), (64, None, 7)]


@pytest.mark.parametrize(
    ("change", "code", "line"),
    [
        (lambda rows: rows[70].update(drafts=[1], targets=[1], hits=[True]), "k_varies", 71),
        (lambda rows: rows[70].update(hits=[not hit for hit in rows[70]["hits"]]), "hits_disagree", 71),
        (lambda rows: rows.append(rows[3]), "repeated_position", 201),
        (lambda rows: rows[70].pop("targets"), "missing_field", 71),
        (lambda rows: rows[70].update(drafts=[None] * 4), "wrong_type", 71),
        (lambda rows: rows[70].update(pos="late"), "wrong_type", 71),
        (lambda rows: rows[70].update(pos=-16), "negative_position", 71),
    ],
)
def test_errors_name_the_line_and_leave_no_figures(tmp_path, cli, change, code, line):
    dump(path := tmp_path / "a.jsonl")
    edit(path, change)
    ended = cli("acceptance", path, "--json", "--shard-size", "700")
    report = json.loads(ended.out)
    assert [(f["code"], f["line"]) for f in report["findings"]] == [(code, line)]
    assert (ended.code, report["buckets"], report["files"][0]["records_rejected"]) == (1, [], 1)


def stick(rows):
    for row in rows:
        row.update(drafts=[0] * 4, hits=[target == 0 for target in row["targets"]])


@pytest.mark.parametrize(
    ("change", "code", "line"), [(lambda r: r.pop(70), "stride_gap", 71), (stick, "stuck_drafter", 1)]
)
def test_warnings(tmp_path, change, code, line):
    dump(path := tmp_path / "a.jsonl")
    edit(path, change)
    report = measure_acceptance(path)
    assert (report.valid, [(f.code, f.line) for f in report.findings]) == (True, [(code, line)])


def test_documents_pair_by_name_and_strays_are_counted(tmp_path):
    hits = {
        (arm, n): dump(tmp_path / f"{arm}/{n}.drafts.jsonl", 100, 2 * n + (arm == "a"))
        for arm in "ab"
        for n in range(9)
    }
    (tmp_path / "a/0.hiddens.meta.json").write_text("{}")
    dump(tmp_path / "a/extra.jsonl", 7)
    comparison = measure_acceptance(tmp_path / "a", baseline=tmp_path / "b").comparison
    delta = np.mean([hits["a", n][:, 0].mean() - hits["b", n][:, 0].mean() for n in range(9)])
    assert (comparison.overall.slot0_delta, comparison.overall.resampled) == (pytest.approx(delta), "documents")
    assert (comparison.overall.n, comparison.unpaired_rows, comparison.unpaired_baseline_rows) == (900, 7, 0)


def shift_targets(rows):
    for row in rows:
        row.update(targets=[target + 5 for target in row["targets"]], hits=[False] * 4)


def test_arms_of_different_corpora(tmp_path):
    dump(ours := tmp_path / "a.jsonl"), dump(theirs := tmp_path / "b.jsonl")
    edit(theirs, shift_targets)
    assert "targets_disagree" in measure_acceptance(ours, baseline=theirs).finding_counts


@pytest.mark.parametrize(
    ("change", "code"),
    [(lambda rows: None, 0), (lambda rows: rows.pop(4), 3), (lambda rows: shift_targets(rows[4:5]), 3)],
)
def test_the_gate(tmp_path, cli, change, code):
    hits, prefix = dump(ours := tmp_path / "a.jsonl"), dump(gate := tmp_path / "gate.jsonl", 50, seed=1)
    edit(gate, change)
    ended = cli("acceptance", ours, "--gate", gate, "--output", tmp_path / "r.json")
    result = json.loads((tmp_path / "r.json").read_text())["gate"]
    assert ended.code == code and ("Gate FAILED" in ended.out) == bool(code)
    assert code or (result["slots_diff"], result["slots_all"]) == ((hits[:50] != prefix).sum(), 200)


def test_a_true_difference_is_real_unless_the_gate_is_as_noisy(tmp_path):
    dump(ours := tmp_path / "a.jsonl", 3000, shift=0.05), dump(theirs := tmp_path / "b.jsonl", 3000)
    dump(gate := tmp_path / "gate.jsonl", 100, seed=1)
    verdicts = [measure_acceptance(ours, baseline=theirs, gate=g).comparison.overall.verdict for g in ((), gate)]
    assert verdicts == ["real", "below_noise_floor"]


@pytest.mark.parametrize("seed", range(4))
def test_shards_order_and_spelling_change_no_figure(tmp_path, monkeypatch, seed):
    for module in (scan, ranges):
        monkeypatch.setattr(module, "RANGE_BITS", 11)
    rng = random.Random(seed)
    dump(ours := tmp_path / "a.jsonl", 400), dump(theirs := tmp_path / "b.jsonl", 380, 1)
    expected = measure_acceptance(ours, baseline=theirs).model_dump(exclude={"files"})
    lines = ours.read_bytes().splitlines()
    rng.shuffle(lines)
    content = b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines)
    (ours := tmp_path / ("c.jsonl" if seed else "c.jsonl.gz")).write_bytes(content if seed else gzip.compress(content))
    execution = Execution(shard_size=rng.randrange(500, 9000), workers=rng.randrange(1, 4))
    assert_same(measure_acceptance(ours, baseline=theirs, execution=execution).model_dump(exclude={"files"}), expected)


@pytest.mark.parametrize("flags", [("--buckets", "9,3"), ("--buckets", "1.5"), ("--draft-cost", -1), ("--gate", "no")])
def test_unusable_requests(tmp_path, cli, flags):
    dump(path := tmp_path / "a.jsonl")
    ended = cli("acceptance", path, *flags)
    assert (ended.code, ended.out, ended.err.count("\n")) == (2, "", 1)


def test_a_copied_dump_is_not_more_evidence(tmp_path):
    rows = ({"pos": pos, "drafts": [pos % 3], "targets": [0], "hits": [pos % 3 == 0]} for pos in range(90))
    text = "".join(json.dumps(row) + "\n" for row in rows)
    for name in ("bf16.jsonl", "bf16 (1).jsonl"):
        (tmp_path / name).write_text(text)
    (tmp_path / "bf16.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    report = measure_acceptance(tmp_path)
    assert (report.overall.n, report.finding_counts) == (90, {"duplicate_file": 2})


@pytest.mark.parametrize("shard_size", [2**25, 700])
def test_findings_in_documents_read_together_name_their_own_file(tmp_path, shard_size):
    for n in range(12):
        dump(tmp_path / f"{n}.jsonl", 30, n)
    edit(tmp_path / "3.jsonl", lambda rows: rows.pop(9))
    edit(tmp_path / "5.jsonl", stick)
    edit(tmp_path / "7.jsonl", lambda rows: rows.append(rows[2]))
    report = measure_acceptance(tmp_path, execution=Execution(shard_size=shard_size))
    found = [(finding.code, finding.path.rpartition("/")[2], finding.line) for finding in report.findings]
    assert found == [
        ("repeated_position", "7.jsonl", 31),
        ("stride_gap", "3.jsonl", 10),
        ("stuck_drafter", "5.jsonl", 1),
    ]
    assert [own.path for own in report.files if own.records_rejected] == [str(tmp_path / "7.jsonl")]
