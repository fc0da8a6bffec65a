"""The scan against a naive version that holds the whole array."""

import json
import random
import struct

import numpy as np
import pytest

from inferaudit import Execution, verify_bank
from inferaudit.bank import scan
from inferaudit.bank.checks import ranges
from tests.bank.naive import damaged_bank, naive, partly_written, spans


def check(folder, rng, execution):
    values, lengths, offset = damaged_bank(folder, rng)
    unit_norm = rng.random() < 0.2
    chunk = rng.choice([None, 1, 7, 100])
    report = verify_bank(cache_dir=folder, chunk=chunk, unit_norm=unit_norm, execution=execution)
    counts, bad = naive(values, (folder / "features.f16.npy").read_bytes(), offset, unit_norm)
    assert (report.zero_rows, report.nonfinite_rows, report.torn_rows) == counts
    order = np.argsort(lengths, kind="stable")
    bad |= partly_written(values, bad, order)
    assert (report.repair_rows, report.complete) == (bad.sum(), not bad.any())

    in_file, in_rank, cap = spans(bad), spans(bad[order]), ranges.MAX_RANGES
    assert [(r.start, r.stop) for r in report.missing_ranges] == in_file[:cap]
    assert [(r.start, r.stop, r.token_length) for r in report.missing_ranges_length_sorted] == [
        (start, stop, lengths[order[start]]) for start, stop in in_rank[:cap]
    ]
    assert (report.missing_range_count, report.length_sorted_range_count) == (len(in_file), len(in_rank))
    for command in report.fill_commands:
        bad[order[slice(*map(int, command.split()[1].split(":")))]] = False
    assert not bad.any()


@pytest.mark.parametrize("cap", [3, 10_000])
@pytest.mark.parametrize("seed", range(60))
def test_random_damage(tmp_path, monkeypatch, seed, cap):
    rng = random.Random(seed)
    monkeypatch.setattr(ranges, "MAX_RANGES", cap)
    monkeypatch.setattr(scan, "ROWS_AT_ONCE", rng.choice([13, 2**19]))
    monkeypatch.setattr("inferaudit.bank.reading.blocks._BLOCK_BYTES", rng.choice([1, 9000, 2**20]))
    check(tmp_path, rng, Execution(workers=rng.choice([1, 3])))


@pytest.mark.parametrize(("value", "nonfinite"), [(0x7F80, 1), (0xFFC1, 1), (0x7F7F, 0), (0x7C00, 0)])
def test_bfloat16_has_its_own_exponent(tmp_path, value, nonfinite):
    bits = np.array([[0x3F80, 0], [0x8000, 0], [1, value]], "<u2")
    header = json.dumps({"t": {"dtype": "BF16", "shape": [3, 2], "data_offsets": [0, 12]}}).encode() + b" "
    (path := tmp_path / "t.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bits.tobytes())
    report = verify_bank(path, unit_norm=True)
    assert (report.zero_rows, report.nonfinite_rows, report.off_norm_rows) == (1, nonfinite, 1 - nonfinite)


def test_holes_are_zero_rows_and_a_half_written_row_is_torn(tmp_path):
    bank = np.lib.format.open_memmap(path := tmp_path / "a.npy", "w+", np.float16, (200_000, 8192))
    bank[5:9] = bank[150_000:150_010] = bank[100_000, :100] = 1
    bank.flush()
    report = verify_bank(path)
    assert [(r.start, r.stop) for r in report.missing_ranges] == [(0, 5), (9, 150_000), (150_010, 200_000)]
    assert (report.torn_rows, verify_bank(path, torn=False).partial_rows) == (1, 1)


def test_shards_have_global_row_numbers(tmp_path):
    for index in range(12):
        np.save(tmp_path / f"emb_{index}.npy", np.full((10, 4), index != 10, np.float32))
    assert [(r.start, r.stop) for r in verify_bank(tmp_path).missing_ranges] == [(100, 110)]


def test_a_header_that_promises_too_much_is_answered(tmp_path):
    with (path := tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": (10**15, 2)})
        file.write(np.ones(5, "<f2").tobytes())
    report = verify_bank(path)
    assert (report.absent_rows, report.missing_ranges[0].start) == (10**15 - 2, 2)


def test_a_bank_on_s3_gives_the_local_result(tmp_path, s3):
    damaged_bank(tmp_path, random.Random(1))
    (tmp_path / "manifest.json").write_text("{}")
    remote = verify_bank(cache_dir=s3.upload(tmp_path, "bank"), chunk=50)
    varying = {"bank", "scan_seconds", "findings", "repairs", "file_list", "storage_requests"}
    assert remote.repair_rows and remote.certificate_withdrawn
    assert remote.model_dump(exclude=varying) == verify_bank(cache_dir=tmp_path).model_dump(exclude=varying)


def test_the_answer_says_that_a_bank_is_empty(tmp_path, cli):
    np.save(path := tmp_path / "a.npy", np.ones((0, 4), np.float16))
    assert cli("bank", path).out.splitlines()[1].endswith("the bank has no rows [no_rows]")
