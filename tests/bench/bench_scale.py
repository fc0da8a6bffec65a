import sys
import tempfile
import time
from pathlib import Path

from tests.bench import bench_regime
from tests.bench.measure import HERE, in_turn, size_of
from tests.cluster.rig import running_cluster


def run():
    root, audit = bench_regime.job()
    one, two = in_turn([*audit, "--workers", 1], [*audit, "--workers", 2])
    print(f"regime, {size_of(root)}, threads: one worker {one.seconds:.1f} s, two {two.seconds:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as state, running_cluster(Path(state)) as cluster:
        for workers in (1, 2):
            started = time.perf_counter()
            assert cluster.run(*audit, "--ray", cluster.address, "--workers", workers).returncode == 0
            print(f"  on Ray, {workers} at a time: {time.perf_counter() - started:.1f} s with connecting", flush=True)
        driver = sys.executable, HERE / "scale_driver.py", cluster.address, root / "manifest.json"
        for arguments in ((100_000, 4), (100_000, 32), (100_000, 128), (100_000, 32, Path(state) / "work")):
            ended = cluster.run(*driver, *arguments, timeout=None)
            print(ended.stdout.strip() or ended.stderr, flush=True)
