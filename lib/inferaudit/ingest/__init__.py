"""From traces and benchmark results to the evidence store."""
