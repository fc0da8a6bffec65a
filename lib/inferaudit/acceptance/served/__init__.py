"""Acceptance as a server or a benchmark counted it."""
