"""A scan with a work directory reads what changed, and gives the verdict of a full scan."""

import io
import json
import os
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from inferaudit import Execution, verify_bank
from inferaudit.bank import scan
from inferaudit.bank.duplicates import samples
from inferaudit.runtime import storage
from tests.bank.formats import write_every_format

WIDTH = 24
OF_THE_RUN = {"made", "scan_seconds", "storage_requests", "bytes_read", "bytes_reused", "bytes_trusted"}


def verdict(report):
    return report.model_dump(exclude=OF_THE_RUN)


def npy(values):
    np.save(sink := io.BytesIO(), values)
    return sink.getvalue()


class Shards:
    """A bank in a folder or a bucket. Its ids are in a column, or in a file beside each shard."""

    def __init__(self, folder, seed=0, parquet=False):
        self.folder, self.parquet, self.rng = str(folder), parquet, np.random.default_rng(seed)
        self.values, self.ids, self.next_id = {}, {}, 0

    def paths(self, number):
        names = ["emb_{:03}.parquet"] if self.parquet else ["emb_{:03}.npy", "ids_{:03}.txt"]
        return [f"{self.folder}/{name.format(number)}" for name in names]

    def add(self, number, rows=100):
        self.values[number] = self.rng.normal(size=(rows, WIDTH)).astype("float32")
        self.ids[number], self.next_id = np.arange(rows) + self.next_id, self.next_id + rows
        return self.write(number)

    def write(self, number, cut=0):
        """Return the size of the file of vectors."""
        values, ids = self.values[number], self.ids[number]
        contents = [npy(values), "".join(f"doc{own}\n" for own in ids).encode()]
        if self.parquet:
            column = pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
            pq.write_table(pa.table({"id": ids, "embedding": column}), sink := io.BytesIO(), row_group_size=50)
            contents = [sink.getvalue()]
        contents[0] = contents[0][: len(contents[0]) - cut]
        for path, content in zip(self.paths(number), contents, strict=True):
            storage.write(path, [content])
        return len(contents[0])

    def remove(self, number):
        del self.values[number], self.ids[number]
        for path in self.paths(number):
            storage.delete(path)


CHANGES = ["append", "insert", "replace", "remove", "zero", "nan", "partial", "copy", "id", "frequent", "cut"]


def change(bank, kind, rng):
    one, other = rng.sample(sorted(bank.values), 2)
    if kind in ("append", "insert", "replace"):
        free = min(set(range(99)) - {*bank.values})
        bank.add({"append": max(bank.values) + 1, "insert": free, "replace": one}[kind], rng.randint(60, 200))
    elif kind == "remove":
        bank.remove(one)
    elif kind == "frequent":
        for number in one, other:
            bank.add(number, 1100)
            bank.values[number][::2] = 0.5
            bank.write(number)
    else:
        values, at = bank.values[one], rng.randrange(1, 20)
        if kind in ("zero", "partial"):
            values[at : at + 5] = 0
            values[at - 1, WIDTH // 2 :] *= kind == "zero"
        elif kind == "nan":
            values[at, 3] = np.nan
        elif kind == "copy":
            values[at : at + 40] = bank.values[other][-40:]
        elif kind == "id":
            bank.ids[one][at] = bank.ids[other][0]
        bank.write(one, cut=500 * (kind == "cut"))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_every_incremental_verdict_is_that_of_a_full_scan(seed, request, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_ROWS_PER_KEY", 700)  # the number of keys changes as the bank grows
    remote = seed > 3
    rng, root = random.Random(seed), request.getfixturevalue("s3").url if remote else tmp_path
    bank = Shards(f"{root}/bank", seed, parquet=seed % 2)
    for number in range(2, 10):
        bank.add(number, rng.randint(60, 200))
    execution = Execution(work_dir=f"{root}/work", shard_size=rng.choice([9000, 2**25]))
    codes, reused = set(), 0
    for kind in rng.sample(CHANGES, len(CHANGES)):
        change(bank, kind, rng)
        report = verify_bank(bank.folder, execution=execution, trust_unchanged=not remote)
        assert verdict(report) == verdict(full := verify_bank(bank.folder)), kind
        assert report.bytes_read + report.bytes_reused == full.bytes_read
        codes, reused = codes | {*report.finding_counts}, reused + bool(report.bytes_reused)
    assert len(codes & {"zero_rows", "nonfinite_rows", "partial_rows", "repeated_rows", "repeated_id_rows"}) >= 3
    assert reused >= len(CHANGES) - 4


@pytest.mark.parametrize("parquet", [False, True])
def test_only_new_and_changed_objects_are_read(s3, tmp_path, parquet):
    bank, execution = Shards(f"{s3.url}/bank", parquet=parquet), Execution(work_dir=tmp_path)
    total = sum(bank.add(number) for number in range(1, 13))
    first = verify_bank(bank.folder, execution=execution)
    assert (first.complete, first.bytes_read, first.bytes_reused) == (True, total, 0)
    written = bank.add(0, 70) + bank.add(5, 130) + bank.add(13)
    second = verify_bank(bank.folder, execution=execution)
    assert (second.complete, second.bytes_read, second.bytes_trusted) == (True, written, 0)

    bank.add(14)
    bank.values[14][10:60], bank.ids[14][99] = bank.values[2][:50], bank.ids[3][0]
    written = bank.write(14)
    third = verify_bank(bank.folder, execution=execution)
    assert (third.repeated_rows, third.repeated_id_rows, third.bytes_read) == (50, 1, written)
    assert verify_bank(bank.folder, execution=execution).bytes_read == 0


def test_trusted_files_of_any_format_are_not_opened(tmp_path, monkeypatch):
    (folder := tmp_path / "banks").mkdir()
    arguments, execution = write_every_format(folder), Execution(work_dir=tmp_path / "work")
    monkeypatch.chdir(folder)
    for name, options in arguments.items():
        first = verify_bank(name, execution=execution, trust_unchanged=True, **options)
        kept = sorted(os.listdir(tmp_path / "work/shards"))
        again = verify_bank(name, execution=execution, trust_unchanged=True, **options)
        assert (verdict(again), again.bytes_read) == (verdict(first), 0), name
        assert sorted(os.listdir(tmp_path / "work/shards")) == kept, name


def test_a_chunk_of_a_store_is_never_taken_for_unchanged(tmp_path):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "bank.zarr", shape=(100, WIDTH), chunks=(10, WIDTH), dtype="float32")
    array[:] = np.random.default_rng(0).normal(size=array.shape)
    options = {"execution": Execution(work_dir=tmp_path / "work"), "trust_unchanged": True}
    assert verify_bank(tmp_path / "bank.zarr", **options).complete
    array[15] = 0
    assert verify_bank(tmp_path / "bank.zarr", **options).zero_rows == 1


@pytest.fixture
def cache(tmp_path):
    (folder := tmp_path / "cache").mkdir()
    np.save(folder / "features.f16.npy", np.random.default_rng(0).normal(size=(100, WIDTH)).astype("float16"))
    (folder / "manifest.json").write_text("{}")
    return folder


def test_trust_is_stated_and_certifies_nothing(cache, cli, tmp_path):
    flags = "--work-dir", tmp_path / "work", "--trust-unchanged"
    assert "all 100 rows were read" in cli("bank", cache, *flags).out
    assert "0 bytes read, 4.9 kB trusted to be unchanged." in " ".join(cli("bank", cache, *flags).out.split())
    report = json.loads(cli("bank", "--cache-dir", cache, *flags).out)
    assert (report["complete"], report["bytes_trusted"], report["manifest_updated"]) == (True, 4928, False)
    assert (cache / "manifest.json").read_text() == "{}"
    assert json.loads(cli("bank", "--cache-dir", cache, *flags[:2]).out)["bytes_reused"] == 0
    assert cli("bank", cache, "--trust-unchanged").code == 2


def test_a_full_scan_replaces_what_a_later_one_would_trust(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(storage.files, "local_version", lambda _: "the same")
    execution = Execution(work_dir=tmp_path / "work")
    assert verify_bank(cache, execution=execution).complete
    kept = len(os.listdir(tmp_path / "work/shards"))
    np.load(cache / "features.f16.npy", mmap_mode="r+")[7] = 0
    assert verify_bank(cache, execution=execution, trust_unchanged=True).complete
    assert verify_bank(cache, execution=execution).zero_rows == 1
    trusting = verify_bank(cache, execution=execution, trust_unchanged=True)
    assert (trusting.zero_rows, trusting.bytes_read, len(os.listdir(tmp_path / "work/shards"))) == (1, 0, kept)

    shutil.copy(cache / "features.f16.npy", tmp_path / "copy")
    os.replace(tmp_path / "copy", cache / "features.f16.npy")  # only the inode tells
    assert verify_bank(cache, execution=execution, trust_unchanged=True).bytes_reused == 0


@pytest.mark.parametrize("worth_a_listing", [1, 100])
def test_what_was_read_of_a_changing_object_is_not_kept(s3, tmp_path, monkeypatch, worth_a_listing):
    monkeypatch.setattr("inferaudit.bank.audit._WORTH_A_LISTING", worth_a_listing)
    healthy = np.random.default_rng(0).normal(size=(100, WIDTH)).astype("float32")
    damaged, read_blocks = npy(healthy * (np.arange(100) != 7)[:, None]), scan.read_blocks
    url, execution = s3.put("bank.npy", damaged), Execution(work_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(scan, "read_blocks", lambda spans: (s3.put("bank.npy", npy(healthy)), read_blocks(spans))[1])
        assert "changed_during_scan" in verify_bank(url, execution=execution).finding_counts
    s3.put("bank.npy", damaged)  # it has its first ETag again
    assert verify_bank(url, execution=execution).zero_rows == 1
