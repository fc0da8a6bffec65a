"""What the settings of vLLM and SGLang mean, and which values they accept."""
