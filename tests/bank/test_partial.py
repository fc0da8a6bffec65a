"""The row in which a writer died, padding, and repairs in a file's own rows."""

import json
import random
import signal
import subprocess
import sys

import numpy as np
import pytest

from inferaudit import verify_bank
from inferaudit.bank.checks import ranges

# Writes rows in the given order through a memory map, and waits to be killed after the given number of values.
WRITER = """
import array, mmap, sys
true, path, order, width, values = *sys.argv[1:4], int(sys.argv[4]), int(sys.argv[5])
content, rows = open(true, "rb").read(), array.array("q", open(order, "rb").read())
with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as bank:
    for row in rows:
        at, size = len(content) - 2 * width * (len(rows) - row), 2 * min(width, values)
        bank[at : at + size] = content[at : at + size]
        if not (values := values - size // 2):
            print(flush=True)
            sys.stdin.read()
"""


def vectors(rows=600, width=96, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width)).astype("f2")


def listed(spans):
    return [(span.start, span.stop) for span in spans]


@pytest.mark.parametrize("by_length", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_encoding_the_named_ranges_after_a_kill_gives_the_true_bank(tmp_path, seed, by_length):
    rng = random.Random(seed)
    true = vectors(width=rng.choice([8, 384, 2560]), seed=seed)
    np.save(tmp_path / "true.npy", true)
    bank = np.lib.format.open_memmap(path := tmp_path / "features.f16.npy", "w+", "f2", true.shape)
    (lengths := np.array(rng.choices(range(1, 40), k=len(true)), "<i4")).tofile(tmp_path / "lengths.i32")
    (order := np.argsort(lengths, kind="stable") if by_length else np.arange(len(true))).tofile(tmp_path / "order")
    written = rng.randrange(1, true.size - true.shape[1])
    arguments = map(str, (tmp_path / "true.npy", path, tmp_path / "order", true.shape[1], written))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", WRITER, *arguments], **pipes) as writer:
        writer.stdout.readline()
        writer.kill()
        assert writer.wait() == -signal.SIGKILL

    report = verify_bank(cache_dir=tmp_path, chunk=rng.choice([None, 7, 50]))
    assert report.repair_rows == len(true) - written // true.shape[1]
    fills = [map(int, command.split()[1].split(":")) for command in report.fill_commands]
    for start, stop in fills if by_length else listed(report.repairs):
        bank[order[start:stop]] = true[order[start:stop]]
    bank.flush()
    assert path.read_bytes() == (tmp_path / "true.npy").read_bytes()
    assert verify_bank(cache_dir=tmp_path).complete


def test_each_shard_may_have_its_own_dead_writer(tmp_path):
    for index, written in enumerate([100 * 96 + 95, 599 * 96 + 94, 0, 599 * 96 + 40]):
        (values := vectors(seed=index)).ravel()[written:] = 0
        np.save(tmp_path / f"emb_{index}.npy", values)
    report = verify_bank(tmp_path)
    assert listed(report.repairs) == [(100, 600), (599, 600), (0, 600), (599, 600)]
    assert (report.partial_rows, [own.path[-5] for own in report.repairs]) == (3, list("0123"))


def test_the_last_row_of_a_cut_file(tmp_path):
    (values := vectors())[299, 50:] = 0
    np.save(path := tmp_path / "a.npy", values)
    path.write_bytes(path.read_bytes()[: -300 * 192])
    assert listed(verify_bank(path).missing_ranges) == [(299, 600)]


def test_zeros_at_the_end_of_a_row_far_from_any_gap_are_data(tmp_path):
    (values := vectors())[200, 50:] = values[400:] = 0
    np.save(path := tmp_path / "a.npy", values)
    assert listed(verify_bank(path).missing_ranges) == [(400, 600)]


SPARSE = {
    "relu": lambda values: np.maximum(values, 0),
    "splade": lambda values: values * (values > 1.6),
    "quantised": lambda values: np.round(values * 20),
    "padded width": lambda values: values * (np.arange(values.shape[1]) < 300),
    "padded rows": lambda values: values * (np.arange(values.shape[1]) <= np.arange(len(values))[:, None] * 7 % 380),
}


@pytest.mark.parametrize("kind", SPARSE)
def test_sparse_rows_next_to_gaps_are_whole(tmp_path, kind):
    values = SPARSE[kind](vectors(3000, 384)).astype("f2")
    values[5::30] = 0
    np.save(path := tmp_path / "a.npy", values)
    assert verify_bank(path).repair_rows == 100


@pytest.mark.parametrize("kind", ["relu", "quantised", "padded width"])
def test_a_sparse_bank_still_shows_a_far_longer_tail(tmp_path, kind):
    (values := SPARSE[kind](vectors(3000, 384)).astype("f2")).ravel()[2000 * 384 + 200 :] = 0
    np.save(path := tmp_path / "a.npy", values)
    assert listed(verify_bank(path).missing_ranges) == [(2000, 3000)]


@pytest.mark.parametrize("by_mask", [False, True])
def test_padding_and_holes(tmp_path, by_mask):
    values = vectors(40 * 64, 768).reshape(40, 64, 768)
    kept = (np.arange(64) < 16 + np.arange(40)[:, None])[..., None]
    np.save(path := tmp_path / "a.npy", values := values * kept if by_mask else np.where(kept, values, 0))
    assert verify_bank(path, padded=True).complete
    assert by_mask or "looks_padded" in verify_bank(path).finding_counts
    values[3, 5] = values[9, 0] = values[20, 35, 100:] = values[21] = values[31] = 0
    np.save(path, values)
    report = verify_bank(path, padded=True)
    assert listed(report.missing_ranges) == [(3, 4), (9, 10), (20, 22), (31, 32)]
    assert (report.torn_rows, report.partial_rows, report.zero_rows) == (2, 1, 2)


def test_repairs_cover_the_ranges_past_the_cap(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_RANGES", 2)
    for index in range(2):
        (values := vectors(10, seed=index))[1:9:2] = 0
        np.save(tmp_path / f"emb_{index}.npy", values)
    repairs = [(own.path[-5], own.start, own.stop, own.exact) for own in verify_bank(tmp_path).repairs]
    assert repairs == [("0", 1, 2, True), ("0", 3, 4, True), ("0", 5, 10, False), ("1", 0, 8, False)]


def test_a_terminal_gets_the_commands_and_a_pipe_the_json(tmp_path, cli, monkeypatch):
    (values := vectors())[400:] = 0
    np.save(tmp_path / "features.f16.npy", values)
    np.ones(600, "<i4").tofile(tmp_path / "lengths.i32")
    assert json.loads(cli("bank", "--cache-dir", tmp_path).out)["fill_commands"] == ["--fill-rows 400:600"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    ended = cli("bank", "--cache-dir", tmp_path)
    assert ended.code == 1 and "Not complete" in ended.out and "--fill-rows 400:600" in ended.out
    assert "{" not in ended.out
    assert json.loads(cli("bank", "--cache-dir", tmp_path, "--json").out)["zero_rows"] == 200


def test_past_the_cap_on_gaps_one_zero_is_chance(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_RANGES", 2)
    (values := vectors())[1::2] = 0
    values[100, -1:] = values[200, -5:] = 0
    np.save(path := tmp_path / "a.npy", values)
    assert verify_bank(path).partial_rows == 1
