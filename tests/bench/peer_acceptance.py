"""The bucket table in DuckDB SQL. It checks nothing and gives no intervals."""

import sys

import duckdb

TABLE = """
select len(list_filter([512, 2048, 8192, 16384, 32768, 65536], lambda edge: edge <= pos)) as bucket, count(*),
  avg(hits[1]::int), avg(hits[2]::int), avg(hits[3]::int), avg(hits[4]::int),
  avg(coalesce(list_position(hits, false) - 1, 4)) / 4
from read_ndjson($path, columns = {pos: 'BIGINT', hits: 'BOOL[]'}) group by bucket order by bucket"""
print(duckdb.execute(TABLE, {"path": sys.argv[1]}).fetchall())
