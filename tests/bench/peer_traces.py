"""`peer_traces.py TRACE OUT`: DuckDB converts a Mooncake trace to Parquet."""

import os
import sys

import duckdb

database = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))})
database.read_json(sys.argv[1], format="newline_delimited").write_parquet(sys.argv[2])
