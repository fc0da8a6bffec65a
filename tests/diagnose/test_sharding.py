import random

import pytest

from inferaudit.diagnose.audit import diagnose_queues
from inferaudit.runtime.execute.execution import Execution
from tests.diagnose import inputs


def random_log(rng):
    second, lines = 0, []
    for _ in range(150):
        second += rng.choice([0, 0, 0, 0, 1, 1, 40, -2])
        running, waiting, rank = rng.choice([3, 7, 8]), rng.choice([0, 0, 5]), rng.randrange(2)
        choices = {
            "a-1 | " + inputs.started(second, rng.choice([8, 16]), 512): 1,
            "a-1 | " + inputs.periodic(second, running, waiting, rng.uniform(0, 99), rng.choice([0, 9]), 0, rank): 8,
            "a-1 | " + inputs.iteration(second, running, rng.choice([50, 512]), rank): 30,
            "b-1 | " + inputs.sglang(second, inputs.SGLANG_LIMITS): 1,
            "b-1 | " + inputs.prefill(second, 8 * running, waiting=waiting): 5,
            "b-1 | " + inputs.decode(second, 8 * running, waiting): 5,
            "Decode batch, torn": 1,
            "": 1,
        }
        lines += rng.choices(list(choices), list(choices.values()))
    return lines


def random_stream(rng):
    steps = [
        inputs.step(n, rng.choice([2, 8]), rng.choice([0, 4]) * (n // 40 % 2), 0, rng.choice([0, 512]), rng.random())
        for n in range(150)
    ]
    return [inputs.header(), *steps]


@pytest.mark.parametrize("make", [random_log, random_stream])
@pytest.mark.parametrize("seed", range(3))
def test_shard_size_changes_nothing(tmp_path, make, seed):
    lines = make(rng := random.Random(seed))
    whole = inputs.diagnose(tmp_path, lines)
    assert any(engine.episodes for engine in whole.engines)
    execution = Execution(shard_size=rng.randrange(900, 4000), work_dir=tmp_path / "work")
    for _ in ("computed", "from checkpoints"):
        assert inputs.diagnose(tmp_path, lines, execution=execution) == whole


@pytest.mark.parametrize("shard_size", [5000, 150_000, 2**25])
def test_logs_that_are_read_together_do_not_mix(tmp_path, shard_size):
    rng = random.Random(0)
    contents = [random_log(rng), inputs.samples(), random_stream(rng), random_log(rng), random_log(rng)]
    paths = [tmp_path / f"{n}.log" for n in range(len(contents))]
    for path, lines in zip(paths, contents, strict=True):
        path.write_text("".join(f"{line}\n" for line in lines))
    (tmp_path / "0.notes").write_text("no scheduler line\n")
    (tmp_path / "1.weights").write_bytes(bytes(100))
    alone = [diagnose_queues(path) for path in paths]
    together = diagnose_queues(tmp_path, execution=Execution(shard_size=shard_size))
    # Only the advice may differ: it points to a step stream, if one is among the inputs.
    assert [engine.model_dump(exclude={"advice"}) for engine in together.engines] == [
        engine.model_dump(exclude={"advice"}) for report in alone for engine in report.engines
    ]
    assert sorted(map(str, together.findings)) == sorted(str(found) for report in alone for found in report.findings)
    assert len({found.path for found in together.findings}) > 1
