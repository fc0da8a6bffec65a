"""The recorder's time and bytes a step, as JSONL and as Parquet, inside the real vLLM scheduler."""

import os
import subprocess

from tests.bench.measure import HERE

ROOT = HERE.parents[1]


def run():
    subprocess.run(["make", "--silent", "install-vllm"], cwd=ROOT, check=True)
    command = [ROOT / ".venv-vllm/bin/python", "-m", "tests.recorder.overhead"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"VLLM_LOGGING_LEVEL": "ERROR"}, check=True)
