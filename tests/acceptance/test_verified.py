"""Dumps whose chains were verified on the drafts themselves, and the rows' other optional fields."""

import json

import numpy as np
import pytest

from inferaudit import Execution, InputError, measure_acceptance
from inferaudit.acceptance import judge, ranges, scan
from tests.compare import assert_same


def row(pos, hits, **extra):
    targets = [pos + slot for slot in range(len(hits))]
    drafts = [target + (not hit) for target, hit in zip(targets, hits, strict=True)]
    return {"pos": pos, "drafts": drafts, "targets": targets, "hits": [bool(hit) for hit in hits], **extra}


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(own) + "\n" for own in rows))
    return path


def chains(path, accepted, hits=(1, 1, 0, 1)):
    return write(path, [row(8 * n, hits, accepted=int(own)) for n, own in enumerate(accepted, 1)])


def test_a_self_draft_gives_k_plus_one_and_keeps_its_teacher_forced_table(tmp_path, cli):
    report = measure_acceptance(path := chains(tmp_path / "a.jsonl", [4] * 100), draft_cost=0.1)
    whole = report.overall
    assert (report.evidence, whole.tokens_per_round, whole.survival) == ("verified", 5, [1] * 4)
    assert (whole.slots, whole.chain) == ([1, 1, 0, 1], 0.5)
    assert (whole.speedup[-1], whole.speedup_evidence, report.recommended_drafts) == (5 / 1.4, "verified", 4)
    assert "Longer drafts were not tried" in report.recommended_drafts_because
    said = " ".join(cli("acceptance", path).out.split())
    assert "gives 5.00 tokens" in said and "give --draft-cost" in said


@pytest.mark.parametrize(
    ("survival", "cost", "drafts"), [([0.8, 0.5, 0.05], 0.2, 2), ([0.3, 0.1], 0.5, 0), ([0.9], None, None)]
)
def test_the_draft_length(survival, cost, drafts):
    length, because = judge.recommend(survival, cost)
    assert (length, "not tried" in because, "does not pay" in because) == (drafts, False, drafts == 0)


def test_probabilities_give_the_expected_survival(tmp_path):
    rows = [row(8 * n, [1, 1], accepted=2, accept_probs=[0.5, 0.25]) for n in range(1, 101)]
    write(tmp_path / "sampled.jsonl", rows)
    whole = measure_acceptance(tmp_path).overall
    assert (whole.survival, whole.conditional, whole.tokens_per_round) == ([0.5, 0.125], [0.5, 0.25], 1.625)
    chains(tmp_path / "greedy.jsonl", [1] * 100, hits=(1, 0))
    for shard_size in (700, 2**25):
        assert measure_acceptance(tmp_path, execution=Execution(shard_size=shard_size)).overall.survival == [
            0.75,
            1 / 16,
        ]


@pytest.mark.parametrize("mixed", [False, True])
def test_teacher_forced_rows_give_no_draft_length(tmp_path, mixed):
    write(tmp_path / "old.jsonl", [row(8 * n, [1, 1, 0, 1]) for n in range(1, 50)])
    if mixed:
        chains(tmp_path / "new.jsonl", [4] * 50)
    report = measure_acceptance(tmp_path, draft_cost=0.25)
    assert (report.evidence, report.recommended_drafts, report.overall.tokens_per_round) == ("teacher_forced", None, 3)
    assert (report.overall.speedup[1], report.overall.speedup_evidence) == (2, "teacher_forced")
    assert ("old.jsonl:1" in report.recommended_drafts_because) == mixed


def test_a_loss_that_only_verification_shows(tmp_path, cli):
    lengths = np.random.default_rng(0).integers(1, 5, 600)
    ours, theirs = chains(tmp_path / "a.jsonl", np.minimum(lengths, 3)), chains(tmp_path / "b.jsonl", lengths)
    report = measure_acceptance(ours, baseline=theirs)
    whole, lost = report.comparison.overall, (lengths == 4).mean()
    assert (whole.verdict, whole.verified.verdict) == ("within_noise", "real")
    assert whole.verified.survival_deltas == [0, 0, 0, -lost]
    assert whole.verified.tokens_per_round_delta == pytest.approx(-lost)
    sharded = measure_acceptance(ours, baseline=theirs, execution=Execution(shard_size=3000))
    assert_same(sharded.model_dump(), report.model_dump())
    ended = cli("acceptance", ours, "--baseline", theirs, "--html", tmp_path / "r.html")
    assert f"Accepts less than the baseline: {-lost:+.2f} tokens a round" in ended.out
    assert "Against the baseline, verified" in (tmp_path / "r.html").read_text()


def test_an_unverified_baseline_is_compared_teacher_forced(tmp_path):
    theirs = write(tmp_path / "b.jsonl", [row(8 * n, [1, 1, 0, 1]) for n in range(1, 51)])
    report = measure_acceptance(chains(tmp_path / "a.jsonl", [4] * 50), baseline=theirs)
    assert (report.comparison.overall.verified, report.finding_counts) == (None, {"unverified_baseline": 1})


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ({"accepted": 3}, "bad_accepted"),
        ({"accepted": -1}, "bad_accepted"),
        ({"accepted": 0.5}, "wrong_type"),
        ({"accept_probs": [0.5]}, "k_varies"),
        ({"accept_probs": [0.5, 1.5]}, "bad_accept_probs"),
        ({"accept_probs": [0.5, None]}, "bad_accept_probs"),
        ({"skipped": -1}, "bad_skipped"),
    ],
)
def test_bad_optional_fields_name_their_line(tmp_path, extra, code):
    rows = [row(8 * n, [1, 0], **{"accepted": 1} | (extra if n == 7 else {})) for n in range(1, 100)]
    report = measure_acceptance(write(tmp_path / "a.jsonl", rows))
    assert (report.exit_code, [(f.code, f.line) for f in report.findings]) == (1, [(code, 7)])


@pytest.mark.parametrize("bits", [7, 21])
@pytest.mark.parametrize(("skipped", "gaps"), [(9, []), (8, [("stride_gap", 4)])])
def test_points_skipped_on_purpose_are_no_gap(tmp_path, monkeypatch, bits, skipped, gaps):
    for module in (scan, ranges):
        monkeypatch.setattr(module, "RANGE_BITS", bits)
    places = {40: {"skipped": 4}, 48: {}, 56: {}, 136: {"skipped": skipped}, 144: {}}
    report = measure_acceptance(write(tmp_path / "a.jsonl", [row(pos, [1], **own) for pos, own in places.items()]))
    assert [(f.code, f.line) for f in report.findings] == gaps


def test_chains_of_64(tmp_path):
    runs = [64, 63, 0, 10] * 5
    rows = [row(8 * n, np.arange(64) != run, accepted=run) for n, run in enumerate(runs, 1)]
    whole = measure_acceptance(write(tmp_path / "a.jsonl", rows)).overall
    assert (whole.chain, whole.slots[63], whole.tokens_per_round) == (np.mean(runs) / 64, 0.75, 1 + np.mean(runs))


@pytest.mark.parametrize("barely_deep", [0, 12])
def test_one_long_document_among_many_short_ones_is_resampled_in_blocks(tmp_path, barely_deep):
    rng = np.random.default_rng(0)
    for arm, deep in (("base", 0.8), ("new", 0.5)):
        for n in range(200):
            places = range(0, 8000 if n == 0 else 168 if n <= barely_deep else 160, 8)
            rows = [row(pos, [rng.random() < (deep if pos >= 160 else 0.8)], document=n) for pos in places]
            write(tmp_path / f"{arm}/{n}.jsonl", rows)
    shallow, deep = measure_acceptance(tmp_path / "new", baseline=tmp_path / "base", buckets=[160]).comparison.buckets
    assert (shallow.resampled, deep.resampled, deep.verdict) == ("documents", "blocks", "real")
    assert deep.slot0_delta_interval.low < -0.3 < deep.slot0_delta_interval.high


def test_too_few_rows_are_unknown_and_not_noise(tmp_path, cli):
    ours, theirs = chains(tmp_path / "a.jsonl", [0] * 41, [0]), chains(tmp_path / "b.jsonl", [1] * 41, [1])
    last = measure_acceptance(ours, baseline=theirs, buckets=[320]).comparison.buckets[-1]
    assert (last.n, last.verdict, last.chain_verdict, last.verified.verdict) == (2, "unknown", "unknown", "unknown")
    assert "too few rows to tell" in cli("acceptance", ours, "--baseline", theirs, "--buckets", 320).out


def test_a_dump_whose_every_row_is_bad(tmp_path):
    rows = [row(8 * n, [1, 0], accepted=1, accept_probs=[0.5], skipped=0) for n in range(1, 100)]
    assert measure_acceptance(write(tmp_path / "a.jsonl", rows)).finding_counts == {"k_varies": 99}


def test_verified_arms_that_share_no_position(tmp_path):
    theirs = write(tmp_path / "b.jsonl", [row(3, [1, 1, 0, 1], accepted=1)])
    with pytest.raises(InputError, match="shares no position"):
        measure_acceptance(chains(tmp_path / "a.jsonl", [4] * 50), baseline=theirs)
