"""Rows that repeat others, and duplicates that are healthy."""

import numpy as np
import pytest

from inferaudit import Execution, verify_bank
from inferaudit.bank.duplicates import repeats, samples


@pytest.fixture(autouse=True, params=["small bank", "large bank"])
def sampling(request, monkeypatch):
    """A large bank has several keys, and runs that are compared in parts."""
    if request.param == "large bank":
        monkeypatch.setattr(samples, "_ROWS_PER_KEY", 3000)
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


def test_the_shortest_runs_and_tiny_shards(tmp_path):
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
    """A fingerprint covers 12 of the values, so it has only 4,096 forms here."""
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


def save_shards(folder, parts):
    for number, part in enumerate(parts):
        np.save(folder / f"emb_{number}.npy", part)
    return folder


@pytest.mark.parametrize("seed", range(25))
def test_every_run_of_32_is_found_across_files_and_tasks(tmp_path, seed):
    rng, values = np.random.default_rng(seed), vectors(3000, seed)
    sources, starts = (np.arange(first, first + 1400, 100) + rng.integers(1, 60, 14) for first in (0, 1500))
    for start, source in zip(starts, rng.permutation(sources), strict=True):
        values[start : start + 32] = values[source : source + 32]
    cuts = np.unique(rng.choice(np.append(sources, starts), 12) + rng.integers(1, 32, 12))
    report = verify_bank(save_shards(tmp_path, np.split(values, cuts)), chunk=[None, 45, 700][seed % 3])
    assert listed(report.missing_ranges) == [(start, start + 32) for start in starts]


@pytest.mark.parametrize("seed", range(10))
def test_every_run_of_32_is_found_in_length_order(tmp_path, seed):
    values, order = vectors(seed=seed), np.argsort(some_lengths(), kind="stable")
    starts = np.arange(100, 7900, 200) + np.random.default_rng(seed).integers(0, 100, 39)
    for start in starts:
        values[order[start : start + 32]] = values[order[start - 32 : start]]
    report = verify(tmp_path, values, some_lengths(), chunk=[None, 900][seed % 2])
    assert listed(report.missing_ranges_length_sorted) == [(start, start + 32) for start in starts]


def test_a_batch_written_twice_in_140_000_rows(tmp_path):
    values = np.random.default_rng(10).standard_normal((140_000, 8)).astype("f2")
    values[70_032:70_064] = values[70_000:70_032]
    assert listed(verify(tmp_path, values).missing_ranges) == [(70_032, 70_064)]


@pytest.mark.parametrize("differing", [slice(16), slice(5, 9), slice(44, 48)])
@pytest.mark.parametrize(("alike", "rows"), [(3000, 1000), (70, 32)])
def test_a_run_among_rows_that_share_most_columns(tmp_path, differing, alike, rows):
    values = vectors()
    values[:alike] = values[0]
    values[:alike, differing] = vectors(alike, 1)[:, differing]
    assert verify(tmp_path, values).complete
    values[3 + rows :][:rows] = values[3:][:rows]
    assert listed(verify(tmp_path, values).missing_ranges) == [(3 + rows, 3 + 2 * rows)]


def test_a_run_whose_rows_also_occur_alone_between_it_and_its_copy(tmp_path):
    values = vectors()
    values[5000:5032] = values[1000:4200:100] = values[100:132]
    assert listed(verify(tmp_path, values).missing_ranges) == [(5000, 5032)]


@pytest.mark.parametrize("chunk", [None, 13])
@pytest.mark.parametrize(("rows", "first"), [(900, 0), (16, 0), (900, 868), (2000, 1200)])
def test_a_bank_or_a_tail_of_one_value(tmp_path, rows, first, chunk):
    values = vectors(rows)
    values[first:] = values[first]
    assert listed(verify(tmp_path, values, chunk=chunk).missing_ranges) == [(first + 1, rows)]


def test_a_tail_of_one_value_in_a_shard_and_in_length_order(tmp_path, tmp_path_factory):
    values, order = vectors(), np.argsort(some_lengths(), kind="stable")
    values[order[7900:]] = values[order[7900]]
    assert verify(tmp_path, values, some_lengths()).fill_commands == ["--fill-rows 7901:8000"]
    values = vectors(900)
    values[500:600] = values[500]
    shards = save_shards(tmp_path_factory.mktemp("shards"), np.split(values, 3))
    assert listed(verify_bank(shards).missing_ranges) == [(501, 600)]


def chats(count, opening, prompts=1):
    """States of chats that open with one of a few system prompts, after the same first token."""
    openings = [np.concatenate([vectors(1, 9000), vectors(opening - 1, 9001 + n)]) for n in range(prompts)]
    return [np.concatenate([openings[n % prompts], vectors(20 + 7 * n % 23, n)]) for n in range(count)]


LAYOUTS = {
    "a file each": lambda own: own,
    "one file": lambda own: [np.concatenate(own)],
    "even shards": lambda own: np.array_split(np.concatenate(own), 7),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("count", "opening", "prompts"), [(10, 64, 1), (5, 300, 1), (30, 41, 3), (1100, 1, 1), (2100, 6, 2)]
)
def test_chats_may_open_alike_but_not_be_written_twice(tmp_path, tmp_path_factory, layout, count, opening, prompts):
    own = chats(count, opening, prompts)
    assert verify_bank(save_shards(tmp_path, LAYOUTS[layout](own))).complete
    twice = save_shards(tmp_path_factory.mktemp("twice"), LAYOUTS[layout](own[:4] + own[1:]))
    [(start, stop)] = listed(verify_bank(twice).missing_ranges)
    assert start == sum(map(len, own[:4]))
    assert 0 <= stop - start - sum(map(len, own[1:4])) < 32  # a short opening that follows may be counted in


@pytest.mark.parametrize("starts", [[3001], [3000, 6000], [64, 128, 192]])
def test_a_job_that_started_again_is_not_a_shared_opening(tmp_path, starts):
    values = vectors()
    for start in starts:
        values[start : start + 64] = values[:64]
    assert verify(tmp_path, values).repeated_rows == 64 * len(starts)


def test_a_short_batch_written_again_and_again(tmp_path):
    assert verify(tmp_path, np.tile(vectors(4), (1500, 1))).repeated_rows == 5996


def test_only_openings_at_regular_places_get_a_warning(tmp_path):
    own = chats(4, 64)
    assert not verify_bank(save_shards(tmp_path, own)).findings
    report = verify_bank(save_shards(tmp_path, [rows[:80] for rows in own]))
    assert (report.complete, list(report.finding_counts)) == (True, ["shared_openings"])
