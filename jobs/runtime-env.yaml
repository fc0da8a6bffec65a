# Ships our source only. The dependencies must be on the nodes already: clusters often have no package index.
# They are in requirements.lock, and include botocore for s3:// paths.
# Paths are relative to where `ray job submit` runs, which is the root of the checkout.
working_dir: .
py_modules:
  - lib/inferaudit
excludes:
  - /tests
  - /docs
  # Sweeps and banks that were left in the checkout.
  - "*.jsonl*"
  - "*.npy"
  - "*.parquet"
env_vars:
  POLARS_MAX_THREADS: "1"
  RAY_ENABLE_UV_RUN_RUNTIME_ENV: "0"
