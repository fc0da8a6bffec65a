import json
import random
import uuid

from tests.bench.measure import STORE, Row, against_duckdb, empty_store, generated, in_turn, ingest, repeated, size_of

# The tags that AIPerf 0.13 writes for a streamed request, besides those that the reader takes.
OTHER_DURATIONS = ("time_to_first_output_token", "time_to_second_token", "decode_duration")
HTTP_STEPS = ("blocked", "dns_lookup", "connecting", "sending", "waiting", "receiving", "duration", "total")
OTHER_DURATIONS += tuple(f"http_req_{step}" for step in HTTP_STEPS)
OTHER_RATES = ("prefill_throughput_per_user", "e2e_output_token_throughput", "output_token_throughput_per_user")
OTHER_COUNTS = ("output_token_count", "usage_completion_tokens", "usage_prompt_tokens", "usage_total_tokens")
OTHER_COUNTS += tuple(f"http_req_{what}" for what in ("data_sent", "data_received", "chunks_sent", "chunks_received"))


def outcome(chance):
    """The metrics of a request, and the error of one in 200."""
    if chance.random() < 0.005:
        error = {"code": 429, "type": "Too Many Requests", "message": "slow down"}
        return {"metrics": {"error_isl": {"value": 64, "unit": "tokens"}}, "error": error}
    ttft, gaps = chance.uniform(30, 90), [round(chance.uniform(7, 12), 6) for _ in range(chance.randint(15, 60))]
    durations = {"time_to_first_token": ttft, "request_latency": ttft + sum(gaps), "inter_chunk_latency": gaps}
    durations |= {tag: round(chance.uniform(0, 200), 6) for tag in OTHER_DURATIONS}
    durations["inter_token_latency"] = sum(gaps) / len(gaps)
    counts = {tag: chance.randint(30, 999) for tag in ("input_sequence_length", *OTHER_COUNTS)}
    counts["output_sequence_length"] = len(gaps) + 1
    rates = {tag: chance.uniform(50, 2000) for tag in OTHER_RATES}
    units = {"ms": durations, "tokens": counts, "tokens/sec/user": rates}
    return {"metrics": {tag: {"value": v, "unit": unit} for unit, of in units.items() for tag, v in of.items()}}


def write_records(folder, size, seed=1):
    chance, n = random.Random(seed), 0
    with (folder / "profile_export.jsonl").open("w") as stream:
        while size > 0:
            start = 1_798_218_385_176_043_367 + n * 10**7 + chance.randrange(10**6)
            request, conversation = (str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(2))
            metadata = {
                "session_num": n,
                "x_request_id": request,
                "x_correlation_id": conversation,
                "conversation_id": f"session_{n:06}",
                "turn_index": 0,
                "credit_issued_ns": start - 10**6,
                "request_start_ns": start,
                "request_ack_ns": start + 10**6,
                "request_end_ns": start + 4 * 10**8,
                "worker_id": "worker_5ec85a0c",
                "record_processor_id": "record_processor_0c65a006",
                "benchmark_phase": "profiling",
                "phase_index": 0,
                "phase_name": "profiling",
                "was_cancelled": False,
                "agent_depth": 0,
                "root_correlation_id": conversation,
            }
            size -= stream.write(json.dumps({"metadata": metadata} | outcome(chance), separators=(",", ":")) + "\n")
            n += 1


def write_inputs(folder, size):
    """Short prompts, so that there are many sessions to hold."""
    write_records(folder, 10**6)
    message = {"role": "user", "content": "to be or not to be " * 20}
    payload = {"messages": [message], "model": "demo", "stream": True, "max_completion_tokens": 24}
    session, n = json.dumps({"session_id": "ID", "payloads": [payload]}, indent=4), 0
    with (folder / "inputs.json").open("w") as stream:
        stream.write('{"data": [\n')
        while size > 0:
            size -= stream.write((",\n" if n else "") + session.replace("ID", f"session_{n:06}"))
            n += 1
        stream.write("\n]}\n")


def small_exports(folder, count):
    """A folder for each run, with about ten records, their summary and the dataset."""
    sessions = json.dumps({"data": [{"session_id": f"session_{n:06}", "payloads": [{}]} for n in range(12)]})
    for seed in range(count):
        (run := folder / f"run-{seed}").mkdir()
        write_records(run, 25_000, seed)
        latency = {"request_latency": {"unit": "ms", "avg": 400 + seed / 1000}}
        summary = latency | {"input_config": {"loadgen": {"concurrency": seed % 50 + 1}}, "error_summary": []}
        (run / "profile_export_aiperf.json").write_text(json.dumps(summary))
        (run / "inputs.json").write_text(sessions)


def days_later(text, n):
    return text.replace(b'_ns":17982', b'_ns":%d' % (17982 + n))


def job(times=1):
    folder = generated("aiperf-1000", lambda folder: write_records(folder, 10**9))
    folder = repeated(folder / "profile_export.jsonl", times, days_later)
    return folder, ingest(folder)


def run():
    folder, ours = job()
    peer = "peer_aiperf.py", folder / "profile_export.jsonl", STORE / "peer.parquet"
    yield against_duckdb("`ingest`", f"AIPerf records, {size_of(folder)}", ours, *peer, before=empty_store)

    folder = generated("aiperf-inputs-1000", lambda folder: write_inputs(folder, 10**9))
    yield Row("`ingest`", f"AIPerf `inputs.json`, {size_of(folder)}", *in_turn(ingest(folder), before=empty_store))
