"""Storage, shards, decoding and executors. Nothing here knows a job."""
