"""Whether a feature bank is complete, and which ranges to repair."""
