"""Readers for what benchmark clients write."""
