"""What kind a file is. `detect` is the one place to ask."""
