"""Simulated `vllm bench serve` summaries of one server at several request rates, the highest of which overloads it."""

from __future__ import annotations

import io
import json
import random
from pathlib import Path
from typing import Any

import numpy as np

from inferaudit.samples.sweep import KV_TOKENS, SimulatedServer, outcome, workload

RATES = (8, 16, 24, 32)
_MNS, _MBBT, _SECONDS = 64, 2048, 20


def write_rates(folder: Path) -> None:
    folder.mkdir()
    for rate in RATES:
        (folder / f"rate{rate}.json").write_text(json.dumps(_summary(rate), indent=1))


def _summary(rate: int) -> dict[str, Any]:
    requests = workload(seed=0, repetition=1, duration=_SECONDS, rate=rate, max_output=120)
    scale = len(requests) / rate / requests[-1].arrival_s  # vLLM's client also scales arrivals to the exact rate
    for request in requests:
        request.arrival_s, request.cached = request.arrival_s * scale, 0
    server = SimulatedServer(_MNS, _MBBT, KV_TOKENS, random.Random(rate), io.StringIO())
    server.serve(requests, _SECONDS)
    rows, seconds = [outcome(request, 0) for request in requests], server.now_ns / 1e9
    prompts, outputs, ttft, tpot = (
        np.array([row[key] for row in rows]) for key in ("input_tokens", "output_tokens", "ttft_ms", "tpot_ms")
    )
    summary: dict[str, Any] = {
        "backend": "vllm",
        "model_id": "simulated/model",
        "tokenizer_id": "simulated/model",
        "max_num_seqs": _MNS,
        "max_num_batched_tokens": _MBBT,
        "request_rate": rate,
        "num_prompts": len(rows),
        "completed": len(rows),
        "failed": 0,
        "duration": seconds,
        "total_input_tokens": int(prompts.sum()),
        "total_output_tokens": int(outputs.sum()),
        "request_throughput": len(rows) / seconds,
        "output_throughput": float(outputs.sum() / seconds),
    }
    for name, values in (("ttft", ttft), ("tpot", tpot), ("e2el", ttft + tpot * (outputs - 1))):
        figures = {"mean": values.mean(), "median": np.median(values), "p99": np.percentile(values, 99)}
        summary |= {f"{statistic}_{name}_ms": float(value) for statistic, value in figures.items()}
    return summary
