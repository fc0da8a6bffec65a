"""Whatever is lost in mid-run, the end is the right report or exit 4."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from inferaudit import audit_regime
from inferaudit.samples import sweep
from tests.cluster.rig import BIN, family, running_cluster
from tests.compare import assert_same

slow = pytest.mark.slow
SMALL = "--shard-size", "32KB"
MIDWAY = 12  # checkpoint files; the streams alone fill more than twice as many


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    sweep.main([str(folder := tmp_path_factory.mktemp("faults") / "sweep"), "--duration", "10"])
    return folder


@contextmanager
def regime(root, *flags, cluster=None, cwd=None, **variables):
    command = [BIN / "inferaudit", "regime", "--run-root", root, "--json", *flags]
    command += ["--ray", cluster.address] if cluster else []
    environment = (cluster.environment() if cluster else os.environ) | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=cwd, start_new_session=True, **pipes) as run:
        try:
            yield run
        finally:
            run.terminate()


def saved(work):
    """Each checkpoint's inode, which writing it again would change."""
    return {path.name: path.stat().st_ino for path in work.glob("shards/[!.]*")}


def until_midway(run, work):
    while len(saved(work)) < MIDWAY:
        assert run.poll() is None, run.communicate()
        time.sleep(0.02)


def assert_right(run, root):
    out, err = run.communicate(timeout=120)
    assert run.returncode == 0, err
    assert_same(json.loads(out), audit_regime(root).model_dump(mode="json"))


def failure(run, code):
    out, err = run.communicate(timeout=120)
    assert (run.returncode, out) == (code, ""), err
    assert "Traceback" not in err, err
    return err


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def busy_workers(cluster):
    found = []
    for process in (process for raylet in cluster.raylets for process in family(raylet)):
        with suppress(psutil.Error):
            found += [process] if "ray::_run_batch" in "".join(process.cmdline()) else []
    return found


@pytest.mark.parametrize("hidden", ["input", pytest.param("work", marks=slow)])
def test_a_path_that_workers_cannot_see(cluster, root, hidden):
    # The nodes share a disk, but this path leads each process to a folder of its own.
    paths = ["/proc/self/cwd/sweep"] if hidden == "input" else [root, "--work-dir", "/proc/self/cwd/work"]
    with regime(*paths, cluster=cluster, cwd=root.parent) as run:
        err = failure(run, 2)
    assert ("cannot see" if hidden == "input" else "does not share --work-dir") in err
    assert paths[-1] in err and "Use s3://" in err
    assert not list(root.parent.glob("work/*"))


def test_a_lost_node_changes_nothing_and_losing_all_is_exit_4(root, tmp_path):
    with running_cluster(tmp_path / "state") as cluster:
        with regime(root, *SMALL, "--work-dir", tmp_path / "one", cluster=cluster) as run:
            until_midway(run, tmp_path / "one")
            os.kill(cluster.raylets[0], signal.SIGKILL)
            assert_right(run, root)
        flags = *SMALL, "--work-dir", tmp_path / "two", "--output", tmp_path / "audit.json"
        with regime(root, *flags, cluster=cluster, INFERAUDIT_RAY_WAIT_SECONDS="1") as run:
            until_midway(run, tmp_path / "two")
            os.kill(cluster.raylets[1], signal.SIGKILL)
            err = failure(run, 4)
    assert "Waiting up to 1 s" in err and f"Unfinished: {root}" in err
    assert not (tmp_path / "audit.json").exists()


LOST_TABLES = """
import os, sys, time, pyarrow as pa, pytest, ray
from inferaudit import Execution
from inferaudit.errors import RunFailed
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task

def make(n):
    time.sleep(0.2)
    return Keyed(os.getppid(), {0: pa.table({"n": [n] * 100_000})})  # too large to travel with the reply

def total(tables):
    return sum(sum(table["n"].to_pylist()) for table in tables)

with start(Execution(ray=sys.argv[1], shard_size=1)) as runner:
    raylets = {int(pid) for pid in sys.argv[2:]}
    parents, shuffle = runner.shuffle("", [Task(f"shard {n}", make, (n,)) for n in range(12)])
    os.kill(lost := parents[1], 9) if parents[1] in raylets else sys.exit("not a raylet")
    assert runner.map("", [keyed_task("sum", total, [shuffle[0]])]) == [6_600_000]
    assert shuffle[0].load()[1]["n"][0].as_py() == 1
    _, last = runner.shuffle("", [Task("shard 17", make, (17,))])
    os.kill((raylets - {lost}).pop(), 9)
    os.environ["INFERAUDIT_RAY_WAIT_SECONDS"] = "1"
    with pytest.raises(RunFailed, match="shard 17"):
        last[0].load()
"""


def test_tables_lost_between_stages_are_computed_again_while_a_node_is_left(tmp_path):
    with running_cluster(tmp_path) as cluster:
        ended = cluster.run(sys.executable, "-c", LOST_TABLES, cluster.address, *cluster.raylets)
    assert (ended.returncode, ended.stdout) == (0, ""), ended.stderr


REGROUPED_TABLES = """
import os, sys, pyarrow as pa
from inferaudit import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task

def make(n):
    return Keyed(None, {key: pa.table({"n": [n * 100 + key]}) for key in range(20) if (n + key) % 3})

def listed(tables):
    return [table["n"][0].as_py() for table in tables]

with start(Execution(ray=sys.argv[1], shard_size=1)) as runner:
    runner.executor.shards_per_batch = 2
    _, shuffle = runner.shuffle("", [Task(f"shard {n}", make, (n,)) for n in range(60)])
    assert {len(shuffle[key].segments) for key in shuffle} == {1}
    os.kill(int(sys.argv[2]), 9)
    found = runner.map("", [keyed_task("", listed, [shuffle[key]]) for key in range(20)])
    assert found == [[n * 100 + key for n in range(60) if (n + key) % 3] for key in range(20)]
"""


def test_keys_spread_over_many_files_are_fetched_from_one_and_survive_a_lost_node(tmp_path):
    with running_cluster(tmp_path) as cluster:
        ended = cluster.run(sys.executable, "-c", REGROUPED_TABLES, cluster.address, cluster.raylets[0])
    assert (ended.returncode, ended.stdout) == (0, ""), ended.stderr


@slow
def test_when_retries_run_out(cluster, root, tmp_path):
    with regime(root, "--workers", "1", "--output", tmp_path / "audit.json", cluster=cluster) as run:
        while run.poll() is None:
            for worker in busy_workers(cluster):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            time.sleep(0.005)
        err = failure(run, 4)
    assert f"Ray lost {root}" in err and "No verdict was written" in err
    assert not (tmp_path / "audit.json").exists()


def test_a_killed_driver_resumes_and_a_changed_input_is_read_again(cluster, tmp_path):
    sweep.main([str(root := tmp_path / "sweep"), "--duration", "10"])
    flags = *SMALL, "--work-dir", (work := tmp_path / "work")
    with regime(root, *flags, cluster=cluster) as run:
        until_midway(run, work)
        run.kill()
    finished = saved(work)
    with regime(root, *flags, cluster=cluster) as run:
        assert_right(run, root)
    assert finished.items() < saved(work).items()

    before = audit_regime(root)
    sweep.main([str(other := tmp_path / "other"), "--duration", "10", "--seed", "1"])
    for path in filter(os.path.isfile, other.rglob("*")):
        (root / path.relative_to(other)).write_bytes(path.read_bytes())
    assert audit_regime(root).runs != before.runs
    with regime(root, *flags, cluster=cluster) as run:
        assert_right(run, root)


def test_an_s3_outage(cluster, s3, root, tmp_path):
    """The cluster started without the AWS variables, so this also shows that workers get the driver's."""
    url = s3.upload(root, "sweep")
    with regime(url, *SMALL, "--work-dir", tmp_path, cluster=cluster) as run:
        until_midway(run, tmp_path)
        s3.stop()
        time.sleep(2)
        assert run.poll() is None
        s3.start()
        assert_right(run, url)


@pytest.mark.parametrize("flags", [(), pytest.param(("--ray", "local"), marks=slow)], ids=["threads", "ray"])
def test_ctrl_c(root, tmp_path, flags):
    with regime(root, *SMALL, "--work-dir", tmp_path, *flags) as run:
        until_midway(run, tmp_path)
        processes, finished = family(run.pid), saved(tmp_path)
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert "Stopped. No verdict was written." in failure(run, 4)
    assert_gone(processes)
    assert finished.items() <= saved(tmp_path).items()


@slow
def test_ray_job_stop(cluster, root, tmp_path):
    flags = "--run-root", root, "--shard-size", "2KB", "--work-dir", tmp_path, "--output", tmp_path / "audit.json"
    submit = "ray", "job", "submit", "--no-wait", "--submission-id", "to-stop"
    ended = cluster.run(*submit, "--runtime-env", "jobs/runtime-env.yaml", "--", "python", "jobs/regime.py", *flags)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    deadline = time.monotonic() + 100
    while len(saved(tmp_path)) < MIDWAY or not (workers := busy_workers(cluster)):
        assert time.monotonic() < deadline, cluster.run("ray", "job", "logs", "to-stop").stdout
        time.sleep(0.02)
    drivers = []
    for process in family(cluster.pid):
        with suppress(psutil.Error):
            drivers += [process] if "jobs/regime.py" in process.cmdline() else []
    finished = saved(tmp_path)
    assert drivers and cluster.run("ray", "job", "stop", "to-stop").returncode == 0
    assert_gone([*drivers, *workers])
    assert "Stopped. No verdict was written." in cluster.run("ray", "job", "logs", "to-stop").stdout
    assert finished.items() <= saved(tmp_path).items()
    assert not (tmp_path / "audit.json").exists()


@slow
def test_two_private_clusters_in_one_process(root):
    script = "import sys, inferaudit as i\nfor _ in 1, 2: "
    script += "print(i.audit_regime(sys.argv[1], execution=i.Execution(ray='local', workers=1)).decision)"
    out = subprocess.check_output([sys.executable, "-c", script, root], text=True)
    assert out.split() == [audit_regime(root).decision] * 2
