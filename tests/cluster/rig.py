"""A real Ray cluster for tests and benchmarks, and what its processes do on the network."""

import ipaddress
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


@dataclass
class Cluster:
    pid: int
    address: str
    env: dict
    raylets: list

    def environment(self):
        return os.environ | self.env | {"PATH": f"{BIN}:{os.environ['PATH']}"}

    def run(self, *command, cwd=ROOT, timeout=300):
        return subprocess.run(
            [str(part) for part in command],
            env=self.environment(),
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def submit(self, job, *arguments, cwd=ROOT):
        start = ["ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--"]
        return self.run(*start, "python", f"jobs/{job}.py", *arguments, cwd=cwd)


@contextmanager
def running_cluster(state, nodes=2):
    command = [sys.executable, ROOT / "cluster/local.py", "--nodes", str(nodes), "--state", state]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert any(line.startswith("Ready") for line in process.stdout), "the cluster did not start"
            yield Cluster(process.pid, **json.loads((state / "nodes.json").read_text()))
        finally:
            process.terminate()


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def endpoints(pid):
    """Every address that a process or its descendants listen on or talk to, as (status, address)."""
    found = set()
    for process in family(pid):
        with suppress(psutil.Error):
            for connection in process.net_connections("inet"):
                found |= {(connection.status, end.ip) for end in (connection.laddr, connection.raddr) if end}
    return found


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
