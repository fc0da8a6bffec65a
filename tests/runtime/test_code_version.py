"""Which releases keep a bank's checkpoints."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import inferaudit
from inferaudit.runtime.execute.code_version import modules_behind


def test_only_a_release_that_changes_the_scan_reads_the_bank_again(tmp_path):
    source = shutil.copytree(Path(inferaudit.__file__).parent, tmp_path / "lib/inferaudit")
    np.save(bank := tmp_path / "bank.npy", np.random.default_rng(0).normal(size=(50, 8)))

    def reused_after_editing(*names):
        for name in names:
            (source / name).write_text((source / name).read_text() + "RELEASE = 2\n")
        command = "-m", "inferaudit", "bank", bank, "--work-dir", tmp_path / "work", "--trust-unchanged", "--json"
        out = subprocess.check_output([sys.executable, *command], env=os.environ | {"PYTHONPATH": str(source.parent)})
        return json.loads(out)["bytes_reused"]

    assert not reused_after_editing()
    assert reused_after_editing("__init__.py", "regime/audit.py", "bank/judge.py", "runtime/execute/runner.py")
    assert not reused_after_editing("bank/checks/faults.py")


def test_every_reader_counts_even_if_it_is_imported_late():
    readers = {f"formats.{path.stem}" for path in Path(inferaudit.__file__).parent.glob("bank/formats/[!_]*.py")}
    wanted = readers - {"formats.delta_log"} | {"formats", "reading.columns", "reading.arrow_ipc"}
    wanted |= {"checks.id_tables", "checks.ranges", "duplicates.samples"}
    assert {f"inferaudit.bank.{name}" for name in wanted} <= modules_behind("inferaudit.bank.file_tasks")
