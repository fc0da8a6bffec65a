"""Synthetic trial records, with a planted quality for each method and a planted break-even point."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

# Quality, build and warm cost in ms, and payload in bytes. Against A1, B2 pays from 1140 / 150 = 7.6 uses.
METHODS = {
    "A0": (0.30, 1, 60, 0),
    "A1": (0.80, 10, 400, 40_000),
    "A4": (0.60, 2400, 150, 3_000),
    "B2": (0.85, 1150, 250, 9_000_000),
    "B4": (0.50, 1300, 260, 4_000_000),
}


def write_attempts(path: Path, questions: int, seed: int = 0) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(attempt) + "\n" for attempt in _attempts(random.Random(seed), questions))


def _attempts(rng: random.Random, questions: int) -> Iterator[dict[str, Any]]:
    time, ease = datetime(2026, 9, 1, tzinfo=UTC), 0.0
    for question in range(questions):
        ease = ease if question % 5 else rng.uniform(-0.14, 0.14)  # of the document
        for method in METHODS:
            for attempt in range(1, 3 if rng.random() < 0.1 else 2):
                time += timedelta(milliseconds=700)
                yield {
                    "experiment_id": "synthetic",
                    "trial_id": f"{method}-{question}",
                    "attempt_id": attempt,
                    "timestamp_utc": time.isoformat(),
                    "run_group_id": f"main:{method}",
                    "method_id": method,
                    "task_family": "ledger",
                    "split": "test",
                    "document_id": f"d{question // 5}",
                    "cluster_id": f"d{question // 5}",
                    "question_id": f"q{question}_lookup",
                    "sender_model_revision": "synthetic/small-1b@0000000",
                    "receiver_model_revision": "synthetic/large-8b@0000000",
                    "reuse_count": rng.choice((1, 4, 16)),
                    "cost_with_source": rng.choice(("unpriced", {"usd": 0.002, "source": "list"})),
                    "evidence_artifact": rng.choice((None, "evidence/x.json")),
                    **(_success(rng, method, ease) if attempt > 1 or rng.random() > 0.03 else _FAILURE),
                }


_FAILURE: dict[str, Any] = {"status": "error", "error_code": "OOM", "task_scores": None, "timing_spans": {}}


def _success(rng: random.Random, method: str, ease: float) -> dict[str, Any]:
    quality, build, warm, payload = METHODS[method]
    builds = {"encode_ms": 1.0} if method < "B" else {"doc_prefill_ms": 0.7, "compress_ms": 0.2, "serialize_ms": 0.1}
    warms = {"receiver_prefill_ms": 0.5, "ttft_ms": 0.2, "decode_ms": 0.3}
    means = {name: build * share for name, share in builds.items()} | {name: warm * s for name, s in warms.items()}
    correct = float(rng.random() < quality + ease)
    return {
        "status": "success",
        "error_code": None,
        "serialized_payload_bytes": payload,
        "task_scores": {"correct": correct, "em": correct, "f1": round(rng.random(), 3)},
        "timing_spans": {name: round(mean * rng.uniform(0.9, 1.1), 2) for name, mean in means.items()},
        "compression_config": {"bits": 4, "keep_frac": 0.25, "codec": "pack"} if method == "B2" else None,
    }
