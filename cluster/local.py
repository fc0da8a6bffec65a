"""Several Ray nodes on this machine, on loopback. The head has no CPUs, so all work crosses nodes."""

import argparse
import json
import os
import shlex
import signal
import socket
import tempfile
import threading
from pathlib import Path

from inferaudit.runtime.execute.cluster import loopback


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def serve(nodes: int, state: Path, folder: str, stop: threading.Event) -> None:
    settings = loopback.private_settings(folder)
    loopback.apply(settings)
    from ray.cluster_utils import Cluster  # Ray reads the settings on import

    port = free_port()
    cluster = Cluster()
    try:
        cluster.add_node(
            num_cpus=0,
            _system_config={"health_check_period_ms": 500},  # a killed node is noticed sooner
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=port,
            dashboard_agent_listen_port=free_port(),
        )
        # Each node unpacks a job's files afresh. In one folder, that would delete the driver's working directory.
        workers = [
            cluster.add_node(num_cpus=1, dashboard_agent_listen_port=free_port(), runtime_env_dir_name=f"node{n}")
            for n in range(nodes)
        ]
        client = {name: value for name, value in settings.items() if value and name != "HOME"}
        client["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{port}"
        raylets = [node.all_processes["raylet"][0].process.pid for node in workers]
        os.umask(0o077)  # both files hold the token
        state.mkdir(parents=True, exist_ok=True)
        (state / "env").write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in client.items()))
        (state / "nodes.json").write_text(json.dumps({"address": cluster.address, "env": client, "raylets": raylets}))
        print(f"Ready: {nodes} worker nodes at {cluster.address}. Ctrl-C ends them. In another terminal:")
        print(f"  . {shlex.quote(str(state / 'env'))}", flush=True)
        stop.wait()
    finally:
        cluster.shutdown()
        for name in ("env", "nodes.json"):
            (state / name).unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes, of one CPU each")
    parser.add_argument("--state", type=Path, default=Path("build/cluster"), help="where to write how to connect")
    arguments, stop = parser.parse_args(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    # Ray's sockets live here, and a socket's path holds only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="ia", dir="/tmp", ignore_cleanup_errors=True) as folder:
        serve(arguments.nodes, arguments.state, folder, stop)


if __name__ == "__main__":
    main()
