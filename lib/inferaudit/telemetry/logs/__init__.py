"""Parse vLLM and SGLang server logs."""
