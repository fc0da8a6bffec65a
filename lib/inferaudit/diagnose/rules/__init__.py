"""What is concluded of an engine, beyond why its requests queued."""
