"""What is wrong with rows, and which ranges to repair."""
