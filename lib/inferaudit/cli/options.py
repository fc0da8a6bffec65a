"""Flags that several commands share."""

import re
from typing import Annotated

import typer

from inferaudit.errors import InputError
from inferaudit.runtime.execute.execution import Execution

Output = Annotated[str | None, typer.Option("--output", metavar="FILE", help="Write the JSON report here.")]
Html = Annotated[str | None, typer.Option("--html", metavar="FILE", help="Write one self-contained page with plots.")]
Json = Annotated[bool, typer.Option("--json", help="Print the JSON report instead of tables.")]
Ray = Annotated[
    str | None,
    typer.Option("--ray", metavar="local|ADDRESS", help="Run on a private Ray cluster, or on the one at HOST:PORT."),
]
Workers = Annotated[int | None, typer.Option("--workers", metavar="N", help="Tasks at a time. Default: every core.")]
ShardSize = Annotated[str, typer.Option("--shard-size", metavar="SIZE", help="Input per task.")]
WorkDir = Annotated[
    str | None, typer.Option("--work-dir", metavar="DIR", help="Keep finished shards here, and reuse them next time.")
]
Slo = Annotated[
    list[str] | None,
    typer.Option("--slo", metavar="NAME=MS", help="A limit on ttft, tpot or e2el for good requests. Repeatable."),
]
Column = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=SOURCE", help="Read NAME from this column of your own files. Repeatable."),
]
Label = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Give every run this label. Repeatable.")
]
LabelFrom = Annotated[
    list[str] | None,
    typer.Option("--label-from", metavar="REGEX", help="Take labels from paths, by named groups. Repeatable."),
]
LabelsFile = Annotated[
    str | None,
    typer.Option("--labels", metavar="FILE.csv", help="A table with a `path` column, and a column for each label."),
]
AllowKey = Annotated[
    list[str] | None,
    typer.Option("--allow-key", metavar="KEY", help="Show this key of the results, not its digest. Repeatable."),
]
SHARD_SIZE = "32MiB"


def execution(ray: str | None, workers: int | None, shard_size: str, work_dir: str | None) -> Execution:
    return Execution(ray, workers, byte_size("--shard-size", shard_size), work_dir, progress=True)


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
    for item in (item for text in texts or () for item in re.split(r"[,\s]+(?=[a-zA-Z]\w*\s*[=:])", text.strip())):
        if not (match := re.fullmatch(r"(\w+)\s*[=:]\s*(\d+\.?\d*|\.\d+)\s*(ms|s)?", item.lower())):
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
