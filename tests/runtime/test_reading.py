import gzip
import os
from dataclasses import replace

import pyarrow as pa
import pytest

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.storage import expansion


@pytest.fixture(params=["local", "s3"])
def put(request, tmp_path):
    root = request.getfixturevalue("s3").url if request.param == "s3" else tmp_path

    def put(name, content):
        storage.write(f"{root}/{name}", [content])
        return storage.find(f"{root}/{name}")

    return put


def test_many_files_come_in_order_with_errors_in_their_place(put, monkeypatch):
    monkeypatch.setattr(expansion, "FLOOR_BYTES", 1000)
    contents = [b"%d" % number * number for number in range(20)]
    files = [put(f"{number}.txt", content) for number, content in enumerate(contents)]
    packed = [put("a.GZ", gzip.compress(b"one") * 2), put("a.zst", pa.compress(b"two", "zstd", asbytes=True))]
    bad = [put("cut.gz", gzip.compress(b"one")[:-3]), put("big.gz", gzip.compress(bytes(10**6))), put("gone", b"x")]
    storage.delete(bad[-1].uri)
    cut, big, gone, *read = storage.read_many(bad + packed + files)
    assert read == [b"oneone", b"two", *contents]
    assert (type(cut), type(big), type(gone)) == (DamagedFile, DamagedFile, InputError)
    assert "cut or corrupt" in str(cut) and "expands past" in str(big)


def test_a_changed_file_fails_the_read_unless_it_may_grow(put):
    file = put("a", b"before")
    put("a", b"beyond")
    if not file.has_exact_version:
        os.utime(file.uri, (0, 0))  # two writes may fall in one tick of the clock
    with pytest.raises(RunFailed, match="changed while"):
        list(storage.read_many([file]))
    file = put("a", b"before")
    put("a", b"before and after")
    assert list(storage.read_many([replace(file, growing=True)])) == [b"before"]


def test_ranges_come_in_order(put):
    content = bytes(range(40))
    file = put("a", content)
    spans = [(start, start + 3) for start in range(42, -1, -2)] + [(5, 5)]
    assert list(storage.read_ranges((file, *span) for span in spans)) == [content[a:b] for a, b in spans]
