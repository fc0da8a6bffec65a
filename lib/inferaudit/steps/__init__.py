"""Scheduler step records, as `regime` and `diagnose` read them."""
