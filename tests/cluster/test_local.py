"""`--ray local`: a private cluster that stays on loopback and leaves nothing behind."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from inferaudit import audit_regime
from inferaudit.samples import sweep
from tests.cluster.rig import ROOT, endpoints, family, is_loopback
from tests.compare import assert_same
from tests.predict.known_server import write_result


def test_a_private_cluster_gives_the_same_report_on_loopback_only(tmp_path):
    sweep.main([str(root := tmp_path / "sweep"), "--duration", "10"])
    command = [sys.executable, "-m", "inferaudit", "regime", "--run-root", root, "--output", tmp_path / "audit.json"]
    seen, processes, homes = set(), set(), set()
    with subprocess.Popen([*command, "--ray", "local", "--shard-size", "300KB"], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            seen |= endpoints(run.pid)
            for process in family(run.pid):
                processes.add(process)
                with suppress(psutil.Error, KeyError):
                    if any("dashboard.py" in part for part in process.cmdline()):
                        homes.add(Path(process.environ()["HOME"]))
            time.sleep(0.2)

    expected = audit_regime(root)
    assert_same(json.loads((tmp_path / "audit.json").read_text()), expected.model_dump(mode="json"))
    assert any(status == "LISTEN" for status, _ in seen)
    assert all(is_loopback(address) for _, address in seen), seen
    assert homes and Path.home() not in homes  # the process that would probe looks for its marker there
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_predicted_points_are_the_same_on_ray(cli, tmp_path):
    flags = "predict", write_result(tmp_path / "a.json", 4.0, requests=30), "--try", "rate=2,6,inf", "--json"
    command = [sys.executable, "-m", "inferaudit", *flags, "--ray", "local", "--workers", "2"]
    on_ray = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(on_ray["points"]) == 3
    assert_same(on_ray, json.loads(cli(*flags).out))


PROBE = """
import os, sys
from unittest.mock import patch
from inferaudit.runtime.execute.cluster import loopback

loopback.apply(loopback.private_settings(sys.argv[1]))
marker = os.path.expanduser("~/ray_bootstrap_config.yaml")
if sys.argv[2] == "False":
    os.remove(marker)
with patch("requests.get") as get:
    from ray._common.usage import usage_lib

    usage_lib.get_cluster_config_to_report(marker)
print(get.call_count)
"""


@pytest.mark.parametrize("marker", [True, False])
def test_the_marker_file_is_what_stops_the_metadata_probe(tmp_path, marker):
    calls = int(subprocess.check_output([sys.executable, "-c", PROBE, tmp_path, str(marker)]))
    assert (calls == 0) == marker


CHANGED_RAY = """
import sys
from unittest.mock import patch
import ray, inferaudit
from ray._common.usage import usage_lib
from ray._private import ray_constants

if sys.argv[1] == "network address":
    ray.util.get_node_ip_address = lambda: "192.0.2.1"
elif sys.argv[1] == "cloud-metadata":
    usage_lib.get_cluster_config_to_report = lambda path: usage_lib.get_cloud_from_metadata_requests()
else:
    del ray_constants.ENABLE_RAY_CLUSTER
with patch("ray.init", side_effect=SystemExit("started")), patch("requests.get", side_effect=SystemExit("probed")):
    try:
        inferaudit.verify_bank(sys.argv[2], execution=inferaudit.Execution(ray="local"))
    except inferaudit.InputError as error:
        print(error)
"""


@pytest.mark.parametrize("problem", ["network address", "cloud-metadata", "internals have changed"])
def test_a_ray_on_which_the_settings_do_not_take_is_refused(tmp_path, problem):
    np.save(bank := tmp_path / "bank.npy", np.ones((2, 2), "f2"))
    said = subprocess.check_output([sys.executable, "-c", CHANGED_RAY, problem, bank], text=True)
    assert "--ray local cannot keep Ray" in said and problem in said


def test_only_one_module_uses_rays_internals():
    users = [path.name for path in (ROOT / "lib").rglob("*.py") if re.search(r"\bray\._[a-z]", path.read_text())]
    assert users == ["ray_internals.py"]
