import polars as pl

from inferaudit.runtime.execute.buckets import joined, split


def test_a_bucket_keeps_its_rows_and_only_its_own_of_many_paths():
    rows = pl.DataFrame({"path": [f"{n}.jsonl" if n % 7 else None for n in range(1000)], "bucket": [0, 1, 2, 3] * 250})
    tables = split(rows.cast({"path": pl.Categorical}), "bucket")
    for bucket, table in tables.items():
        paths = rows.filter(bucket=bucket)["path"]
        assert table["path"].to_pylist() == paths.to_list()
        assert table["path"].chunk(0).dictionary.to_pylist() == paths.drop_nulls().to_list()
    few = split(rows.head(8).cast({"path": pl.Categorical}), "bucket")
    assert joined([tables[1], few[1]])["path"].to_list() == [*tables[1]["path"].to_pylist(), "1.jsonl", "5.jsonl"]
