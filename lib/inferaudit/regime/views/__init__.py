"""The parts of a sweep's view."""
