"""The parts of a prediction's view."""
