"""Small calls, whose time is mostly that of imports."""

import shutil
import sys

from inferaudit.samples.workspace import write_samples
from tests.bench.measure import OURS, Row, generated, in_turn

IMPORTS = [sys.executable, "-c", "import polars, pyarrow, numpy, pydantic, rich, typer"]


def small_inputs(folder):
    write_samples(folder)
    shutil.copytree(folder / "sweep", folder / "summaries", ignore=shutil.ignore_patterns("*.log", "*.jsonl", "sum*"))


def run():
    yield Row("`--help`", "", *in_turn([*OURS, "--help"]))
    folder = generated("small", small_inputs)
    for job, given, path in (
        ("compare", "15 summaries", "summaries"),
        ("regime", "the demo's sweep", "sweep"),
        ("diagnose", "the demo's log", "server.log"),
    ):
        ours, theirs = in_turn([*OURS, job, folder / path], IMPORTS)
        yield Row(f"`{job}`", given, ours, "importing the libraries", theirs)
