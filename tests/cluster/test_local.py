"""`--ray local`: a private cluster that stays on loopback and leaves nothing behind."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from inferaudit import audit_regime
from inferaudit.samples import sweep
from tests.cluster.rig import endpoints, family, is_loopback
from tests.compare import assert_same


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


PROBE = """
import os, sys
from unittest.mock import patch
from inferaudit.runtime.execute import loopback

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
