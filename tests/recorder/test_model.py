"""Given the same arrivals and step times, predict's model schedules the steps that vLLM does."""

import random
from collections import deque

import pytest

from inferaudit.predict.model.scheduler import ClientLoad, Costs, Server, replay
from tests.recorder.rig import Engine

STAND_IN = Costs(0.02, 0.00003, 0, 0.00005, 0, 0, 0, 0, 0, 0)
# MNS, MBBT, KV blocks, requests a second, and the limit that this reaches.
SERVERS = [(32, 2048, None, 3, None), (8, 2048, None, 20, "mns"), (64, 128, None, 20, "mbbt")]
SERVERS += [(32, 512, 150, 10, "kv"), (32, 96, 70, 1000, "kv"), (6, 200, 60, 5, "kv")]


def served(engine, load):
    """Returns the tokens of each step, when each request ended, and the number of preemptions."""
    tokens, ended, schedule, rng = [], {}, engine.scheduler.schedule, random.Random(0)

    def counted(*arguments):
        output = schedule(*arguments)
        tokens.extend(filter(None, [output.total_num_scheduled_tokens]))
        return output

    engine.scheduler.schedule, engine.clock.seconds = counted, 0.0
    due, requests = deque(zip(*load[:3], strict=True)), []
    while due or engine.busy:
        if not engine.busy:
            engine.clock.seconds = max(engine.clock.seconds, due[0][0])
        while due and due[0][0] <= engine.clock.seconds:
            _, prompt, answer = due.popleft()
            requests.append(engine.add(rng.choices(range(50_000), k=prompt), answer))
        engine.step()
        for number, request in enumerate(requests):
            if request.is_finished():
                ended.setdefault(number, engine.clock.seconds)
    return tokens, [ended[number] for number in range(len(requests))], sum(r.num_preemptions for r in requests)


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize(("mns", "mbbt", "blocks", "rate", "limit"), SERVERS)
def test_the_same_steps(tmp_path, overlap, mns, mbbt, blocks, rate, limit):
    rng, due = random.Random(mns + mbbt), [0.0]
    while len(due) < 80:
        due.append(due[-1] + rng.expovariate(rate))
    load = ClientLoad(
        due, [rng.randint(1, 500) for _ in due], [rng.choice([1, 2, rng.randint(3, 200), 90]) for _ in due]
    )
    # vLLM keeps one block back.
    cache = {"num_gpu_blocks_override": blocks + 1, "max_model_len": 720} if blocks else {}
    engine = Engine(tmp_path, mns, mbbt, overlap=overlap, enable_prefix_caching=False, **cache)
    tokens, ended, preemptions = served(engine, load)

    model = replay(load, Server(mns, mbbt, blocks, 16, overlap), STAND_IN)
    assert [decodes + prefill for count, _, decodes, prefill, *_ in model.steps for _ in range(count)] == tokens
    assert model.last_s == pytest.approx(ended, abs=1e-6)
    assert (model.preemptions, preemptions > 0) == (preemptions, limit == "kv")
    assert limit in {step[-1] for step in model.steps}
