"""`jobs/replay.py`, on a cluster whose head has no CPUs."""

import pytest

from tests.cluster.rig import running_cluster
from tests.replay.tiny import tiny_model


@pytest.mark.slow
def test_ray_job_submit_gives_the_dumps_of_one_process(tmp_path, cli):
    for seed in (0, 1):
        tiny_model(tmp_path / f"model{seed}", seed)
    (corpus := tmp_path / "corpus").mkdir()
    for name in "ab":
        (corpus / f"{name}.txt").write_text(f"Document {name} says the same thing again. " * 3)
    flags = tmp_path / "model0", "--draft", tmp_path / "model1", "--corpus", corpus, "--dump"
    assert cli("replay", *flags, tmp_path / "here").code == 0
    with running_cluster(tmp_path / "cluster") as cluster:
        ended = cluster.submit("replay", *flags, tmp_path / "there")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    here, there = ({p.name: p.read_text() for p in (tmp_path / side).glob("*.jsonl")} for side in ("here", "there"))
    assert len(here) == 2 and here == there
