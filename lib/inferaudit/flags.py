"""What a job's `command.py` builds on: the flags that several jobs have, and the parsing of their values."""

import os
import re
import sys
from dataclasses import dataclass
from typing import Annotated, TypedDict

import typer

from inferaudit.errors import InputError
from inferaudit.runtime.execute.execution import Execution, inside_ray_job

Slo = Annotated[
    list[str] | None,
    typer.Option(
        "--slo",
        metavar="NAME=MS",
        help="A limit on each request's ttft, tpot, itl or e2el, or on a statistic such as ttft_p99. Repeatable.",
    ),
]
Mns = Annotated[
    int | None,
    typer.Option("--mns", "--max-num-seqs", metavar="N", help="The server's max_num_seqs, if the input does not say."),
]
Mbbt = Annotated[
    int | None,
    typer.Option(
        "--mbbt",
        "--max-num-batched-tokens",
        metavar="N",
        help="The server's max_num_batched_tokens, if the input does not say.",
    ),
]
PlanSweep = Annotated[
    str | None, typer.Option("--plan-sweep", metavar="DIR", help="Plan the vLLM sweep that would test this answer.")
]
ServeCmd = Annotated[
    str | None, typer.Option("--serve-cmd", metavar="CMD", help="Your 'vllm serve' command, for --plan-sweep.")
]
BenchCmd = Annotated[
    str | None, typer.Option("--bench-cmd", metavar="CMD", help="Your 'vllm bench serve' command, for --plan-sweep.")
]
DraftCost = Annotated[
    float | None,
    typer.Option(
        "--draft-cost",
        metavar="RATIO",
        help="The time of a draft step divided by that of a target step. Default: what replay measures.",
    ),
]
Markdown = Annotated[
    str | None, typer.Option("--markdown", metavar="FILE", help="Write a summary for a pull request. '-' prints it.")
]
TraceName = Annotated[str | None, typer.Option(metavar="NAME", help="Which trace, if the store has several.")]
TraceColumn = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SOURCE", help="Read NAME from this column of a trace file of your own. Repeatable."),
]
STORE = typer.Option(
    "--store", metavar="DIR", help="The store: a folder of checked runs, which ingest makes and fills."
)


@dataclass
class Shared:
    """From the flags that every job has, which `cli` adds."""

    execution: Execution
    as_json: bool
    """Whether the report is printed as JSON. A command may change it."""
    verbose: bool = False
    show_view: bool = True
    """A command that prints a log of its own turns this off."""


class ReadingOptions(TypedDict):
    """How to read benchmark results, as arguments of an entry function. `cli` gives a command's `reading` its flags."""

    columns: dict[str, str]
    label: dict[str, str]
    label_from: list[str] | None
    labels_file: str | None
    allow_keys: list[str] | None


def reading(
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SOURCE", help="Read NAME from this column of your own files. Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Give every run this label. Repeatable.")
    ] = None,
    label_from: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Take labels from paths, by named groups. Repeatable.")
    ] = None,
    labels_file: Annotated[
        str | None,
        typer.Option("--labels", metavar="FILE.csv", help="A table with a 'path' column, and a column for each label."),
    ] = None,
    allow_key: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Show this key of the results, not its digest. Repeatable.")
    ] = None,
) -> ReadingOptions:
    return ReadingOptions(
        columns=pairs("--column", column),
        label=pairs("--label", label),
        label_from=label_from,
        labels_file=labels_file,
        allow_keys=allow_key,
    )


@dataclass(frozen=True)
class Demo:
    """One of a job's `DEMOS`: a question, and the arguments that answer it in the folder of samples."""

    question: str
    arguments: str
    origin: str = "The sample is simulated."
    page: str = ""
    """The name of its page, if that is not the job's."""


REAL_VLLM = "Real vLLM 0.33.0 with a stand-in for the model: the scheduler's counts are real, the timings simulated."


def one_path(name: str, positional: str | None, flag: str, flagged: str | None, example: str) -> str:
    """The path of a command that takes it either by position or after a flag."""
    if positional is not None and flagged is not None:
        raise InputError(f"{name} is given twice, as {positional} and as {flag} {flagged}. Leave out one of them.")
    if (path := flagged if positional is None else positional) is None:
        raise InputError(f"{name} is missing. Give it as in '{example}', or with {flag}.")
    return path


def require_absolute_in_ray_job(flag: str, path: str | None) -> None:
    if path is not None and inside_ray_job() and "://" not in path and not os.path.isabs(path):
        raise InputError(f"{flag} {path} would land in Ray's cache of the job's files. Give an absolute path.")


def claim_file(flag: str, path: str | None, signature: bytes | None = None) -> None:
    """Check, before any work, that a file can be written and is no input. Jobs claim their own folders."""
    from inferaudit.runtime.storage import destinations

    require_absolute_in_ray_job(flag, path)
    destinations.claim_file(flag, path, signature)


def claim_markdown(path: str | None, shared: Shared) -> None:
    claim_file("--markdown", None if path == "-" else path)
    if path == "-" and shared.as_json:
        raise InputError("--markdown - and --json both print. Write one to a file: --markdown FILE or --output FILE.")


def write_markdown(path: str, text: str, shared: Shared) -> None:
    from inferaudit.runtime import storage

    if path == "-":
        shared.show_view = False
        sys.stdout.write(text)
    else:
        storage.write(path, [text.encode()])


def regression_limit(percent: str, typed: str) -> float:
    """Return a fraction. A bare 0.5 could mean 0.5% or 50%, so the sign is required."""
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%|0", percent.strip())):
        raise InputError(f"--max-regression takes a percentage with its sign, such as 5%, not {typed!r}")
    return float(match[1] or 0) / 100


def byte_size(flag: str, text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        if re.fullmatch(r"\s*[\d.]+\s*[a-zA-Z]*\s*", text):
            return int(TypeAdapter(ByteSize).validate_python(text.strip()))
    except ValidationError:
        pass
    raise InputError(f"{flag} takes a size such as 32MiB, not {text!r}")


def slo_limits(texts: list[str] | None) -> dict[str, float]:
    """Milliseconds by name. vLLM's own spelling, `ttft:500`, works too."""
    limits: dict[str, float] = {}
    for item in (
        item for text in texts or () for item in re.split(r"[,\s]+(?=[a-zA-Z][\w.-]*\s*<?[=:])", text.strip())
    ):
        if not (match := re.fullmatch(r"([\w.-]+)\s*(?:<=|[=:])\s*(\d+\.?\d*|\.\d+)\s*(ms|s)?", item.lower())):
            raise InputError(f"--slo takes a name and milliseconds, such as ttft=500, not {item!r}")
        limit = float(match[2]) * (1000 if match[3] == "s" else 1)
        if limits.setdefault(match[1], limit) != limit:
            raise InputError(f"--slo gives {match[1]} twice, with different limits")
    return limits


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    """Parse the values of a repeatable KEY=VALUE flag. The value may itself contain `=`."""
    parsed: dict[str, str] = {}
    for text in texts or ():
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            form = "NAME=SOURCE, such as output_throughput=tok_s" if flag == "--column" else "KEY=VALUE, such as tp=4"
            raise InputError(f"{flag} takes {form}, not {text!r}")
        if parsed.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key!r} twice, as {parsed[key]!r} and as {value!r}")
    return parsed


def numbers(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(item) for item in re.split(r"[,;\s]+", text.strip(",; "))]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas, not {text!r}") from None
