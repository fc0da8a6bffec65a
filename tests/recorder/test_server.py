"""A real `vllm serve`, with the recorder copied alone, ended as the sweep tool ends it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from inferaudit import recorder
from tests.recorder.rig import MODEL, prompts


@pytest.mark.server
def test_a_killed_server_leaves_a_whole_stream(tmp_path, diagnose, wait_for):
    shutil.copy(recorder.__file__, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--skip-tokenizer-init", "--block-size", "16", "--max-num-seqs", "4"]
    command += ["--distributed-executor-backend", "tests.recorder.executor.StandIn"]
    command += ["--scheduler-cls", "recorder.Scheduler"]
    paths = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}", "INFERAUDIT_STEPS_DIR": str(tmp_path / "steps")}
    log, load = tmp_path / "server.log", prompts(24, 200)

    def started():
        assert server.poll() is None, log.read_text()
        return "Application startup complete" in log.read_text()

    def complete(prompt):
        body = json.dumps({"prompt": prompt, "max_tokens": 20}).encode()
        request = Request(f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)["usage"]["completion_tokens"]

    with log.open("w") as file:
        server = subprocess.Popen(command, env=os.environ | paths, stdout=file, stderr=file, start_new_session=True)
    try:
        wait_for(started, seconds=300)
        time.sleep(1)  # it listens just after saying so
        with ThreadPoolExecutor(len(load)) as clients:
            assert list(clients.map(complete, load)) == [20] * len(load)
        time.sleep(1)
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()

    (stream,) = (tmp_path / "steps").iterdir()
    _, *steps = map(json.loads, stream.read_text().splitlines())
    assert f"inferaudit records steps in {stream}" in log.read_text()
    assert sum(step["prefill_tokens"] for step in steps) == sum(map(len, load))
    assert not steps[-1]["model_executed"] and not any(steps[-1]["queues"].values())
    assert diagnose(stream)["verdict"] == "mns"
