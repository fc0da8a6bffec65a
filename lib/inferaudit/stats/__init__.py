"""Percentiles, confidence intervals and Pareto fronts."""
