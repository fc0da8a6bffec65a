"""The parts of the view of trials."""
