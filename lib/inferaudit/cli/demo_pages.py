"""Every analysis on the bundled samples, as pages with an index."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import typer

from inferaudit import registry, signatures
from inferaudit.base_report import Made, Report
from inferaudit.cli.job_command import command_of, run_job
from inferaudit.errors import InputError
from inferaudit.report.page import html_of
from inferaudit.runtime import storage
from inferaudit.runtime.storage import destinations
from inferaudit.samples.workspace import write_samples
from inferaudit.view import Command, Note, Section, View

_MARKER, _INDEX = ".inferaudit-demo", "index.html"


def run_demo(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield each question and its answer. It replaces the samples of an earlier demo, and no others."""
    demos = {
        demo.page or job: (job, demo)
        for job in registry.JOBS
        for demo in getattr(registry.command_module(job), "DEMOS", ())
    }
    destinations.claim_folder("--out", folder)
    kinds = {"json": signatures.REPORT, "html": signatures.PAGE}
    outputs = {_INDEX: signatures.PAGE} | {f"{page}.{kind}": kinds[kind] for page in demos for kind in kinds}
    with destinations.read_back_later():  # they are removed below, and a sample may then get one's inode
        for name, signature in outputs.items():
            destinations.claim_derived_file("--out", folder / name, signature)
    samples = folder / "samples"
    if samples.exists() and not (samples / _MARKER).exists():
        raise InputError(f"{samples} is not from an earlier demo. Name another folder with --out.")
    for name, signature in outputs.items():
        destinations.remove_earlier_output(str(folder / name), signature)
    shutil.rmtree(samples, ignore_errors=True)
    samples.mkdir(parents=True)
    (samples / _MARKER).touch()
    write_samples(samples)
    with chdir(samples):  # so that the pages name the paths that their commands do
        reports = {page: _run(job, demo.arguments) for page, (job, demo) in demos.items()}
    sections = []
    for page, (job, demo) in demos.items():
        view = registry.view_of(job, report := reports[page])
        storage.write(str(folder / f"{page}.json"), [report.model_dump_json(indent=2).encode()])
        storage.write(str(folder / f"{page}.html"), [html_of(job, view, demo.origin, report.made, _INDEX).encode()])
        command = Command(f"inferaudit {job} {demo.arguments}")
        sections.append(Section(demo.question, [view.answer, command, Note(demo.origin)], link=f"{page}.html"))
        yield demo.question, view.answer
    advice = ["Open a question's page. To try its command yourself, run it in the samples folder beside this file."]
    index = View("bundled samples", "What do you want to know?", sections=sections, next_step=advice)
    storage.write(str(folder / _INDEX), [html_of("demo", index, made=Made.now(["demo"])).encode()])


def _run(job: str, arguments: str) -> Report:
    (parser := typer.Typer(add_completion=False)).command(job)(command_of(job))
    values: dict[str, Any] = typer.main.get_command(parser).make_context(job, shlex.split(arguments)).params
    return run_job(job, values)[0].model_copy(update={"made": Made.now([job, *shlex.split(arguments)])})
