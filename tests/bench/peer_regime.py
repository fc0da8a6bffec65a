"""The speed peer for the regime audit: what an analyst would write in DuckDB SQL.

It hashes each step stream and computes the main per-run figures
(binding counts, gaps, exact step-time quantiles). It checks no types and decides nothing.

    peer_regime.py RUN_ROOT    (its streams may be JSONL or Parquet)
"""

import hashlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

COLUMNS = {
    "step_index": "BIGINT",
    "submit_mono_ns": "BIGINT",
    "complete_mono_ns": "BIGINT",
    "model_executed": "BOOL",
    "prefill_requests": "BIGINT",
    "prefill_tokens": "BIGINT",
    "decode_tokens": "BIGINT",
    "preemptions": "BIGINT",
    "kv": "STRUCT(usage DOUBLE)",
    "chunked_prefill": 'STRUCT("first" BIGINT, middle BIGINT, final BIGINT, unsplit BIGINT, tokens BIGINT)',
    "queues": "STRUCT(running BIGINT, waiting BIGINT, deferred BIGINT)",
    "prefix": 'STRUCT("local" STRUCT(queries BIGINT, hits BIGINT))',
}
RUN = """
with w as (
  select *, queues.waiting + queues.deferred > 0 as queued, queues.running = $mns as seqs,
    prefill_tokens + decode_tokens = $mbbt as toks, (complete_mono_ns - submit_mono_ns) / 1e6 as ms,
    submit_mono_ns - lag(complete_mono_ns) over () as gap
  from steps where submit_mono_ns between $start and $stop)
select count(*), count_if(queued and seqs and not toks), count_if(queued and toks and not seqs),
  count_if(queued and seqs and toks), max(gap), avg(kv.usage), max(kv.usage), sum(preemptions),
  sum(chunked_prefill.tokens), sum(prefix.local.hits), sum(prefix.local.queries), count(distinct ms),
  quantile_cont(ms, [.5, .95, .99]), quantile_cont(ms, [.5, .95, .99]) filter (prefill_tokens > 0),
  quantile_cont(ms, [.5, .95, .99]) filter (prefill_tokens = 0)
from w"""
REQUESTS = """select count(*), quantile_cont(ttft_ms, [.5, .95, .99]), quantile_cont(tpot_ms, [.5, .95, .99])
from read_ndjson($path, columns = {ttft_ms: 'DOUBLE', tpot_ms: 'DOUBLE'})"""


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def load_steps(stream: Path) -> None:
    create = "create or replace table steps as"
    if stream.suffix == ".parquet":
        duckdb.execute(f"{create} select {', '.join(COLUMNS)} from read_parquet($path)", {"path": str(stream)})
    else:
        duckdb.execute(
            f"{create} from read_ndjson($path, columns = $columns)", {"path": str(stream), "columns": COLUMNS}
        )


def main(root: Path) -> None:
    manifest = json.loads((root / "manifest.json").read_text())
    with ThreadPoolExecutor(1) as pool:
        for config in manifest["configs"]:
            session = root / "sessions" / config["id"]
            stream = next(path for path in (session / "opprof").iterdir() if path.suffix in (".jsonl", ".parquet"))
            digest = pool.submit(sha256, stream)
            load_steps(stream)
            for repetition in manifest["repetitions"]:
                folder = session / f"rep{repetition}"
                start = json.loads((folder / "result.json").read_text())["interval"]["start_mono_ns"]
                stop = start + round(manifest["engine"]["duration_s"] * 1e9)
                limits = {"mns": config["mns"], "mbbt": config["mbbt"], "start": start, "stop": stop}
                print(
                    config["id"],
                    repetition,
                    duckdb.execute(RUN, limits).fetchone(),
                    duckdb.execute(REQUESTS, {"path": str(folder / "requests.jsonl")}).fetchone(),
                )
            print(config["id"], digest.result())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
