import gzip
import random

import pyarrow as pa
import pytest

from inferaudit.errors import RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.shards import cut, line_blocks

SCHEMA = pa.schema({"n": pa.int64()})


def test_every_line_belongs_to_one_shard(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        content = b"".join(b"x" * rng.choice([0, 1, 5, 60]) + b"\n" for _ in range(20)) + rng.choice([b"", b"end"])
        (path := tmp_path / "lines").write_bytes(content)
        shards = cut(storage.find(str(path)), rng.randrange(1, 90))
        blocks = [block for shard in shards for block in line_blocks(shard)]
        assert b"".join(blocks) == content
        assert all(block.endswith(b"\n") for block in blocks[:-1])


def read(path, shard_size):
    tallies = []
    for shard in cut(storage.find(str(path)), shard_size):
        tallies.append(records.Tally(str(path)))
        list(records.JsonLines(SCHEMA).frames([shard], tallies[-1:]))
    for later in tallies[1:]:
        tallies[0].merge(later)
    return tallies[0]


@pytest.mark.parametrize("shard_size", [3, 20, 1000])
def test_line_numbers_are_absolute_and_every_record_is_counted(tmp_path, shard_size):
    (path := tmp_path / "a.jsonl").write_text('{"n": 1}\n\n{"n": 2}\noops\n{"n": 3}\n{"n"')
    tally = read(path, shard_size)
    assert (tally.read, tally.accepted, tally.rejected) == (5, 3, 2)
    assert [(f.code, f.line) for f in tally.damage().listed()] == [("malformed_line", 4), ("cut_line", 6)]


def test_cut_gzip_is_a_finding(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n' * 1000)[:-12])
    assert read(path, 10).findings.error_codes() == ["unreadable_file"]


def test_a_file_that_changes_after_the_plan_fails_the_run(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"n": 1}\n')
    (shard,) = cut(storage.find(str(path)), 100)
    path.write_text('{"n": 22}\n')
    with pytest.raises(RunFailed, match="changed while"):
        list(records.JsonLines(SCHEMA).frames([shard], [records.Tally("a")]))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def chunks():
        yield b"half"
        raise KeyboardInterrupt

    (path := tmp_path / "out.json").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        storage.write(str(path), chunks())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.json", "old")]
