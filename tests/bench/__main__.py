"""`python -m tests.bench [NAME...]`: each module here with a `run` function is one benchmark."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"No benchmark named {', '.join(unknown)}. Choose from: {', '.join(known)}")
print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or known:
    print(f"\n== {name}", flush=True)
    import_module(f"tests.bench.bench_{name}").run()
