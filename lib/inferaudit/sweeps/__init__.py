"""Joins what clients and servers wrote: which log and which steps belong to each benchmark run."""
