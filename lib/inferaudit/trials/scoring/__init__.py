"""Sums over questions, and what they say of each method and each pair."""
