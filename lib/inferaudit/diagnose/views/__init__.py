"""The parts of a diagnosis's view."""
