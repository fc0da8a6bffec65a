import json
from itertools import count

import pytest

from inferaudit.compare.audit import compare_runs


@pytest.fixture
def add(tmp_path):
    """Writes a vLLM summary whose requests take about 2 s, and 100 output tokens."""
    numbers = count()

    def write(rate, served=None, ttft=200.0, concurrency=None, prompts=1000, prompt_tokens=300, **changes):
        served = served or rate
        result = {"model_id": "toy", "tokenizer_id": "toy", "backend": "vllm", "num_prompts": prompts}
        result |= {"request_rate": rate, "max_concurrency": concurrency, "duration": prompts / served}
        result |= {"completed": prompts, "failed": 0, "request_throughput": served, "output_throughput": 100 * served}
        result |= {"total_input_tokens": prompt_tokens * prompts, "total_output_tokens": 100 * prompts}
        result |= {"median_ttft_ms": ttft / 2, "p99_ttft_ms": ttft, "median_tpot_ms": 20.0}
        (tmp_path / f"{next(numbers)}.json").write_text(json.dumps(result | changes))

    return write


@pytest.fixture
def compare(tmp_path):
    return lambda **options: compare_runs(paths=[tmp_path], **{"slo": {"ttft_p99": 1000}} | options)
