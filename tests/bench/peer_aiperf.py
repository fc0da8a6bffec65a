"""The speed peer for ingesting AIPerf records: DuckDB converts the same file to Parquet.

peer_aiperf.py RECORDS PARQUET
"""

import sys

import duckdb

if __name__ == "__main__":
    duckdb.execute("copy (from read_ndjson($records)) to $parquet", {"records": sys.argv[1], "parquet": sys.argv[2]})
