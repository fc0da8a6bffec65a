"""Tests inside real vLLM: `make test-vllm`. Importing this package keeps vLLM on the CPU and on loopback."""

import os

os.environ.update(
    VLLM_TARGET_DEVICE="cpu", VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1"
)
