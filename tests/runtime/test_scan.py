"""The scan gives a job the same rows and line numbers however the files are cut or packed."""

from dataclasses import dataclass

import pyarrow as pa
import pytest

from inferaudit import Execution
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import JsonLines
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.scan import Partial, scan
from inferaudit.runtime.execute.tasks import keyed_task

LINES = {"a": 3, "b": 400, "c": 5, "d": 1}


@dataclass
class Last:
    line: int

    def move_lines(self, by):
        self.line += by

    def merge(self, later):
        self.line = later.line


def summarise(frame, sources):
    own = {sources.contexts[n]: rows for (n,), rows in frame.partition_by("source", as_dict=True).items()}
    return Partial(
        {name: Last(rows["line"][-1]) for name, rows in own.items()}, {n: r.to_arrow() for n, r in own.items()}
    )


def pairs(tables):
    return [(row["n"], row["line"]) for table in tables for row in table.to_pylist()]


@pytest.mark.parametrize("absolute_lines", [False, True])
@pytest.mark.parametrize("shard_size", [7, 301, 2**25])
def test_lines_are_absolute_in_tallies_summaries_and_tables(tmp_path, shard_size, absolute_lines):
    for name, lines in LINES.items():
        text = "".join(f'{{"n": {n}}}\n' if n != 333 else "{\n" for n in range(1, lines + 1))
        (tmp_path / name).write_text(text)
    files, reader = storage.list_files(str(tmp_path)), JsonLines(pa.schema({"n": pa.int64()}))
    with start(Execution(shard_size=shard_size)) as runner:
        names = {file.path: file.name for file in files}
        found = scan(runner, "", files, reader, summarise, contexts=names, absolute_lines=absolute_lines)
        rows = runner.map("", [keyed_task(name, pairs, [found.shuffle[name]]) for name in LINES])
    assert rows == [[(n, n) for n in range(1, lines + 1) if n != 333] for lines in LINES.values()]
    assert {name: last.line for name, last in found.summaries.items()} == LINES
    assert [(tally.lines, tally.read) for tally in found.tallies.values()] == [(n, n) for n in LINES.values()]
    assert [finding.line for finding in found.tallies[files[1].path].findings.listed()] == [333]
