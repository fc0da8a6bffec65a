"""Prometheus metrics of vLLM and SGLang, as the same cells that periodic log lines give."""
