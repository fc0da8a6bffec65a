import sys
import tempfile
import time
from pathlib import Path

from inferaudit.samples import sweep
from tests.bench.measure import HERE, OURS, generated, in_turn, megabytes_in
from tests.cluster.rig import running_cluster


def run():
    root = generated("sweep", lambda folder: sweep.main([str(folder), "--duration", "1800"]))
    audit, size = [*OURS, "regime", "--run-root", root], megabytes_in(root)
    one, two = in_turn([*audit, "--workers", 1], [*audit, "--workers", 2])
    print(f"regime, {size:.0f} MB, threads: one worker {one.seconds:.1f} s, two {two.seconds:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as state, running_cluster(Path(state)) as cluster:
        for workers in (1, 2):
            started = time.perf_counter()
            assert cluster.run(*audit, "--ray", cluster.address, "--workers", workers).returncode == 0
            print(f"  on Ray, {workers} at a time: {time.perf_counter() - started:.1f} s with connecting", flush=True)
        ended = cluster.run(sys.executable, HERE / "scale_driver.py", cluster.address, root / "manifest.json")
        print(ended.stdout or ended.stderr)
