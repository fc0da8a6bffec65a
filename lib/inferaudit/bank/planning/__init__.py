"""From paths to banks: which files belong together, and which are missing."""
