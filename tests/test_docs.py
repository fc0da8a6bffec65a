"""The manual's examples run and print what it shows, its links lead somewhere, and its schemas are today's."""

import ast
import inspect
import json
import re
import shutil
import signal
from pathlib import Path

import jsonschema
import pytest
import typer

import inferaudit
from inferaudit.cli.app import app
from inferaudit.registry import JOBS
from inferaudit.replay.chat import conversations
from inferaudit.report_schemas import write_schemas
from inferaudit.runtime import storage
from inferaudit.samples.workspace import write_samples
from tests.manual import FENCED, PAGES, ROOT, commands, follow, is_runnable, save_records

COMMANDS = typer.main.get_command(app).commands


def fenced(page):
    return list(commands("".join(block for kind, _, block in FENCED.findall(page.read_text()) if kind == "sh")))


def indented(page):
    """Indented blocks hold the steps that need vLLM or a cluster."""
    return list(commands("\n".join(re.findall(r"^ {4}.*", FENCED.sub("", page.read_text()), re.MULTILINE))))


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def pristine_samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.fixture
def samples(pristine_samples, tmp_path, monkeypatch):
    shutil.copytree(pristine_samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@each(page for page in PAGES if any(map(is_runnable, fenced(page))))
def test_the_examples_of_a_page_run_in_order_and_print_what_it_shows(page, samples):
    (words, numbers), (shown_words, shown_numbers) = (
        parted(text) for text in (follow(page.read_text()), page.read_text())
    )
    assert words == shown_words, "run `python -m tests.manual`"
    assert numbers == pytest.approx(shown_numbers, rel=0.005), "run `python -m tests.manual`"


def test_an_output_that_is_out_of_date_is_noticed(samples):
    page = "```sh\ninferaudit bank embeddings\n```\n```text\nIncomplete.\n```\n"
    assert "```text\nComplete: all 3,000 rows" in follow(page)


def test_the_chat_record_is_a_conversation(samples):
    save_records((ROOT / "docs/reference/replay.md").read_text())
    (chat,) = conversations(storage.find("chats.jsonl"))
    assert [turn["role"] for turn in chat.messages()] == ["user", "assistant"]


def test_the_sidecar_of_hidden_states_gives_their_shape(samples):
    sidecar = re.search(r'`(\{"n_tokens".*?)`', (ROOT / "docs/reference/bank.md").read_text())[1]
    Path("a.hiddens.meta.json").write_text(sidecar)
    Path("a.hiddens").write_bytes(bytes(2048 * 768 * 2))
    report = inferaudit.verify_bank("a.hiddens")
    assert report.zero_rows == 2048 and "size_mismatch" not in report.finding_counts


def test_the_records_of_a_sweep_with_a_manifest_make_a_sound_one(samples):
    save_records((ROOT / "docs/reference/regime.md").read_text())
    result = json.loads(Path("pilot/sessions/base/rep1/result.json").read_text())
    missed = {"slo_pass_count": 0, "pass_rate": 0.0, "feasible": False}
    for config in json.loads(Path("pilot/manifest.json").read_text())["configs"][1:]:
        session = shutil.copytree("pilot/sessions/base", Path("pilot/sessions", config["id"]))
        own = {"config_id": config["id"], "mns": config["mns"], "mbbt": config["mbbt"]}
        (session / "rep1/result.json").write_text(json.dumps(result | own | missed))
    report = inferaudit.audit_regime("pilot")
    assert (report.layout, report.findings) == ("pilot", [])


@each(page for page in PAGES if re.search(r"inferaudit\.\w+\(", page.read_text()))
def test_python_calls_fit_their_functions(page):
    for source in re.findall(r"inferaudit\.\w+\([^`\n]*\)", page.read_text()):
        call = ast.parse(source, mode="eval").body
        signature = inspect.signature(getattr(inferaudit, call.func.attr))
        assert signature.bind_partial(*call.args, **{keyword.arg: keyword for keyword in call.keywords})


def flags_of(name):
    return {flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("--")}


def test_every_flag_is_in_the_manual():
    mentioned = {flag for page in PAGES for flag in re.findall(r"--[a-z][a-z-]*", page.read_text())}
    assert {flag for name in COMMANDS for flag in flags_of(name)} - mentioned == set()


@pytest.mark.parametrize(
    ("page", "flags"),
    [
        ("reference/execution.md", {"--ray", "--workers", "--shard-size", "--work-dir"}),
        ("reference/formats.md", {"--column", "--label", "--label-from", "--labels"}),
    ],
)
def test_a_page_opens_by_naming_the_commands_that_take_its_flags(page, flags):
    opening = (ROOT / "docs" / page).read_text().partition(" take ")[0]
    assert set(re.findall(r"`(\w+)`", opening)) == {name for name in COMMANDS if flags <= flags_of(name)}


@each(page for page in PAGES if fenced(page) or indented(page))
def test_the_flags_of_every_command_parse(page):
    for name, *arguments in fenced(page) + indented(page):
        if not name.startswith("-") and "--help" not in arguments:
            assert COMMANDS[name].make_context(name, arguments).params


def test_every_command_is_shown_in_the_manual():
    shown = {command[0] for page in PAGES for command in fenced(page)}
    assert shown >= set(COMMANDS)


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
        "inspect sweep",
        "regime sweep",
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


def parted(text):
    """A fit's last digit depends on the processor, so numbers are compared apart from the words."""
    number = re.compile(r"\d+(?:\.\d+)?")
    return number.sub("0", text), [float(found) for found in number.findall(text)]
