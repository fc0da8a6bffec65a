"""Why requests queued in one run, from a step stream or a server log."""
