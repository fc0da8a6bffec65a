"""The parts of a bank's view."""
