"""Prometheus metrics of vLLM and SGLang, as the same rollups that periodic log lines give."""
