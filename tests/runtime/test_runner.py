import pyarrow as pa
import pytest

from inferaudit import Execution, RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.execute.exchange import ExchangeFile, encode
from inferaudit.runtime.execute.runner import Runner, batch_ranges, start
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task
from inferaudit.runtime.execute.worker import run_batch, store


def split(file):
    values = [int(word) for word in storage.read_range(file.uri, 0, file.size).split()]
    return Keyed(len(values), {odd: pa.table({"v": [v for v in values if v % 2 == odd]}) for odd in (0, 1)})


def gather(tables):
    return [value for table in tables for value in table["v"].to_pylist()]


def two_stages(folder, execution):
    with start(execution) as runner:
        _, shuffle = runner.shuffle("", [Task(f.path, split, (f,), f.size) for f in storage.list_files(str(folder))])
        values = runner.map("", [keyed_task("", gather, [shuffle[odd]]) for odd in (0, 1)])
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


def test_results_are_reused_however_they_were_batched(folder, tmp_path):
    for index in range(4, 40):
        (folder / str(index)).write_text(f"{2 * index} {2 * index + 1}")
    two_stages(folder, Execution(workers=1, work_dir=tmp_path / "work"))
    assert len(list((tmp_path / "work/shards").iterdir())) < 10
    (folder / "3").write_text("6 7")
    (folder / "17").unlink()
    fresh, _ = two_stages(folder, Execution())
    assert two_stages(folder, Execution(workers=3, work_dir=tmp_path / "work")) == (fresh, 3)


def test_a_checkpoint_holds_data_only(tmp_path):
    stored = store(str(tmp_path / "shard"), encode([bytes(20)], [print], [{}]))
    assert ExchangeFile(stored).checked_values(stored.size) is None


def test_a_missing_shard_fails_the_run():
    class Forgetful:
        workers = shards_per_batch = 1

        def run(self, batches):
            for index, batch in enumerate(batches[:-1]):
                yield index, [results for results, _ in run_batch(batch)]

    with pytest.raises(RunFailed, match="shard 2"):
        Runner(Execution(), Forgetful()).map("", [Task(f"shard {n}", abs, (n,)) for n in range(3)])


@pytest.mark.parametrize(("size", "workers", "most"), [(1000, 2, 40), (2**25, 2, 1700), (2**25, 800, 16_000)])
def test_batches_are_large_at_first_and_leave_every_worker_some(size, workers, most):
    ranges = batch_ranges([Task("", abs, (), size)] * 100_000, 2**25, workers, 64)
    assert 4 * workers <= len(ranges) < most
    assert [n for own in ranges for n in range(100_000)[own]] == list(range(100_000))
    assert (ranges[-1].stop - ranges[-1].start) * size <= 2**25
