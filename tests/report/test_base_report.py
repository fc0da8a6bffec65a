import json
import subprocess
import sys

import pytest

import inferaudit
from inferaudit import registry

JOBS = [job for job in registry.JOBS if job != "replay"]  # replay has no demo: it needs a model


@pytest.mark.parametrize("job", JOBS)
def test_every_report_has_a_version_an_exit_code_a_table_and_a_short_repr(demo, job):
    saved = (demo / f"{job}.json").read_text()
    report = registry.report_model(job).model_validate_json(saved)
    assert report.inferaudit_version == inferaudit.__version__
    assert report.exit_code == json.loads(saved)["exit_code"] == (job == "bank")
    assert report.to_polars().height > 0 and report.to_polars().width > 3
    lines = repr(report).splitlines()
    assert len(lines) <= 20 and max(map(len, lines)) <= 80 and str(report) == repr(report)


def test_a_report_saved_without_a_version_is_not_given_ours(demo):
    saved = json.loads((demo / "bank.json").read_text())
    del saved["inferaudit_version"]
    assert registry.report_model("bank").model_validate(saved).inferaudit_version is None


def test_dir_shows_the_public_names():
    assert {"audit_regime", "verify_bank", "Execution"} <= set(dir(inferaudit))
    assert "import_module" not in dir(inferaudit)


def test_help_imports_no_heavy_library():
    code = "import sys, inferaudit.cli.app; print({'polars', 'pyarrow', 'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
