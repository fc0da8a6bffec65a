import gzip

import pyarrow as pa
import pytest

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.decode.shards import cut, line_blocks
from tests.runtime.test_shards import read


def archive(tmp_path, codec, unit):
    """A good line, then 256 MiB or more of `unit`."""
    path = tmp_path / {"gzip": "a.jsonl.gz", "zstd": "a.jsonl.zst"}[codec]
    first, more = (pa.compress(text, codec, asbytes=True) for text in (b'{"n": 1}\n', unit * (2**22 // len(unit))))
    path.write_bytes(first + more * (512 if codec == "zstd" else 64))
    return path


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
@pytest.mark.parametrize(
    ("unit", "code", "limit"),
    [
        (b"x", "line_too_long", "16,777,216 bytes"),
        (b"junk\n", "too_many_bad_lines", "20,000"),
        (b" \n", "unreadable_file", "1,000,000 lines"),
        (b" " * 2**20 + b"\n", "unreadable_file", "67,108,864 bytes"),
    ],
    ids=["endless", "junk", "blank", "wide"],
)
def test_reading_stops_at_a_limit_and_names_it(tmp_path, codec, unit, code, limit):
    tally = read(archive(tmp_path, codec, unit), 2**20)
    (finding,) = [finding for finding in tally.findings.listed() if finding.code == code]
    assert f"limit of {limit}" in finding.message
    assert finding.line == 2 if unit == b"x" else 2 < finding.line <= 10**6
    assert tally.accepted == 1


def test_a_document_may_not_expand_without_bound(tmp_path):
    with pytest.raises(DamagedFile, match=r"a.jsonl.zst:2: .* limit of 67,108,864 bytes"):
        read_text(storage.find(str(archive(tmp_path, "zstd", b" "))))


def test_short_compressed_lines_come_whole_in_bounded_blocks(tmp_path):
    content = b"".join(b"%d\n" % n for n in range(700_000)) + b"end"
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(content, 1))
    blocks = list(line_blocks(*cut(storage.find(str(path)), 1)))
    assert b"".join(blocks) == content
    assert all(block.endswith(b"\n") and block.count(b"\n") <= 2**16 for block in blocks[:-1])


def test_line_numbers_stay_true_after_a_shard_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "BLOCK_BYTES", 50)
    monkeypatch.setattr(storage.reading, "BLOCK_BYTES", 50)
    monkeypatch.setattr(records, "MAX_BAD_LINES", 3)
    (path := tmp_path / "a.jsonl").write_text("junk\n" * 50 + '{"n": 1}\n' * 50 + '{"n": "x"}\n')
    lines = {finding.code: finding.line for finding in read(path, 400).findings.listed()}
    assert (lines["too_many_bad_lines"], lines["wrong_type"]) == (10, 101)
