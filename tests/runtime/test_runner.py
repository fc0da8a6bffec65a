import pickle
import struct
import zlib

import pyarrow as pa
import pytest

from inferaudit import Execution, RunFailed
from inferaudit.runtime import checkpoints, storage
from inferaudit.runtime.runner import Runner, _batched, start
from inferaudit.runtime.tasks import Keyed, Task, keyed_task
from inferaudit.runtime.worker import Call, execute


def split(file):
    values = [int(word) for word in storage.read_range(file.uri, 0, file.size).split()]
    return Keyed(len(values), {odd: pa.table({"v": [v for v in values if v % 2 == odd]}) for odd in (0, 1)})


def gather(tables):
    return [value for table in tables for value in table["v"].to_pylist()]


def two_stages(folder, execution):
    with start(execution) as runner:
        held = runner.map_keyed("", [Task(f.path, split, (f,), f.size) for f in storage.list_files(str(folder))])
        values = runner.map("", [keyed_task("", gather, [h.inputs[odd] for h in held]) for odd in (0, 1)])
        return values, runner.computed


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for index in range(3):
        (folder / str(index)).write_text(f"{2 * index} {2 * index + 1}")
    return folder


@pytest.mark.parametrize("workers", [1, 3])
def test_the_second_stage_gets_its_key_in_plan_order(folder, workers):
    assert two_stages(folder, Execution(workers=workers)) == ([[0, 2, 4], [1, 3, 5]], 5)


def test_finished_shards_are_reused_unless_their_input_changed_or_they_are_damaged(folder, tmp_path):
    execution = Execution(work_dir=tmp_path / "work")
    first, _ = two_stages(folder, execution)
    assert two_stages(folder, execution) == (first, 0)

    for path in (tmp_path / "work/shards").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert two_stages(folder, execution) == (first, 5)

    (folder / "1").write_text("8 9")
    assert two_stages(folder, execution) == ([[0, 8, 4], [1, 9, 5]], 3)


def test_a_checkpoint_holds_data_only(tmp_path):
    index = pickle.dumps((print, {}))
    (path := tmp_path / "shard").write_bytes(struct.pack("<IQ", zlib.crc32(index), len(index)) + index)
    assert checkpoints.load(str(path)) is None


def test_a_missing_shard_fails_the_run():
    class Forgetful:
        workers = 1

        def run(self, batches):
            for index, batch in enumerate(batches[:-1]):
                yield index, [execute(call)[0] for call in batch]

    with pytest.raises(RunFailed, match="shard 2"):
        Runner(Execution(), Forgetful()).map("", [Task(f"shard {n}", abs, (n,)) for n in range(3)])


def test_small_files_share_tasks():
    calls = [Call(Task("", abs, (n,), 1000), None, False) for n in range(100_000)]
    batches = _batched(calls, 32 * 2**20, 2)
    assert len(batches) < 300
    assert [call for batch in batches for call in batch] == calls
