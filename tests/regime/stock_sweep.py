"""Writes stock sweeps so small that every figure can be worked out by hand."""

import json
from contextlib import contextmanager

from inferaudit import audit_regime

REQUESTS, PROMPT, STEPS, DURATION_S = 20, 10, 10, 2.0
# Limits -> good requests in each repetition. MNS binds at 8, and MBBT at 192.
ONE_REGIME = {(8, 2048): [4], (32, 2048): [20], (8, 4096): [4]}
CROSSED = ONE_REGIME | {(32, 192): [4], (64, 192): [4]}
# One server of the real sample.
STREAM = "steps/steps-32650-dp0.jsonl"
RESULTS = "SERVE--max_num_seqs=8-max_num_batched_tokens=2048"


class Sweep:
    def __init__(self, root, design=ONE_REGIME):
        self.root, self.clock_s = root, 100
        (root / "steps").mkdir(parents=True)
        for (mns, mbbt), goods in design.items():
            self.serve(mns, mbbt, goods)

    def result(self, mns, mbbt, number=0, tag=""):
        return self.root / f"SERVE--{mns}-{mbbt}{tag}" / f"run={number}.json"

    def stream(self, mns, mbbt, tag=""):
        return self.root / "steps" / f"steps-{mns}-{mbbt}{tag}.jsonl"

    def serve(self, mns, mbbt, goods, tag="", **swept):
        """One server: a run per entry of `goods`, long pauses between them, and a last step that is idle."""
        steps = []
        for number, good in enumerate(goods):
            self.clock_s += 10
            path = self.result(mns, mbbt, number, tag)
            path.parent.mkdir(exist_ok=True)
            labels = {"run_number": number, "max_num_seqs": mns, "max_num_batched_tokens": mbbt}
            path.write_text(json.dumps(_result(self.clock_s, good) | labels | swept))
            running, decode = min(mns, 16), 172 if mbbt == 192 else 4
            steps += [_step(self.clock_s + index / 10, running, 20, decode) for index in range(STEPS)]
        steps.append(_step(self.clock_s + 1.5, 0, 0, 0))
        header = {"record_type": "header", "schema": "inferaudit-steps-v1", "dp_rank": 0}
        header |= {"mns": mns, "mbbt": mbbt, "effective_mns": mns, "effective_mbbt": mbbt}
        write_lines(self.stream(mns, mbbt, tag), [header, *numbered(steps)])

    def audit(self, **settings):
        return audit_regime(self.root, **settings)


def _result(start_s, good):
    ttfts = [0.1] * good + [0.9] * (REQUESTS - good)
    return {
        "model_id": "m",
        "tokenizer_id": "m",
        "request_rate": 10.0,
        "duration": DURATION_S,
        "completed": REQUESTS,
        "failed": 0,
        "total_input_tokens": REQUESTS * PROMPT,
        "request_goodput": good / DURATION_S,
        "input_lens": [PROMPT] * REQUESTS,
        "output_lens": [5] * REQUESTS,
        "ttfts": ttfts,
        "latencies": [ttft + 0.2 for ttft in ttfts],
        "start_times": [start_s + index / 100 for index in range(REQUESTS)],
        "errors": [""] * REQUESTS,
    }


def _step(submit_s, running, prefill, decode):
    """Each lasts 150 ms and the next is submitted after 100, as under async scheduling."""
    return {
        "submit_mono_ns": round(submit_s * 1e9),
        "complete_mono_ns": round(submit_s * 1e9) + 150_000_000,
        "model_executed": running > 0,
        "queues": {"running": running, "waiting": 3 if running == 8 or prefill + decode == 192 else 0, "deferred": 0},
        "prefill_tokens": prefill,
        "decode_tokens": decode,
        "prefill_requests": prefill // PROMPT,
        "chunked_prefill": {"first": 0, "middle": 0, "final": 0, "unsplit": prefill // PROMPT, "tokens": prefill},
        "kv": {"usage": 0.5},
        "preemptions": 0,
        "prefix": {"local": {"queries": prefill, "hits": 0}},
    }


def numbered(steps):
    return [step | {"step_index": index} for index, step in enumerate(steps)]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@contextmanager
def editing(path):
    """The file's records, written back afterwards. A result is a file of one record."""
    records = read_lines(path)
    yield records
    write_lines(path, records)


def update(path, **keys):
    """Change a result, or a stream's header."""
    with editing(path) as records:
        records[0].update(keys)
