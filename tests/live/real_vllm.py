"""Real vLLM with the stand-in model, made to queue, as each of four sources sees it. `make test-live` runs this."""

import json
import os
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import tests.recorder  # noqa: F401  its environment keeps vLLM on the CPU and on loopback
from inferaudit import diagnose_queues
from tests.live.servers import call, free_port, run_prometheus, wait_for

ROOT, CLIENTS, SECONDS = Path(__file__).parents[2], 24, 20
SERVERS = {  # MNS, MBBT and KV blocks of 16 tokens
    "mns": (4, 2048, 4000),
    "kv": (32, 2048, 300),
    "mbbt": (32, 64, 4000),
}


@contextmanager
def run_vllm(folder, port, mns, mbbt, blocks):
    command = [ROOT / ".venv-vllm/bin/vllm", "serve", ROOT / "tests/recorder/model", "--skip-tokenizer-init"]
    command += ["--host", "127.0.0.1", "--port", port, "--block-size", 16, "--num-gpu-blocks-override", blocks]
    command += ["--max-num-seqs", mns, "--max-num-batched-tokens", mbbt]
    command += ["--distributed-executor-backend", "tests.recorder.executor.StandIn"]
    command += ["--scheduler-cls", "inferaudit.recorder.Scheduler"]
    settings = {
        "PYTHONPATH": f"{ROOT / 'lib'}:{ROOT}",
        "INFERAUDIT_STEPS_DIR": str(folder / "steps"),
        "VLLM_LOG_STATS_INTERVAL": "1",
        "VLLM_SERVER_DEV_MODE": "1",
    }
    log = folder / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(
            list(map(str, command)), env=os.environ | settings, stdout=file, stderr=file, start_new_session=True
        )

    def healthy():
        assert server.poll() is None, log.read_text()
        try:
            return "Application startup complete" in log.read_text() and call(port, "/health")[0] == 200
        except ConnectionError:
            return False

    try:
        wait_for(healthy, seconds=300)
        yield
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def load(port):
    """Each client sends its next request when the last is answered."""
    stop = threading.Event()

    def client(seed):
        rng = random.Random(seed)
        while not stop.is_set():
            prompt = rng.choices(range(50_000), k=rng.randint(480, 720))
            body = {"prompt": prompt, "max_tokens": rng.randint(30, 50), "ignore_eos": True}
            status, text = call(port, "/v1/completions", json.dumps(body))
            assert status == 200, text

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = threads.map(client, range(CLIENTS))
        try:
            yield
        finally:
            stop.set()
        list(clients)


@pytest.mark.parametrize("cause", SERVERS)
def test_every_source_finds_the_cause(cause, tmp_path, prometheus_program):
    port, (mns, mbbt, _) = free_port(), SERVERS[cause]
    with (
        run_vllm(tmp_path, port, *SERVERS[cause]),
        run_prometheus(prometheus_program, tmp_path, [port], "1s") as prometheus,
    ):
        wait_for(lambda: prometheus.samples("vllm:num_requests_waiting"))
        with load(port):
            reports = {"endpoint": diagnose_queues(f"http://127.0.0.1:{port}", duration=SECONDS)}
        reports["prometheus"] = diagnose_queues(prometheus=prometheus.url, since="10m", mns=mns, mbbt=mbbt)
    reports |= {"recorder": diagnose_queues(tmp_path / "steps"), "log": diagnose_queues(tmp_path / "server.log")}

    engines = {}
    for source, report in reports.items():
        (engine,) = report.engines
        engines[source] = engine
        print(f"\n{cause}, {source}: {engine.verdict}; {engine.queued_fraction:.0%} of {engine.observations} queued")
    assert [report.findings for report in reports.values()] == [[]] * 4
    for source, engine in engines.items():
        assert (engine.mns, engine.mbbt, engine.stalled) == (mns, mbbt, False), source
    if cause == "mbbt":
        assert engines["recorder"].verdict == "mbbt"
        for source in ("endpoint", "prometheus"):
            assert engines[source].verdict in ("mbbt", "unknown")
            assert any("cannot show that MBBT bound" in note for note in engines[source].notes)
    else:
        assert {source: engine.verdict for source, engine in engines.items()} == dict.fromkeys(engines, cause)
