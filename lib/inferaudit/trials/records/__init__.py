"""From records of attempts to checked rows."""
