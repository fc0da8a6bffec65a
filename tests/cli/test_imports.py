import subprocess
import sys

import pytest
from scipy.special import stdtrit

from inferaudit.samples.workspace import write_samples
from inferaudit.stats.intervals import student

UNUSED = ("pandas", "scipy", "ray", "botocore", "jinja2", "vl_convert", "inferaudit.traces.read")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize("arguments", ["compare before", "regime sweep", "diagnose server.log"])
def test_a_small_call_imports_nothing_large_that_it_does_not_use(arguments, samples):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{listing}; from inferaudit.cli.app import main; main()", *arguments.split()]
    ended = subprocess.run(command, cwd=samples, capture_output=True, text=True, check=True)
    assert "polars" in ended.stderr.split()
    assert set(UNUSED).isdisjoint(ended.stderr.split())


@pytest.mark.parametrize("count", [2, 2.3, 3, 5, 30, 401, 10**5])
def test_students_quantile_is_scipys(count):
    assert student(count) == pytest.approx(stdtrit(count - 1, 0.975), rel=1e-9)
