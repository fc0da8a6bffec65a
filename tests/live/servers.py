"""Servers on loopback: one that answers as a test tells it to, and a real Prometheus."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def call(port, target, body=None):
    """Return the status and the text of a reply."""
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST" if body else "GET", target, body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def vllm_metrics(running=8, waiting=20, kv=0.2, model="tiny"):
    """Those of a busy engine, whose counters grow with the clock."""
    values = {
        "num_requests_running": running,
        "num_requests_waiting": waiting,
        "kv_cache_usage_perc": kv,
        "num_preemptions_total": 0,
        "generation_tokens_total": int(time.monotonic() * 400),
        "prompt_tokens_total": int(time.monotonic() * 4000),
    }
    return "".join(f'vllm:{name}{{engine="0",model_name="{model}"}} {value}\n' for name, value in values.items())


class Exporter:
    """`routes` maps a path to a function that returns a text, or (status, text, headers), or None to hang up."""

    def __init__(self):
        self.routes, self.requests = {"/metrics": lambda _: vllm_metrics()}, []
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                exporter.requests.append(self)
                with suppress(ConnectionError):
                    reply = exporter.routes.get(self.path.partition("?")[0], lambda _: (404, "", {}))(self)
                    if reply is not None:
                        self.answer(*((200, reply, {}) if isinstance(reply, str) else reply))

            def answer(self, status, text, headers):
                self.send_response(status)
                for name, value in ({"Content-Type": "text/plain", "Content-Length": len(text)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


def find_prometheus():
    installed = Path(__file__).parents[2] / "build/prometheus/bin"
    return shutil.which("prometheus", path=installed) or shutil.which("prometheus")


class Prometheus:
    def __init__(self, port):
        self.port, self.url, self.started = port, f"http://127.0.0.1:{port}", time.time()

    def samples(self, selector):
        """The number that it has stored of each series."""
        with suppress(ConnectionError):
            status, text = call(self.port, "/api/v1/query?" + urlencode({"query": f"count_over_time({selector}[1h])"}))
            if status == 200:
                return [int(series["value"][1]) for series in json.loads(text)["data"]["result"]]
        return []


@contextmanager
def run_prometheus(program, folder, ports, interval, *flags):
    """Scrape these ports, until the block ends."""
    job = {"job_name": "vllm", "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}]}
    (folder / "config.yml").write_text(json.dumps({"global": {"scrape_interval": interval}, "scrape_configs": [job]}))
    port = free_port()
    command = [program, "--config.file=config.yml", f"--web.listen-address=127.0.0.1:{port}", *flags]
    with (folder / "prometheus.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        yield Prometheus(port)
    finally:
        process.kill()
        process.wait()
