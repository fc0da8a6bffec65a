"""The package as users get it: in a new environment, with nothing of the checkout on its path."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ("index", "inspect", "regime", "diagnose", "ingest", "compare", "predict", "acceptance", "trials", "bank")
PAGES += ("capacity", "gate", "quality", "trace")


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    ended = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    return folder


def pip(environment, *arguments):
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "--quiet", *arguments, cwd=environment)


@pytest.fixture(params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def source(request, tmp_path):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("inferaudit-*.whl")
    return wheel


def test_the_demo_and_a_ray_run_work_once_installed(environment, source, tmp_path):
    program = environment / "bin/inferaudit"
    pip(environment, "uninstall", "--yes", "inferaudit")  # its dependencies stay, for the next source
    assert not program.exists()
    # As a constraint, the lock installs nothing that the package fails to declare.
    pip(environment, "install", "--no-compile", "--constraint", ROOT / "requirements.lock", source)
    imported = run(environment / "bin/python", "-c", "import inferaudit; print(inferaudit.__file__)", cwd=tmp_path)
    assert Path(imported.strip()).resolve().is_relative_to(environment.resolve())

    run(program, "demo", "--out", "demo", cwd=tmp_path)
    assert {page.stem for page in (tmp_path / "demo").glob("*.html")} == set(PAGES)

    audit = program, "regime", "--run-root", "demo/samples/sweep", "--json"
    on_ray = json.loads(run(*audit, "--ray", "local", "--workers", "2", cwd=tmp_path))
    assert on_ray["decision"] == "STOP_NO_NEW_INSTRUMENTATION_NEEDED"
    assert on_ray["decision_audit"] == json.loads(run(*audit, cwd=tmp_path))["decision_audit"]
