import gzip
import pickle

import polars as pl
import pyarrow as pa
import pytest

from inferaudit.findings import EXAMPLES_PER_FILE, Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import JsonLines, Rule, Tally
from inferaudit.runtime.decode.shards import packed

SCHEMA = pa.schema({"n": pa.int64()})
SOUND = b'{"n": 1}\n{"n": 2}\n'
FILES = {
    "sound.jsonl": SOUND,
    "no_newline.jsonl": SOUND[:-1],
    "cut.jsonl": SOUND + b'{"n":',
    "rest_of_cut.jsonl": b"3}\n" + SOUND,
    "empty.jsonl": b"",
    "bom.jsonl": b"\xef\xbb\xbf" + SOUND.replace(b"\n", b"\r\n\r\n"),
    "only_bom.jsonl": b"\xef\xbb\xbf",
    "cr.jsonl": SOUND.replace(b"\n", b"\r"),
    "wrong_last.jsonl": SOUND + b'{"n": "3"}',
    "array.json": b'[\n{"n": 1}, {"n": "2"},\n\n{\n"n": 3}]\n',
    "empty_array.json": b"[]",
    "cut_array.json": b'[{"n": 1},\n{"n"',
    "sound.jsonl.gz": gzip.compress(SOUND),
    "cut.jsonl.gz": gzip.compress(SOUND)[:-9],
    "long.jsonl": SOUND + b" " * 5000 + SOUND,
    "deep.jsonl": b'{"z": [[[[1]]]]}\n' + SOUND,
    "junk.jsonl": b"junk\n" * 9 + SOUND,
}


def read(reader, pack):
    tallies = [Tally(shard.file.path) for shard in pack]
    frames = list(reader.frames(pack, tallies))
    return pl.concat(frames).rows(named=True) if frames else [], tallies


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return [shard for pack in packed([storage.find(str(folder / name)) for name in contents], 2**25) for shard in pack]


@pytest.mark.parametrize("bad_limit", [20_000, 5])
@pytest.mark.parametrize("with_row", [False, True])
def test_files_read_together_give_what_each_gives_alone(tmp_path, monkeypatch, with_row, bad_limit):
    monkeypatch.setattr(records, "MAX_BAD_LINES", bad_limit)
    reader, pack = JsonLines(SCHEMA, max_line=4096, max_nesting=3, with_row=with_row), write(tmp_path, FILES)
    alone = [read(reader, [shard]) for shard in pack]
    rows, tallies = read(reader, pack)
    assert rows == [row | {"source": source} for source, (own, _) in enumerate(alone) for row in own]
    assert tallies == [tally for _, (tally,) in alone]
    assert [tally.cut_line for tally in tallies if tally.cut_line] == [3]
    assert tallies[-1].given_up == (bad_limit == 5)
    assert pickle.loads(pickle.dumps(tallies)) == tallies


def test_small_files_are_decoded_as_one_block(tmp_path, monkeypatch):
    blocks, decode = [], records.decode
    monkeypatch.setattr(records, "decode", lambda block, *rest: blocks.append(block) or decode(block, *rest))
    read(JsonLines(SCHEMA), write(tmp_path, {"a": SOUND[:-1], "b.gz": gzip.compress(SOUND), "c": b'[{"n": 1}]'}))
    assert blocks == [2 * SOUND + b'{"n": 1}\n']


def test_broken_rules_are_counted_for_each_file():
    frame = pl.DataFrame({"source": [0] * 30 + [2, 2], "line": [*range(1, 31), 1, 2], "n": [-1] * 30 + [1, -2]})
    rules, tallies = [Rule("negative", pl.col("n") < 0, pl.format("n is {}", "n"))], [Tally(path) for path in "abc"]
    assert records.accept(frame, rules, tallies).rows() == [(2, 1, 1)]
    assert [(t.rejected, t.findings.counts().get("negative")) for t in tallies] == [(30, 30), (0, None), (1, 1)]
    assert [finding.line for finding in tallies[0].findings.listed()] == list(range(1, EXAMPLES_PER_FILE + 1))
    assert [(f.path, f.line, f.message) for f in tallies[2].findings.listed()] == [("c", 2, "n is -2")]
    assert tallies[1].findings == Findings()
