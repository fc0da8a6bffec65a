"""Write a simulated sweep in the pilot layout of docs/reference/regime.md.

A continuous-batching scheduler with chunked prefill serves Poisson arrivals on a
virtual clock. The figures are simulated: use them for demos, tests and benchmarks only.

    python -m inferaudit.samples.sweep OUT --duration 20      # 5 sessions, 13 MB
    python -m inferaudit.samples.sweep OUT --duration 1800    # 875 MB
"""

from __future__ import annotations

import argparse
import hashlib
import json
import random
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

TTFT_SLO_MS, TPOT_SLO_MS = 1000.0, 60.0
DRAIN_S = 20
_FIRST_ARRIVAL_S = 0.01
CONFIGS = {
    "a_base": (16, 2048),
    "a_mbbt": (16, 8192),
    "shared": (64, 2048),
    "b_base": (64, 256),
    "b_mns": (128, 256),
}
REGIMES = {
    "A": {"source": "a_base", "actions": {"mns": "shared", "mbbt": "a_mbbt"}},
    "B": {"source": "b_base", "actions": {"mns": "b_mns", "mbbt": "shared"}},
}


@dataclass
class Request:
    id: str
    arrival_s: float
    prompt: int
    output: int
    cached: int
    computed: int = 0
    generated: int = 0
    first_ns: int | None = None
    last_ns: int | None = None


def digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def workload(seed: int, repetition: int, duration: float, rate: float, max_output: int) -> list[Request]:
    rng = random.Random(f"{seed}/{repetition}")
    requests: list[Request] = []
    at = _FIRST_ARRIVAL_S
    while at < duration:
        prompt = min(6000, 32 + int(rng.lognormvariate(6.5, 0.6)))
        cached = 16 * rng.randrange(prompt // 64 + 1)
        output = rng.randint(max_output // 3, max_output)
        requests.append(Request(f"r{repetition}-{len(requests)}", at, prompt, output, cached))
        at += min(0.5, rng.expovariate(rate))
    return requests


def serve(
    out: TextIO,
    step: int,
    start: int,
    requests: list[Request],
    mns: int,
    mbbt: int,
    args: argparse.Namespace,
    rng: random.Random,
) -> tuple[int, int]:
    """Serve one repetition; return the next step index and the clock."""
    future, waiting = deque(requests), deque[Request]()
    running: list[Request] = []
    now, stop = start, start + int((args.duration + DRAIN_S) * 1e9)
    while (future or waiting or running) and now < stop:
        while future and future[0].arrival_s * 1e9 <= now - start:
            waiting.append(future.popleft())
        if not waiting and not running:
            now = start + int(future[0].arrival_s * 1e9) + 1
            continue
        budget, decodes, queries, hits = mbbt, 0, 0, 0
        chunks = dict.fromkeys(("first", "middle", "final", "unsplit", "tokens"), 0)
        emitting, index = [], 0
        while budget:
            if index == len(running):
                if not waiting or len(running) == mns:
                    break
                admitted = waiting.popleft()
                admitted.computed = admitted.cached
                queries, hits = queries + admitted.prompt, hits + admitted.cached
                running.append(admitted)
            request, index = running[index], index + 1
            if request.computed == request.prompt:
                budget, decodes = budget - 1, decodes + 1
                emitting.append(request)
                continue
            fresh = request.computed == request.cached
            take = min(budget, request.prompt - request.computed)
            budget, request.computed = budget - take, request.computed + take
            done = request.computed == request.prompt
            chunks[("unsplit" if done else "first") if fresh else ("final" if done else "middle")] += 1
            chunks["tokens"] += take
            if done:
                emitting.append(request)
        complete = now + int((11 + 0.022 * chunks["tokens"] + 0.05 * decodes) * rng.uniform(0.95, 1.1) * 1e6)
        record = {
            "schema": 1,
            "engine_id": "dp0",
            "step_index": step,
            "submit_wall_ns": 1_780_000_000_000_000_000 + now,
            "submit_mono_ns": now,
            "complete_mono_ns": complete,
            "model_executed": True,
            "scheduled_requests": index,
            "decode_batch_size": decodes,
            "prefill_requests": index - decodes,
            "prefill_tokens": chunks["tokens"],
            "decode_tokens": decodes,
            "chunked_prefill": chunks,
            "preemptions": 0,
            "queues": {"running": len(running), "waiting": len(waiting), "deferred": 0},
            "kv": {"usage": min(1.0, sum(r.computed + r.generated for r in running) / args.kv_tokens)},
            "prefix": {"local": {"queries": queries, "hits": hits}, "external": None},
        }
        out.write(json.dumps(record, separators=(",", ":")) + "\n")
        for request in emitting:
            request.generated += 1
            request.first_ns = request.first_ns or complete
            if request.generated == request.output:
                request.last_ns = complete
                running.remove(request)
        step, now = step + 1, complete + 50_000
    return step, now


def outcome(request: Request, start: int) -> dict[str, Any]:
    ttft = tpot = None
    if request.first_ns:
        ttft = (request.first_ns - start) / 1e6 - request.arrival_s * 1e3
        if request.last_ns:
            tpot = (request.last_ns - request.first_ns) / 1e6 / (request.output - 1)
    passed = ttft is not None and tpot is not None and ttft <= TTFT_SLO_MS and tpot <= TPOT_SLO_MS
    return {
        "request_id": request.id,
        "arrival_s": request.arrival_s,
        "input_tokens": request.prompt,
        "output_tokens": request.generated,
        "ttft_ms": ttft,
        "tpot_ms": tpot,
        "slo_pass": passed,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--duration", type=float, default=20, help="seconds of arrivals per repetition")
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--rate", type=float, default=20, help="requests per second")
    parser.add_argument("--max-output", type=int, default=120, help="tokens; the shortest output is a third of it")
    parser.add_argument("--kv-tokens", type=int, default=400_000, help="KV cache capacity")
    parser.add_argument("--min-exclusive-fraction", type=float, default=0.10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if args.duration <= _FIRST_ARRIVAL_S or args.rate <= 0:
        parser.error(f"--duration must be above {_FIRST_ARRIVAL_S}, and --rate above 0")
    if args.max_output < 6:
        parser.error("--max-output must be at least 6")

    repetitions: dict[str, Any] = {}
    for config_id, (mns, mbbt) in CONFIGS.items():
        session = args.out / "sessions" / config_id
        (session / "opprof").mkdir(parents=True, exist_ok=True)
        rng = random.Random(f"{args.seed}/{config_id}")
        step, now = 0, 9_100_000_000_000_001  # above 2**53, as on a host that has been up for months
        with (session / "opprof" / "steps.jsonl").open("w") as out:
            for repetition in range(1, args.repetitions + 1):
                requests, start = workload(args.seed, repetition, args.duration, args.rate, args.max_output), now
                step, now = serve(out, step, start, requests, mns, mbbt, args, rng)
                rows = [outcome(request, start) for request in requests]
                passed = sum(row["slo_pass"] for row in rows)
                hashes = {
                    "request_id_order_sha256": digest([r.id for r in requests]),
                    "arrival_order_sha256": digest([r.arrival_s for r in requests]),
                }
                lengths = digest([r.prompt for r in requests])
                repetitions[str(repetition)] = {
                    "selection": {"selected_count": len(rows), **hashes, "input_length_order_sha256": lengths}
                }
                folder = session / f"rep{repetition}"
                folder.mkdir(exist_ok=True)
                (folder / "requests.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
                (folder / "result.json").write_text(
                    json.dumps(
                        {
                            "schema": "action-aware-pilot-result-v0",
                            "config_id": config_id,
                            "tp": 4,
                            "mns": mns,
                            "mbbt": mbbt,
                            "early_stopped": False,
                            "slo_early_stop_disabled": True,
                            "selection": {"count": len(rows), **hashes, "raw_length_order_sha256": lengths},
                            "observed_count": len(rows),
                            "slo_pass_count": passed,
                            "pass_rate": passed / len(rows),
                            "feasible": passed / len(rows) >= 0.95,
                            "interval": {"start_mono_ns": start, "elapsed_s": (now - start) / 1e9},
                        },
                        indent=1,
                    )
                )
                now += 5_000_000_000
            counts = {"written_records": step, "dropped_records": 0}
            out.write(json.dumps({"record_type": "footer", **counts}) + "\n")
        (session / "opprof" / "steps.jsonl.footer.json").write_text(json.dumps({"final": True, **counts}))

    (args.out / "manifest.json").write_text(
        json.dumps(
            {
                "schema": "action-aware-constraint-pilot-manifest-v1",
                "engine": {"duration_s": args.duration},
                "configs": [{"id": name, "mns": mns, "mbbt": mbbt} for name, (mns, mbbt) in CONFIGS.items()],
                "repetitions": repetitions,
                "regimes": REGIMES,
                "gates": {
                    "phase_fractions": [0.25, 0.5, 0.75, 1.0],
                    "minimum_relative_winner_margin": 0.10,
                    "minimum_exclusive_fraction": args.min_exclusive_fraction,
                    "minimum_exclusive_ratio": 5.0,
                    "material_kv_usage": 0.90,
                },
            },
            indent=1,
        )
    )


if __name__ == "__main__":
    main()
