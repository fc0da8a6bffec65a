"""Request traces: reading them, and the figures that describe their load, lengths and prefixes."""
