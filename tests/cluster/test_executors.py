"""The seeded properties of the jobs hold on Ray as they do on threads."""

import sys

BANK = """
import random, sys, tempfile, pathlib, ray, inferaudit
from tests.bank.test_scan import check

ray.init(sys.argv[1])
for seed in range(15):
    with tempfile.TemporaryDirectory() as folder:
        check(pathlib.Path(folder), random.Random(seed), inferaudit.Execution(ray="auto"))
"""


def test_random_bank_damage(cluster):
    ended = cluster.run(sys.executable, "-c", BANK, cluster.address)
    assert ended.returncode == 0, ended.stderr
