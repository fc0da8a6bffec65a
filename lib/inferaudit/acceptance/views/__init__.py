"""The parts of the view of dumps, and the words that all views of acceptance share."""
