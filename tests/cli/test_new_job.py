"""A job is one package and one line of the registry."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import inferaudit

TOY = {
    "__init__.py": "",
    "report.py": """
from typing import Literal
from pydantic import Field
from inferaudit.base_report import Report

class ToyReport(Report):
    schema_name: Literal["inferaudit-toy-v1"] = Field("inferaudit-toy-v1", alias="schema")
    letters: int
    workers: int | None
""",
    "command.py": '''
def command(shared, word: str):
    """Count the letters of a word."""
    from inferaudit.findings import Findings
    from inferaudit.toy.report import ToyReport

    findings = Findings()
    if not word.isalpha():
        findings.error("not_letters", "the word has other characters")
    found = {"findings": findings.listed(), "finding_counts": findings.counts()}
    return ToyReport(letters=len(word), workers=shared.execution.workers, **found)
''',
    "view.py": """
from inferaudit.charts import Axis, Chart, Panel, Point, Series
from inferaudit.view import Section, Table, View

def view(report):
    plot = Chart("the bar", [Panel(Axis("Word"), Axis("Letters"), [Series("a", [Point(1, report.letters)])])])
    counts = Section("Counts", [Table(["Letters"], [[report.letters]]), plot])
    return View("a word", f"It has {report.letters} letters.", [], [counts])
""",
}


def test_a_toy_job_gets_its_command_schema_terminal_output_and_page(tmp_path):
    package = shutil.copytree(Path(inferaudit.__file__).parent, tmp_path / "lib/inferaudit")
    (package / "toy").mkdir()
    for name, source in TOY.items():
        (package / "toy" / name).write_text(source)
    (package / "registry.py").write_text((package / "registry.py").read_text().replace("JOBS = (", 'JOBS = ("toy",'))

    def run(module, *arguments):
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        command = [sys.executable, "-m", module, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert "Count the letters of a word." in run("inferaudit", "--help").stdout
    ended = run("inferaudit", "toy", "abc1", "--workers", "3", "--verbose", "--output", "toy.json")
    assert ended.returncode == 1, ended.stderr
    assert ended.stdout.startswith("It has 4 letters.") and "Counts" in ended.stdout and "[not_letters]" in ended.stdout
    saved = json.loads((tmp_path / "toy.json").read_text())
    assert (saved["workers"], saved["exit_code"], saved["inferaudit_version"]) == (3, 1, inferaudit.__version__)
    assert run("inferaudit", "report", "toy.json").returncode == 0
    assert "<h1>It has 4 letters.</h1>" in (page := (tmp_path / "toy.html").read_text()) and "the bar" in page
    assert run("inferaudit.report_schemas", "schemas").returncode == 0
    assert "letters" in json.loads((tmp_path / "schemas/toy.json").read_text())["properties"]
