"""Log lines and step records, made to order."""

import json
from datetime import datetime, timedelta

from inferaudit.diagnose.audit import diagnose_queues

START = datetime(2025, 12, 25, 17)


def vllm(second, message, label="APIServer"):
    return f"({label} pid=7) INFO {START + timedelta(seconds=second):%m-%d %H:%M:%S} [loggers.py:1] {message}"


def started(second=0, mns=32, mbbt=2048, **more):
    return vllm(second, f"non-default args: { {'max_num_seqs': mns, 'max_num_batched_tokens': mbbt} | more }")


def periodic(second, running=32, waiting=9, kv=10, prompt=900, generation=300, rank=0, more=""):
    return vllm(
        second,
        f"Engine {rank:03}: Avg prompt throughput: {prompt:.1f} tokens/s, Avg generation throughput: {generation:.1f} "
        f"tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, {more}GPU KV cache usage: {kv:.1f}%",
    )


def samples(count=10, start=0, **values):
    return [periodic(start + 10 * n, **values) for n in range(count)]


def iteration(second, requests=8, tokens=500, rank=0):
    return vllm(
        second,
        f"Engine {rank:03}: Iteration(5): 1 context requests, {tokens - requests + 1} context tokens, {requests - 1} "
        f"generation requests, {requests - 1} generation tokens, iteration elapsed time: 9.1 ms, "
        "GPU KV cache usage: 4.0%",
    )


def sglang(second, message, rank=""):
    return f"[{START + timedelta(seconds=second)}{rank}] {message}"


SGLANG_LIMITS = (
    "max_total_num_tokens=9999, chunked_prefill_size=8192, max_prefill_tokens=16384, max_running_requests=64"
)


def prefill(second, running=10, tokens=100, waiting=5, usage=0.2, rank=""):
    counts = f"#new-seq: 2, #new-token: {tokens}, #cached-token: 0, token usage: {usage}, #running-req: {running - 2}"
    return sglang(second, f"Prefill batch, {counts}, #queue-req: {waiting},", rank)


def decode(second, running=10, waiting=5, rank=""):
    counts = f"#running-req: {running}, #token: 9, token usage: 0.20, gen throughput (token/s): 9.1"
    return sglang(second, f"Decode batch. {counts}, #queue-req: {waiting}", rank)


def header(**more):
    limits = {"mns": 8, "mbbt": 512, "effective_mns": 8, "effective_mbbt": 512}
    return json.dumps({"record_type": "header", "schema": "inferaudit-steps-v1"} | limits | more)


def step(index, running=8, waiting=3, deferred=0, tokens=8, usage=0.1, failed=False, preemptions=0):
    now = 10**12 + index * 10**8
    return json.dumps(
        {
            "step_index": index,
            "submit_mono_ns": now,
            "complete_mono_ns": now + 10**7,
            "model_executed": tokens > 0,
            "queues": {"running": running, "waiting": waiting, "deferred": deferred},
            "prefill_tokens": 0,
            "decode_tokens": tokens,
            "prefill_requests": 0,
            "chunked_prefill": dict.fromkeys(("first", "middle", "final", "unsplit", "tokens"), 0),
            "kv": {"usage": usage} | ({} if failed is None else {"alloc_failed": failed}),
            "preemptions": preemptions,
            "prefix": {"local": {"queries": 0, "hits": 0}},
        }
    )


def steps(count=40, start=0, **values):
    return [step(index, **values) for index in range(start, start + count)]


def diagnose(folder, lines, **options):
    (path := folder / "input").write_text("".join(f"{line}\n" for line in lines))
    return diagnose_queues(path, **options)


def only(folder, lines, **options):
    (engine,) = diagnose(folder, lines, **options).engines
    return engine
