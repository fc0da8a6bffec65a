"""The evidence store: Parquet tables behind atomic commits. `ingest` writes it and `compare` reads it."""
