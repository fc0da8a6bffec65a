"""The parts of a comparison's view."""
