"""vLLM's engine core in this process, on a virtual clock."""

import json
import os
import random
from collections import deque
from pathlib import Path
from unittest.mock import patch

from vllm import SamplingParams
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import Request

from inferaudit import recorder
from tests.recorder.executor import StandIn

MODEL = Path(__file__).parent / "model"


class Clock:
    def __init__(self):
        self.seconds = 1000.0

    def monotonic(self):
        return self.seconds

    def monotonic_ns(self):
        return round(self.seconds * 1e9)

    def sleep(self, seconds):
        self.seconds += seconds


def prompts(count, length):
    """Of about this length, and without a common prefix."""
    rng = random.Random(count)
    return [rng.choices(range(50_000), k=round(length * rng.uniform(0.8, 1.2))) for _ in range(count)]


class Engine:
    def __init__(self, folder, mns=8, mbbt=2048, *, overlap=True, log_stats=True, adjust=None, **options):
        """`adjust` changes vLLM's finished config, as its launcher would."""
        self.folder, self.clock, self.generated, self.sent = folder, Clock(), 0, 0
        config = EngineArgs(
            model=str(MODEL),
            served_model_name="tiny",
            skip_tokenizer_init=True,
            block_size=16,
            max_num_seqs=mns,
            max_num_batched_tokens=mbbt,
            **{"scheduler_cls": "inferaudit.recorder.Scheduler", **options},
        ).create_engine_config()
        if adjust:
            adjust(config)
        with patch.dict(os.environ, INFERAUDIT_STEPS_DIR=str(folder), STAND_IN_ASYNC=str(int(overlap))):
            self.core = EngineCore(config, StandIn, log_stats)
        self.core.model_executor.clock = self.clock
        self.scheduler = self.core.scheduler

    def add(self, prompt, output_tokens):
        self.sent += 1
        request = Request(
            request_id=f"private-{self.sent}",
            prompt_token_ids=prompt,
            sampling_params=SamplingParams(max_tokens=output_tokens, ignore_eos=True),
            pooling_params=None,
            arrival_time=self.clock.seconds,
            block_hasher=self.core.request_block_hasher,
        )
        self.core.add_request(request)
        return request

    @property
    def busy(self):
        return self.scheduler.has_requests() or bool(self.core.batch_queue)

    def step(self):
        outputs, executed = self.core.step_fn()
        self.core.post_step(executed)
        self.generated += sum(len(one.new_token_ids) for batch in (outputs or {}).values() for one in batch.outputs)

    def serve(self, prompts=(), rate=14, output_tokens=40):
        """Until every request has its answer."""
        due = deque((self.clock.seconds + index / rate, prompt) for index, prompt in enumerate(prompts))
        with patch.object(recorder, "monotonic_ns", self.clock.monotonic_ns):
            while due or self.busy:
                if not self.busy:
                    self.clock.seconds = max(self.clock.seconds, due[0][0])
                while due and due[0][0] <= self.clock.seconds:
                    self.add(due.popleft()[1], output_tokens)
                self.step()
        return self

    @property
    def stream(self):
        (path,) = self.folder.iterdir()
        return path

    def finish(self):
        """The header and the steps."""
        self.scheduler.shutdown()
        header, *steps = map(json.loads, self.stream.read_text().splitlines())
        return header, steps
