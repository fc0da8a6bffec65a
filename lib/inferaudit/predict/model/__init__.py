"""The replay of vLLM's scheduler, and its fit. It needs only numpy, since worker processes import it."""
