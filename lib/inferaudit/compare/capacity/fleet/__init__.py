"""Replicas over time: the measured capacity, taken through a request trace."""
