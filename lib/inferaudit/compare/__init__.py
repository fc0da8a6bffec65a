"""Which configuration is best, and whether a change made things worse."""
