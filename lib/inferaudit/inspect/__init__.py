"""The front door: what is in these files, and which commands are worth running on them."""
