"""Last attempts and the table by method in DuckDB SQL. It checks nothing, and gives no intervals or pairs."""

import sys

import duckdb

TABLE = """
with attempts as (
  select trial_id, timestamp_utc, attempt_id, task_family, sender_model_revision, receiver_model_revision, method_id,
    run_group_id, status = 'success' as ok, serialized_payload_bytes as bytes, reuse_count,
    if(task_family like 'public_%', task_scores.f1, task_scores.correct) as quality, timing_spans as s
  from read_ndjson($path, columns = {trial_id: 'VARCHAR', timestamp_utc: 'TIMESTAMP', attempt_id: 'BIGINT',
    task_family: 'VARCHAR', sender_model_revision: 'VARCHAR', receiver_model_revision: 'VARCHAR', method_id: 'VARCHAR',
    run_group_id: 'VARCHAR', status: 'VARCHAR', serialized_payload_bytes: 'BIGINT', reuse_count: 'DOUBLE',
    task_scores: 'STRUCT(correct DOUBLE, f1 DOUBLE)', timing_spans: 'STRUCT(encode_ms DOUBLE, doc_prefill_ms DOUBLE,
    compress_ms DOUBLE, serialize_ms DOUBLE, load_ms DOUBLE, receiver_prefill_ms DOUBLE, ttft_ms DOUBLE,
    decode_ms DOUBLE)'})
  qualify row_number() over (partition by trial_id order by timestamp_utc desc, attempt_id desc) = 1),
costs as (
  select *, if(method_id >= 'B', s.doc_prefill_ms + s.compress_ms + s.serialize_ms, s.encode_ms) as build,
    ifnull(s.load_ms, 0) + s.receiver_prefill_ms + s.ttft_ms + s.decode_ms as warm
  from attempts)
select task_family, sender_model_revision, receiver_model_revision, method_id, run_group_id, count(*), avg(ok::int),
  avg(quality) filter (ok), avg(if(ok, quality, 0)), avg(bytes), avg(build + warm), avg(warm),
  avg(build / greatest(reuse_count, 1) + warm)
from costs group by all"""
print(duckdb.execute(TABLE, {"path": sys.argv[1]}).fetchall())
