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
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_server_leaves_whole_streams(tmp_path, diagnose, report, wait_for, ranks):
    shutil.copy(recorder.__file__, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--skip-tokenizer-init", "--block-size", "16", "--max-num-seqs", "4"]
    command += ["--distributed-executor-backend", "tests.recorder.executor.StandIn"]
    command += ["--scheduler-cls", "recorder.Scheduler"]
    command += ["--data-parallel-size", str(ranks), "--api-server-count", "1"]
    paths = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}", "INFERAUDIT_STEPS_DIR": str(tmp_path / "steps")}
    log, load = tmp_path / "server.log", prompts(24 * ranks, 200)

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

    headers, prefill_tokens = [], 0
    for stream in (tmp_path / "steps").iterdir():
        header, *steps = map(json.loads, stream.read_text().splitlines())
        headers.append(header)
        prefill_tokens += sum(step["prefill_tokens"] for step in steps)
        assert f"inferaudit records steps in {stream}" in log.read_text()
        assert not steps[-1]["model_executed"] and not any(steps[-1]["queues"].values())
        assert diagnose(stream)["verdict"] == "mns"
    together = report("diagnose", log, tmp_path / "steps")["engines"]
    assert [(engine["source"], engine["same_server"]) for engine in together] == [("recorder", [str(log)])] * ranks
    assert prefill_tokens == sum(map(len, load))
    assert sorted(header["dp_rank"] for header in headers) == list(range(ranks))
    assert len({header["server_id"] for header in headers}) == 1
