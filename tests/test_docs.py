"""The manual's commands run, its links lead somewhere, and its schemas describe today's reports."""

import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import typer

from inferaudit.cli.app import app
from inferaudit.registry import JOBS
from inferaudit.report_schemas import write_schemas
from inferaudit.samples.workspace import write_samples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(text):
    """The arguments of each line that calls inferaudit, directly or as a script in jobs/."""
    for line in text.replace("\\\n", " ").splitlines():
        if call := re.match(r"\s*(?:\S*/)?inferaudit (.*)", line):
            yield shlex.split(call[1], comments=True)
        elif job := re.search(r"python jobs/(\w+)\.py (.*)", line):
            yield [job[1].removesuffix("_files"), *shlex.split(job[2], comments=True)]


def fenced(page):
    return list(commands("".join(block for kind, block in FENCED.findall(page.read_text()) if kind == "sh")))


def indented(page):
    """Indented blocks hold the steps that need vLLM or a cluster."""
    return list(commands("\n".join(re.findall(r"^ {4}.*", FENCED.sub("", page.read_text()), re.MULTILINE))))


def runnable(page):
    return [
        command
        for command in fenced(page)
        if command[0] not in ("replay", "--install-completion") and not any("://" in word for word in command)
    ]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)


@each(filter(runnable, PAGES))
def test_the_commands_of_a_page_run_in_order(page, samples, cli):
    for command in runnable(page):
        ended = cli(*command)
        damaged = command[0] == "bank" and "cache" in command
        assert ended.code == (1 if damaged else 0), f"{shlex.join(command)}\n{ended.out}{ended.err}"
        assert "Traceback" not in ended.err


@each(page for page in PAGES if fenced(page) or indented(page))
def test_the_flags_of_every_command_parse(page):
    known = typer.main.get_command(app).commands
    for name, *arguments in fenced(page) + indented(page):
        if not name.startswith("-") and "--help" not in arguments:
            assert known[name].make_context(name, arguments).params


def test_every_command_is_shown_in_the_manual():
    shown = {command[0] for page in PAGES for command in fenced(page)}
    assert shown >= set(typer.main.get_command(app).commands)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_schemas_are_current(tmp_path):
    write_schemas(tmp_path)
    kept, fresh = ({f.name: f.read_text() for f in folder.iterdir()} for folder in (ROOT / "docs/schemas", tmp_path))
    assert kept == fresh, "run `make schemas`"


def test_real_reports_fit_their_own_schema_and_no_other(samples, cli):
    schemas = {name: json.loads((ROOT / f"docs/schemas/{name}.json").read_text()) for name in JOBS}
    validators = {name: jsonschema.Draft202012Validator(schema) for name, schema in schemas.items()}
    for command in (
        "regime --run-root sweep",
        "diagnose server.log --plan-sweep planned",
        "ingest sweep --store store",
        "compare --store store --slo ttft=500",
        "acceptance dumps/quantised.jsonl --baseline dumps/bf16.jsonl",
        "trials attempts --baseline A1",
        "predict sweep/*=4096/run=0.json --try rate=4,inf",
        "bank --cache-dir cache",
    ):
        own, *arguments = command.split()
        report = json.loads(cli(own, *arguments, "--json").out)
        validators[own].validate(report)
        assert [name for name, validator in validators.items() if validator.is_valid(report)] == [own]
