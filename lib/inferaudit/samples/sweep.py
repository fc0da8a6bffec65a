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
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

TTFT_SLO_MS, TPOT_SLO_MS = 1000.0, 60.0
DRAIN_S = 20
KV_TOKENS = 400_000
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
class SimulatedRequest:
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


def workload(seed: int, repetition: int, duration: float, rate: float, max_output: int) -> list[SimulatedRequest]:
    rng = random.Random(f"{seed}/{repetition}")
    requests: list[SimulatedRequest] = []
    at = _FIRST_ARRIVAL_S
    while at < duration:
        prompt = min(6000, 32 + int(rng.lognormvariate(6.5, 0.6)))
        cached = 16 * rng.randrange(prompt // 64 + 1)
        output = rng.randint(max_output // 3, max_output)
        requests.append(SimulatedRequest(f"r{repetition}-{len(requests)}", at, prompt, output, cached))
        at += min(0.5, rng.expovariate(rate))
    return requests


@dataclass
class _StepWork:
    """What one step computes."""

    requests: int = 0
    decodes: int = 0
    chunks: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("first", "middle", "final", "unsplit", "tokens"), 0)
    )
    prefix: dict[str, int] = field(default_factory=lambda: {"queries": 0, "hits": 0})
    emitting: list[SimulatedRequest] = field(default_factory=list)
    """The requests that get an output token."""

    @property
    def tokens(self) -> int:
        return self.decodes + self.chunks["tokens"]

    def add(self, request: SimulatedRequest, budget: int) -> None:
        """Decode one token of the request, or prefill as much of its prompt as `budget` allows."""
        self.requests += 1
        if request.computed == request.prompt:
            self.decodes += 1
            self.emitting.append(request)
            return
        fresh = request.computed == request.cached
        take = min(budget, request.prompt - request.computed)
        request.computed += take
        done = request.computed == request.prompt
        self.chunks[("unsplit" if done else "first") if fresh else ("final" if done else "middle")] += 1
        self.chunks["tokens"] += take
        if done:
            self.emitting.append(request)


@dataclass
class SimulatedServer:
    """Writes a record of each step to `out`."""

    mns: int
    mbbt: int
    kv_tokens: int
    rng: random.Random
    out: TextIO
    now_ns: int = 0
    steps: int = 0

    def serve(self, requests: list[SimulatedRequest], duration: float) -> None:
        """Serve one repetition, whose arrivals count from now."""
        future, waiting, running = deque(requests), deque[SimulatedRequest](), list[SimulatedRequest]()
        start, stop = self.now_ns, self.now_ns + int((duration + DRAIN_S) * 1e9)
        while (future or waiting or running) and self.now_ns < stop:
            while future and future[0].arrival_s * 1e9 <= self.now_ns - start:
                waiting.append(future.popleft())
            if waiting or running:
                self._step(waiting, running)
            else:
                self.now_ns = start + int(future[0].arrival_s * 1e9) + 1

    def _step(self, waiting: deque[SimulatedRequest], running: list[SimulatedRequest]) -> None:
        batch = self._schedule(waiting, running)
        step_ms = (11 + 0.022 * batch.chunks["tokens"] + 0.05 * batch.decodes) * self.rng.uniform(0.95, 1.1)
        complete = self.now_ns + int(step_ms * 1e6)
        self._record(batch, complete, len(waiting), running)
        for request in batch.emitting:
            request.generated += 1
            request.first_ns = request.first_ns or complete
            if request.generated == request.output:
                request.last_ns = complete
                running.remove(request)
        self.steps, self.now_ns = self.steps + 1, complete + 50_000

    def _schedule(self, waiting: deque[SimulatedRequest], running: list[SimulatedRequest]) -> _StepWork:
        """Spend the token budget on the running requests, and then on newly admitted ones."""
        batch = _StepWork()
        while budget := self.mbbt - batch.tokens:
            if batch.requests == len(running):
                if not waiting or len(running) == self.mns:
                    break
                admitted = waiting.popleft()
                admitted.computed = admitted.cached
                batch.prefix["queries"] += admitted.prompt
                batch.prefix["hits"] += admitted.cached
                running.append(admitted)
            batch.add(running[batch.requests], budget)
        return batch

    def _record(self, batch: _StepWork, complete_ns: int, waiting: int, running: list[SimulatedRequest]) -> None:
        held = sum(request.computed + request.generated for request in running)
        record = {
            "schema": 1,
            "engine_id": "dp0",
            "step_index": self.steps,
            "submit_wall_ns": 1_780_000_000_000_000_000 + self.now_ns,
            "submit_mono_ns": self.now_ns,
            "complete_mono_ns": complete_ns,
            "model_executed": True,
            "scheduled_requests": batch.requests,
            "decode_batch_size": batch.decodes,
            "prefill_requests": batch.requests - batch.decodes,
            "prefill_tokens": batch.chunks["tokens"],
            "decode_tokens": batch.decodes,
            "chunked_prefill": batch.chunks,
            "preemptions": 0,
            "queues": {"running": len(running), "waiting": waiting, "deferred": 0},
            "kv": {"usage": min(1.0, held / self.kv_tokens)},
            "prefix": {"local": batch.prefix, "external": None},
        }
        self.out.write(json.dumps(record, separators=(",", ":")) + "\n")


def outcome(request: SimulatedRequest, start: int) -> dict[str, Any]:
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
    args = _parse(arguments)
    for config_id in CONFIGS:
        _write_session(config_id, args)
    (args.out / "manifest.json").write_text(json.dumps(_manifest(args), indent=1))


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--duration", type=float, default=20, help="seconds of arrivals per repetition")
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--rate", type=float, default=20, help="requests per second")
    parser.add_argument("--max-output", type=int, default=120, help="tokens; the shortest output is a third of it")
    parser.add_argument("--kv-tokens", type=int, default=KV_TOKENS, help="KV cache capacity")
    parser.add_argument("--min-exclusive-fraction", type=float, default=0.10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    if args.duration <= _FIRST_ARRIVAL_S or args.rate <= 0:
        parser.error(f"--duration must be above {_FIRST_ARRIVAL_S}, and --rate above 0")
    if args.max_output < 6:
        parser.error("--max-output must be at least 6")
    return args


def _workloads(args: argparse.Namespace) -> Iterator[tuple[int, list[SimulatedRequest]]]:
    """Yield each repetition's number and requests, which are the same for every config."""
    for repetition in range(1, args.repetitions + 1):
        yield repetition, workload(args.seed, repetition, args.duration, args.rate, args.max_output)


def _write_session(config_id: str, args: argparse.Namespace) -> None:
    session = args.out / "sessions" / config_id
    (session / "opprof").mkdir(parents=True, exist_ok=True)
    with (session / "opprof" / "steps.jsonl").open("w") as out:
        server = SimulatedServer(*CONFIGS[config_id], args.kv_tokens, random.Random(f"{args.seed}/{config_id}"), out)
        server.now_ns = 9_100_000_000_000_001  # above 2**53, as on a host that has been up for months
        for repetition, requests in _workloads(args):
            start_ns = server.now_ns
            server.serve(requests, args.duration)
            _write_repetition(session / f"rep{repetition}", config_id, requests, start_ns, server.now_ns)
            server.now_ns += 5_000_000_000
        counts = {"written_records": server.steps, "dropped_records": 0}
        out.write(json.dumps({"record_type": "footer", **counts}) + "\n")
    (session / "opprof" / "steps.jsonl.footer.json").write_text(json.dumps({"final": True, **counts}))


def _write_repetition(
    folder: Path, config_id: str, requests: list[SimulatedRequest], start_ns: int, end_ns: int
) -> None:
    rows = [outcome(request, start_ns) for request in requests]
    passed = sum(row["slo_pass"] for row in rows)
    mns, mbbt = CONFIGS[config_id]
    result = {
        "schema": "action-aware-pilot-result-v0",
        "config_id": config_id,
        "tp": 4,
        "mns": mns,
        "mbbt": mbbt,
        "early_stopped": False,
        "slo_early_stop_disabled": True,
        "selection": {"count": len(rows), **_hashes(requests, "raw_length_order_sha256")},
        "observed_count": len(rows),
        "slo_pass_count": passed,
        "pass_rate": passed / len(rows),
        "feasible": passed / len(rows) >= 0.95,
        "interval": {"start_mono_ns": start_ns, "elapsed_s": (end_ns - start_ns) / 1e9},
    }
    folder.mkdir(exist_ok=True)
    (folder / "requests.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "result.json").write_text(json.dumps(result, indent=1))


def _hashes(requests: list[SimulatedRequest], lengths_key: str) -> dict[str, str]:
    """Results and the manifest have different keys for the hash of the lengths."""
    return {
        "request_id_order_sha256": digest([request.id for request in requests]),
        "arrival_order_sha256": digest([request.arrival_s for request in requests]),
        lengths_key: digest([request.prompt for request in requests]),
    }


def _manifest(args: argparse.Namespace) -> dict[str, Any]:
    repetitions = {
        str(number): {"selection": {"selected_count": len(requests), **_hashes(requests, "input_length_order_sha256")}}
        for number, requests in _workloads(args)
    }
    return {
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
    }


if __name__ == "__main__":
    main()
