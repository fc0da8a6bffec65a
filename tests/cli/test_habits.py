"""What every command has in common: paths, flags, help, and the next step."""

import json
import re
import shlex
from collections import defaultdict

import pytest
import typer

import inferaudit
from inferaudit import registry
from inferaudit.cli.app import app
from inferaudit.samples.workspace import write_samples

COMMANDS = typer.main.get_command(app).commands
# Released names that mean something else in another command. Help leads with the name that replaces each.
FORMER_NAMES = {("bank", "--chunk"), ("acceptance", "--gate"), ("trials", "--csv")}
# An outcome of each kind, and how its next step opens.
NEXT_STEPS = {
    "regime sweep": "Use these limits on your server:\n  --max-num-seqs",
    "regime sweep --slo ttft=1": "Run the sweep again at a lower load",
    "diagnose server.log": "Try --max-num-seqs",
    "bank embeddings": "Nothing to do",
    "bank cache": "Run the program that wrote the bank",
    "bank embeddings --expect-rows 4000": "Mend what the errors name",
    "ingest before --store new": "Compare the runs in the store:\n  inferaudit compare new",
    "ingest cut --store rejected": "Fix or restore",
    "compare sweep --slo ttft=1": "Run again at a lower load",
    "compare sweep --slo ttft=500 --target-rate 9": "Run one config at several request rates",
    "compare before after --by name --baseline name=before": "To fail a build",
    "compare before after --by name --baseline name=before --max-regression 900%": "Nothing to do",
    "compare before after --by name --baseline name=before --max-regression 0": "Hold this change back",
    "predict sweep/*seqs=8*=2048/run=0.json --try rate=4": "",
    "acceptance drafters/large.jsonl --draft-cost 0.1": "Draft ",
    "acceptance drafters/large.jsonl --baseline drafters/small.jsonl": "Acceptance alone is not speed",
    "acceptance cut.jsonl": "Restore those dumps",
    "trials attempts": "",
    "inspect embeddings": "",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_samples(samples := tmp_path_factory.mktemp("demo") / "samples")
    (samples.parent / "regime.json").write_text(inferaudit.audit_regime(samples / "sweep").model_dump_json(indent=2))
    (samples / "cut").mkdir()
    (samples / "cut/run.json").write_bytes((samples / "before/run=0.json").read_bytes()[:-50])
    (samples / "cut.jsonl").write_bytes((samples / "dumps/bf16.jsonl").read_bytes()[:-20])
    return samples


@pytest.fixture
def samples(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_a_path_by_position_gives_the_report_that_its_flag_does(cli, samples):
    by_position, by_flag = (json.loads(cli("regime", *flag, "sweep", "--json").out) for flag in ([], ["--run-root"]))
    assert by_position | {"made": None} == by_flag | {"made": None}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("regime", "PATH is missing"),
        ("regime a --run-root b", "PATH is given twice"),
        ("replay model", "CORPUS is missing"),
        ("replay model a --corpus b", "CORPUS is given twice"),
        ("bank a --cache-dir b", "Give either"),
        ("compare a --store b", "Give either"),
    ],
)
def test_a_path_is_given_once(cli, arguments, says):
    ended = cli(*arguments.split())
    assert ended.code == 2
    assert says in ended.err


@pytest.mark.parametrize(("typed", "read"), [([], "variable"), (["typed"], "typed"), (["--corpus", "flag"], "flag")])
def test_a_typed_corpus_comes_before_its_variable(cli, monkeypatch, typed, read):
    def refuse(_model, corpus, **_):
        raise inferaudit.InputError(corpus)

    monkeypatch.setenv("MEMRA_PROMPT_FILE", "variable")
    monkeypatch.setitem(vars(inferaudit), "replay_corpus", refuse)
    assert cli("replay", "model", *typed).err == f"inferaudit: {read}\n"


def test_a_flag_has_one_meaning():
    """A command may add its own detail, after a colon or in a second sentence."""
    meanings = defaultdict(set)
    for name, command in COMMANDS.items():
        for option in (param for param in command.params if param.param_type_name == "option"):
            for flag in option.opts:
                if (name, flag) in FORMER_NAMES:
                    assert flag != option.opts[0]
                else:
                    meanings[flag].add((re.split(r"[:.](?: |$)", option.help)[0], option.is_flag))
    assert {flag: said for flag, said in meanings.items() if len(said) > 1} == {}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_opens_with_a_question_and_examples_that_work(name, cli, samples):
    _usage, question, examples, *_ = cli(name, "--help").out.split("\n\n")
    assert question.endswith("?")
    assert question.strip() in cli("--help").out
    heading, *lines = (line.strip() for line in examples.splitlines())
    assert heading in ("Example:", "Examples:")
    assert lines[-1].startswith(f"inferaudit {name}")
    for line in lines:
        _, command, *arguments = shlex.split(line)
        assert COMMANDS[command].make_context(command, list(arguments)).params
        if command not in ("replay", "demo") and "http://" not in line:  # the demo has its own test
            ended = cli(command, *arguments)
            assert ended.code == line.startswith("inferaudit bank cache"), ended.err  # that bank is damaged


def test_every_job_that_needs_no_model_has_its_next_step_tested():
    assert {command.split()[0] for command in NEXT_STEPS} == set(registry.JOBS) - {"replay"}


@pytest.mark.parametrize("command", NEXT_STEPS)
def test_an_answer_has_one_next_step_on_one_screen(command, cli, samples):
    ended = cli(*command.split())
    step = ended.out.partition("\nNext step\n")[2]
    assert ended.out.count("Next step") == 1 and len(ended.out.splitlines()) <= 40, ended.err
    assert step.strip() and not re.search(r"STOP_|Verdict:|#\d|`", ended.out)
    assert step.startswith(NEXT_STEPS[command])


def test_the_page_has_the_next_step_too(samples):
    page = inferaudit.draw_report(inferaudit.verify_bank(["embeddings"]))
    assert re.search(r"Next step</h3>\s*<p>Nothing to do", page)
