"""Draft acceptance as servers and benchmarks record it: in logs, metrics and Spec-Bench answers."""
