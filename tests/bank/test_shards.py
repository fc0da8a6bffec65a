import numpy as np
import pytest

from inferaudit import verify_bank
from inferaudit.bank.planning.shards import ShardFile, find_series
from tests.bank.formats import vectors

UUID = "3f2a9c1b-12ab-4cde-8f01-0123456789a"


def series(names, expected_rows=None):
    """Each name is PATH, with 2,000 rows, or PATH:ROWS."""
    parts = [name.partition(":") for name in names.split()]
    shards = [ShardFile(f"d/{path}.npy", int(rows or 2000), False) for path, _, rows in parts]
    return list(find_series(shards, expected_rows))


@pytest.mark.parametrize(
    "names",
    [
        "e_0 e_2000 e_4000 e_6000:17",
        "e_0:1500 e_1500:20 e_1520",
        "e_1 e_2001 e_4001",
        "e_2000 e_4000 e_5500:1500",
        "e_0_of_6000 e_2000_of_6000 e_4000_of_6000",
        "0-1999 2000-3999 4000-4499:500",
        "e_0_2000 e_2000_4000",
        "e_1-2000 e_2001-4000",
        "e_0_to_100:731 e_100_to_200:650",
        "e_0_2000",
        "e_0_2000_dim768 e_2000_4000_dim768",
        "t-00001-of-00002-0a1b2c3d4e5f6071 t-00002-of-00002-9f8e7d6c5b4a3921",
        f"part-00000-{UUID}b-c000 part-00001-{UUID}b-c000",
        "rank0/e rank1/e rank2/e",
        "0/e_768 1/e_768",
        "part=0/0a1b2c3d4e5f6071-0 part=1/9f8e7d6c5b4a3921-0",
        "rank0/e_rank0 rank1/e_rank1",
        "rank0/e_0 rank0/e_1 rank1/e_0 rank1/e_1",
        "rank0/e_0 rank1/e_1 rank0/e_2 rank1/e_3",
        "rank0/e_0 rank0/e_2000 rank1/e_4000",
        "rank0/e_0_0 rank0/e_0_1 rank1/e_1_0",
        "rank0/e-0-of-1 rank1/e-0-of-2 rank1/e-1-of-2 rank2/e-0-of-1",
        "node0/rank0/e node0/rank1/e node1/rank2/e node1/rank3/e",
        "e_rank0_0 e_rank0_1 e_rank1_0",
        "rows_0-2/data_0:5 rows_0-2/data_1:7 rows_2-4/data_2:9 rows_2-4/data_3:3",
    ],
)
def test_healthy_shards_are_one_bank_in_order(names):
    [found] = series(names)
    assert (found.members, found.findings.listed()) == (list(range(len(names.split()))), [])


@pytest.mark.parametrize(
    ("names", "code", "said"),
    [
        ("e_0 e_2000 e_6000", "missing_shard", "rows 4000:6000"),
        ("e_0 e_4000", "missing_shard", "rows 2000:4000"),
        ("e_2000 e_4000", "missing_shard", "rows 0:2000"),
        ("e_0 e_2000:1200 e_4000", "missing_shard", "rows 3200:4000"),
        ("e_0 e_2000 e_3500", "overlapping_shards", "rows 3500:4000"),
        ("e_0 e_2", "missing_shard", "shard 1 is"),
        ("e_0:2 e_1:2 e_3:2", "missing_shard", "shard 2 is"),
        ("0-1999 4000-5999", "missing_shard", "rows 2000:4000"),
        ("e_2000_4000", "missing_shard", "rows 0:2000"),
        ("e_0_2000 e_1000_3000", "overlapping_shards", "rows 1000:2000"),
        ("e_0_2000:1500 e_2000_4000", "shard_rows_mismatch", "1,500 rows"),
        ("t-00000-of-00002-0a1b2c3d4e5f6071", "missing_shard", "shard 1 is"),
        ("rank0/e rank2/e", "missing_shard", "shard 1 is"),
        ("part=0/e part=1/e part=3/e", "missing_shard", "shard 2 is"),
        ("rank0/e_0 rank0/e_1 rank1/e_0 rank1/e_2", "missing_shard", "shard 1 is"),
        ("rank0/e_0 rank0/e_1 rank2/e_0", "missing_shard", "shard 1 is"),
        ("shard_0_of_3/e shard_1_of_3/e", "missing_shard", "shard 2 is"),
    ],
)
def test_gaps_and_overlaps(names, code, said):
    [found] = series(names)
    [finding] = found.findings.listed()
    assert (finding.severity, finding.code) == ("error", code)
    assert said in finding.message


@pytest.mark.parametrize(
    "names", ["layer_0/e layer_6/e", "chunk_256/e chunk_512/e", "12/e 24/e", "e-0-of-1 e-0-of-2 e-1-of-2"]
)
def test_numbers_that_tell_banks_apart(names):
    assert [found.findings.listed() for found in series(names)] == [[], []]


@pytest.mark.parametrize(
    ("names", "errors"),
    [("e_0:701 e_32:655 e_64:912", []), ("e_0:701 e_32:655 e_96:9", ["missing_shard"]), ("e_0:2 e_2:2", [])],
)
def test_numbers_that_may_or_may_not_count_shards(names, errors):
    [found] = series(names)
    assert (found.findings.error_codes(), found.findings.counts()["ambiguous_shard_numbers"]) == (errors, 1)


def test_expected_rows_show_that_names_give_the_last_row():
    assert series("e_2000 e_4000", 4000)[0].findings.listed() == []


@pytest.mark.parametrize(
    ("expected", "said"), [(30, None), (40, "rows 30:40 are missing"), (25, "says 25: 5 too many")]
)
def test_expect_rows(cli, tmp_path, expected, said):
    for number in range(3):
        np.save(tmp_path / f"e_{number}.npy", vectors(10, seed=number))
    ended = cli("bank", tmp_path, "--expect-rows", expected)
    assert (ended.code, (said or "Complete") in ended.out) == (int(bool(said)), True)


def test_an_empty_shard_is_reported(tmp_path):
    for number, rows in enumerate([10, 0, 10]):
        np.save(tmp_path / f"e_{number}.npy", vectors(rows, seed=number))
    assert [(finding.code, finding.path[-7:]) for finding in verify_bank(tmp_path).findings] == [
        ("empty_shard", "e_1.npy")
    ]


def test_spark_may_skip_numbers_within_a_partition():
    [found] = series(f"lang=en/part-00000-{UUID}b.c000 lang=en/part-00002-{UUID}b.c000")
    assert found.findings.totals == {("warning", "missing_shard"): 1}
