"""Rows that repeat others, and duplicates that are healthy."""

import numpy as np
import pytest

from inferaudit import Execution, verify_bank
from inferaudit.bank import fingerprints, repeats


@pytest.fixture(autouse=True, params=["small bank", "large bank"])
def sampling(request, monkeypatch):
    """A large bank has cheaper fingerprints, fewer samples and several keys."""
    if request.param == "large bank":
        monkeypatch.setattr(fingerprints, "_SMALL_BANK_BYTES", 0)
        monkeypatch.setattr(repeats, "_FULLY_SAMPLED_ROWS", 0)
        monkeypatch.setattr(repeats, "_ROWS_PER_KEY", 3000)
        monkeypatch.setattr(repeats, "_COMPARED_AT_ONCE", 300)
    return request.param


def vectors(rows=8000, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 48)).astype("f2")


def some_lengths():
    return np.random.default_rng(3).integers(1, 30, 8000).astype("<i4")


def verify(folder, values, lengths=None, **options):
    np.save(folder / "features.f16.npy", values)
    if lengths is not None:
        lengths.tofile(folder / "lengths.i32")
    return verify_bank(cache_dir=folder, **options)


def listed(ranges):
    return [(span.start, span.stop) for span in ranges]


@pytest.mark.parametrize("chunk", [None, 37, 1000])
@pytest.mark.parametrize(("start", "stop", "source"), [(2000, 3000, 1000), (7871, 8000, 0), (4001, 4130, 77)])
def test_the_later_copy_of_a_run_is_repaired(tmp_path, start, stop, source, chunk):
    values = vectors()
    values[start:stop] = values[source:][: stop - start]
    report = verify(tmp_path, values, chunk=chunk)
    assert listed(report.missing_ranges) == listed(report.repairs) == [(start, stop)]
    assert (report.repair_rows, list(report.finding_counts)) == (stop - start, ["repeated_rows"])
    assert f"rows from {start} on repeat those from {source} on" in report.findings[0].message
    allowed = verify(tmp_path, values, repeats=False)
    assert (allowed.complete, allowed.repeated_rows) == (True, None)


def test_every_rank_encoded_the_same_slice(tmp_path):
    for rank in range(4):
        np.save(tmp_path / f"emb_{rank}.npy", vectors(500, seed=int(rank == 2)))
    report = verify_bank(tmp_path, execution=Execution(shard_size=20_000))
    assert [(own.path[-5], own.start, own.stop) for own in report.repairs] == [("1", 0, 500), ("3", 0, 500)]


@pytest.mark.parametrize("sampling", ["small bank"], indirect=True)
def test_a_small_bank_shows_the_shortest_runs_and_tiny_shards(tmp_path):
    values = vectors()
    values[100:132], values[500:531] = values[10:42], values[300:331]
    assert listed(verify(tmp_path, values).missing_ranges) == [(100, 132)]
    (shards := tmp_path / "shards").mkdir()
    for index, seed in enumerate([0, 1, 0]):
        np.save(shards / f"emb_{index}.npy", vectors(10, seed))
    assert listed(verify_bank(shards).missing_ranges) == [(20, 30)]


@pytest.mark.parametrize("chunk", [None, 333])
def test_a_run_in_length_order(tmp_path, chunk):
    values, order = vectors(), np.argsort(some_lengths(), kind="stable")
    values[order[5000:5700]] = values[order[4100:4800]]
    report = verify(tmp_path, values, some_lengths(), chunk=chunk)
    assert (report.fill_commands, report.repeated_rows) == (["--fill-rows 5000:5700"], 700)
    assert [row for span in listed(report.repairs) for row in range(*span)] == sorted(order[5000:5700])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [range(3000, 6000), range(1, 8000, 4)])
def test_one_row_thousands_of_times(tmp_path, rows, seed):
    values = vectors(seed=seed)
    values[rows] = values[rows[0]]
    report = verify(tmp_path, values, chunk=700)
    assert [row for span in listed(report.missing_ranges) for row in range(*span)] == list(rows[1:])


def test_an_encoder_that_sticks_in_length_order(tmp_path):
    values, order = vectors(), np.argsort(some_lengths(), kind="stable")
    values[order[5001:]] = values[order[5000]]
    assert verify(tmp_path, values, some_lengths()).fill_commands == ["--fill-rows 5001:8000"]


def test_zero_and_nonfinite_rows_are_not_counted_again(tmp_path):
    values = vectors()
    values[1100:1110], values[1500], values[4000:5500], values[6000:7500] = 0, np.nan, 0, np.nan
    values[2000:3000] = values[1000:2000]
    report = verify(tmp_path, values)
    assert (report.zero_rows, report.nonfinite_rows, report.repeated_rows) == (1520, 1502, 989)


def scattered(values, rng):
    values[rng.choice(8000, 2000, replace=False)] = values[rng.choice(8000, 2000)]


def bursts(values, rng):
    for start in range(4000, 7900, 100):
        values[start : start + 20] = values[start - 3000 :][:20]


def each_text_many_times_in_a_row(values, rng):
    values[:] = np.repeat(values[:40], 200, axis=0)


def few_short_texts(values, rng):
    short = some_lengths() <= 2
    values[short] = values[rng.integers(0, 5, short.sum())]


def rows_that_differ_in_two_values(values, rng):
    values[:] = 1
    values[:, 0], values[:, 1] = np.divmod(np.arange(8000), 100)


@pytest.mark.parametrize(
    "corpus", [scattered, bursts, each_text_many_times_in_a_row, few_short_texts, rows_that_differ_in_two_values]
)
def test_a_corpus_may_repeat_texts(tmp_path, corpus):
    corpus(values := vectors(), np.random.default_rng(1))
    assert verify(tmp_path, values, some_lengths(), chunk=900).complete


def test_a_run_of_sparse_rows(tmp_path):
    values = vectors() * (np.random.default_rng(1).random((8000, 48)) < 0.3).astype("f2") + np.float16(0)
    values[2000:2200] = values[1000:1200]
    assert listed(verify(tmp_path, values).missing_ranges) == [(2000, 2200)]


def test_a_run_among_rows_that_differ_only_in_sign(tmp_path):
    """A large bank's fingerprint covers 8 of the values, so it has only 256 forms here."""
    values = np.copysign(np.float16(0.125), vectors())
    assert verify(tmp_path, values).complete
    values[5000:5300] = values[1000:1300]
    assert listed(verify(tmp_path, values).missing_ranges) == [(5000, 5300)]


def test_checkpoints_give_the_same_repairs(tmp_path, tmp_path_factory):
    values, execution = vectors(), Execution(work_dir=tmp_path_factory.mktemp("work"))
    values[2000:3000], values[4000:6000] = values[1000:2000], values[3999]
    for report in (verify(tmp_path, values, execution=execution), verify_bank(tmp_path, execution=execution)):
        assert listed(report.missing_ranges) == [(2000, 3000), (4000, 6000)]


def test_repeats_on_s3(tmp_path, s3):
    values, order = vectors(), np.argsort(some_lengths(), kind="stable")
    values[order[5000:5200]] = values[order[4800:5000]]
    values[7000:7300] = values[100:400]
    local = verify(tmp_path, values, some_lengths())
    assert verify_bank(cache_dir=s3.upload(tmp_path, "bank")).fill_commands == local.fill_commands != []
