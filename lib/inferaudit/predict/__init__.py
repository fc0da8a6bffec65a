"""Predicting a server at settings and loads that were never run."""
