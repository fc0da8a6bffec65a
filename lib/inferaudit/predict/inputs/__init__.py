"""From the user's files to the measured runs and the trace that a prediction starts from."""
