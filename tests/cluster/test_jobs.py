"""Jobs on a running cluster give the reports that they give in one process."""

import json

import pytest

from inferaudit import audit_regime
from inferaudit.samples import sweep
from tests.cluster.rig import endpoints, is_loopback
from tests.compare import assert_same


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    sweep.main([str(folder := tmp_path_factory.mktemp("sweep")), "--duration", "10"])
    return folder


def test_ray_job_submit(cluster, root, tmp_path):
    output = tmp_path / "audit.json"
    ended = cluster.submit("regime", "--run-root", root, "--output", output, "--shard-size", "211KB")
    assert output.exists(), ended.stdout + ended.stderr
    assert_same(json.loads(output.read_text()), audit_regime(root).model_dump(mode="json"))
    seen = endpoints(cluster.pid)
    assert seen and all(is_loopback(address) for _, address in seen), seen


def test_a_named_address(cluster, root, tmp_path):
    flags = "--ray", cluster.address, "--workers", "1", "--json", "--work-dir", tmp_path
    ended = cluster.run("inferaudit", "regime", "--run-root", root, *flags)
    assert ended.stdout, ended.stderr
    assert_same(json.loads(ended.stdout), audit_regime(root).model_dump(mode="json"))
