import random

import pytest

from inferaudit.runtime.execution import Execution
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
