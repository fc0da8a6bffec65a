"""Regrouping exchange files changes where tables are, and never what a key gets."""

import random
from array import array

import pyarrow as pa
import pytest

from inferaudit import Execution
from inferaudit.runtime.execute import regroup
from inferaudit.runtime.execute.exchange import ExchangeFile
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Keyed, Task
from inferaudit.runtime.execute.worker import store


def tables_of(number, keys):
    return Keyed(None, {key: pa.table({"task": [number], "line": [1]}) for key in keys})


def first_stage(runner, keys_by_task):
    tasks = [Task(f"{n}", tables_of, (n, keys), size=1) for n, keys in enumerate(keys_by_task)]
    return runner.shuffle("", tasks)[1]


@pytest.mark.parametrize("seed", range(6))
def test_each_key_keeps_its_tables_their_order_and_their_lines(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(regroup, "FILE_BYTES", rng.choice([60_000, 10**9]))
    keys = [("key", n) for n in range(rng.choice([5, 40]))]
    keys_by_task = [rng.sample(keys, rng.choice([0, 1, len(keys) // 2, len(keys)])) for _ in range(70)]
    with start(Execution(shard_size=rng.choice([1, 1, 200_000]))) as runner:
        shuffle = first_stage(runner, keys_by_task)
        shuffle.lines_before = array("q", range(0, 700, 10))
        in_ranges = {rng.choice(shuffle.segments).location}
        rewritten = []
        for run in regroup.runs_of(shuffle.segments, lambda location: location not in in_ranges):
            files = [(one.first_task - run[0].first_task, ExchangeFile(one.location)) for one in run]
            parts = regroup.rewrite(files, shuffle.key_ranges(), regroup.part_count(run))
            rewritten.append((run, [store(f"{tmp_path}/{len(rewritten)}-{n}", part) for n, part in enumerate(parts)]))
        assert any(parts for _, parts in rewritten)
        assert all(len(parts) <= len(run) for run, parts in rewritten)
        shuffle.regroup(rewritten)
        for key in shuffle:
            expected = [{"task": n, "line": 10 * n + 1} for n, own in enumerate(keys_by_task) if key in own]
            assert pa.concat_tables(shuffle[key].load()).to_pylist() == expected


@pytest.mark.parametrize(
    ("keys_of", "worth_it"),
    [(lambda n: range(20), True), (lambda n: range(2), False), (lambda n: range(10 * n, 10 * n + 30), False)],
    ids=["many keys in every file", "few keys", "each key in a few files"],
)
def test_only_keys_that_span_many_files_are_worth_regrouping(keys_of, worth_it):
    with start(Execution(shard_size=1)) as runner:
        assert first_stage(runner, [list(keys_of(n)) for n in range(40)]).widely_shared() == worth_it
