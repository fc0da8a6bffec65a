"""Results in vLLM's format, from a simulated server whose costs the tests know."""

import json
import math

import numpy as np

from inferaudit.predict.model.scheduler import ClientLoad, Costs, Server, replay

COSTS = Costs(0.015, 1e-4, 100, 5e-5, 1e-7, 2e-9, 0.001, 2e-7, 0.005, 0.001)
PROMPT, ANSWER = 200, 30


def result(rate, requests=60, mns=8, mbbt=2048, concurrency=None, seed=0, prompt=PROMPT, answer=ANSWER):
    gaps = np.random.default_rng(seed).exponential(size=requests).cumsum()
    load = ClientLoad(
        (gaps / gaps[-1] * requests / rate).tolist(), [prompt] * requests, [answer] * requests, concurrency
    )
    sent, first, last = map(np.array, replay(load, Server(mns, mbbt, None), COSTS)[:3])
    document = {
        "date": "20260101-120000",
        "backend": "openai",
        "model_id": "org/model",
        "tokenizer_id": "org/model",
        "num_prompts": requests,
        "request_rate": "inf" if rate == math.inf else rate,
        "burstiness": 1.0,
        "max_concurrency": concurrency,
        "duration": last.max(),
        "completed": requests,
        "failed": 0,
        "total_input_tokens": requests * prompt,
        "total_output_tokens": requests * answer,
        "request_throughput": requests / last.max(),
        "output_throughput": requests * answer / last.max(),
        "max_num_seqs": mns,
        "max_num_batched_tokens": mbbt,
    }
    for name, seconds in {"ttft": first - sent, "tpot": (last - first) / (answer - 1), "e2el": last - sent}.items():
        statistics = {"mean": seconds.mean(), "median": np.median(seconds), "std": seconds.std()}
        statistics["p99"] = np.percentile(seconds, 99)
        document |= {f"{statistic}_{name}_ms": 1000 * value for statistic, value in statistics.items()}
    return document


def write_result(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result(*arguments, **options)))
    return path
