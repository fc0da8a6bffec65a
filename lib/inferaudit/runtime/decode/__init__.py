"""From bytes to records: shards, JSON lines and whole documents."""
