"""One row for each command. A new command gets every test in this folder by adding its row."""

from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Command:
    template: str
    """Run in a copy of the samples. `{}` is the input."""
    input: str | None
    file: str | None
    """One file that the command reads."""
    outputs: tuple[str, ...] = ("--output", "--html")
    folders: tuple[str, ...] = ("--work-dir",)
    also_reads: tuple[str, ...] = ()
    """Globs of files that the command finds by itself."""
    walks: bool = True
    """Whether the input is a folder of the user's files."""
    pipe: bool = True
    lines: str | None = None
    """A file of lines that the command takes in place of the input."""
    needs_model: bool = False
    """Without a model, only its refusals can be tested."""

    @property
    def name(self):
        return self.template.split()[0]

    def arguments(self, source=None):
        return self.template.format(source or self.input).split()


COMMANDS = [
    Command("inspect {}", "logs", "logs/server.log", walks=False, pipe=False),
    Command("regime --run-root {}", "sweep", "sweep/*/run=0.json", lines="results.jsonl"),
    Command("diagnose {}", "logs", "logs/server.log", folders=("--work-dir", "--plan-sweep"), lines="server.log"),
    Command("bank {}", "embeddings", "embeddings/emb_1.npy"),
    Command(
        "bank --cache-dir {}",
        "cache",
        "cache/features.f16.npy",
        also_reads=("cache/manifest.json", "cache/lengths.i32"),
        walks=False,
        pipe=False,
    ),
    Command(
        "ingest {} --store new",
        "sweep",
        "sweep/*/run=0.json",
        outputs=("--output",),
        folders=("--work-dir", "--store"),
        lines="trace.jsonl",
    ),
    Command(
        "compare --store {} --slo ttft=500",
        "store",
        "store/commits/*.parquet",
        outputs=("--output", "--html", "--csv"),
        also_reads=("store/data/*/*", "sweep/*/run=0.json"),
        walks=False,
        pipe=False,
    ),
    Command("predict {} --try rate=3", "measured", "measured/run.json", lines="measured/run.json"),
    Command("acceptance {}", "dumps", "dumps/bf16.jsonl", lines="dumps/bf16.jsonl"),
    Command(
        "trials {} --methods methods.csv",
        "attempts",
        "attempts/synthetic.jsonl",
        folders=("--work-dir", "--out"),
        also_reads=("methods.csv",),
        lines="attempts/synthetic.jsonl",
    ),
    Command(
        "replay model --corpus {} --dump drafts",
        "books",
        "books/a.txt",
        outputs=("--output",),
        folders=("--dump", "--hidden-dump"),
        also_reads=("model/config.json",),
        needs_model=True,
    ),
    Command("report {} --html page.html", "saved.json", "saved.json", outputs=("--html",), folders=(), walks=False),
    Command("work-dir {}", "logs", None, outputs=(), folders=(), walks=False, pipe=False),
    Command("demo", None, None, outputs=(), folders=("--out",), walks=False, pipe=False),
]


def each(applies=lambda command: True):
    return pytest.mark.parametrize("command", list(filter(applies, COMMANDS)), ids=lambda command: command.name)


def each_with(field):
    """Each command with each value of one of its fields."""
    pairs = [(command, value) for command in COMMANDS for value in getattr(command, field)]
    return pytest.mark.parametrize(("command", "value"), pairs, ids=[f"{c.name} {value}" for c, value in pairs])
