"""AIPerf's exports, which span several files."""
