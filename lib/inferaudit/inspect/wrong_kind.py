"""For a command that was given the wrong kind of input: the commands that `inspect` would print."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from inferaudit.errors import InputError, RunFailed
from inferaudit.inspect.judge import command_line, suggest
from inferaudit.inspect.report import Kind
from inferaudit.inspect.scan import Identified, look_at
from inferaudit.inspect.survey import Item, survey
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import is_address

PATIENCE_S = 3.0
_SAMPLED = 32
_RUNS: set[Kind] = {"runs", "run_extras"}
_DRAFTS: set[Kind] = {"dump", "sidecar", "answers", "speculation"}
# What each command reads: from its positional paths under "", and from a flag under its parameter's name.
READS: dict[str, dict[str, set[Kind]]] = {
    "regime": {"": {*_RUNS, "pilot", "store"}, "run_root": {*_RUNS, "pilot", "store"}},
    "diagnose": {"": {"log", "steps", "metrics"}},
    "bank": {"": {"bank", "cache", "raw"}, "cache_dir": {"cache"}},
    "ingest": {"": {*_RUNS, "trace"}},
    "compare": {"": {*_RUNS, "store"}, "store": {"store"}, "trace": {"trace", "store"}},
    "predict": {"": {*_RUNS, "store"}, "trace": {"store"}},
    "acceptance": {"": _DRAFTS, "baseline": _DRAFTS, "gate": {"dump"}},
    "replay": {"": {"bank", "raw"}},  # a model's weights
    "trials": {"": {"attempts", "evaluation"}},
    "report": {"": {"report"}},
}


def better_commands(command: str, given: Mapping[str, Sequence[str]]) -> list[str]:
    """`given` has the paths under the keys of `READS`. Paths that take too long to look at get no answer."""
    lines: list[str] = []
    # Listing a large tree or a slow bucket cannot be interrupted, so the thread is left behind.
    looking = threading.Thread(target=lambda: lines.extend(_lines(command, given)), daemon=True)
    looking.start()
    looking.join(PATIENCE_S)
    return list(lines)


def _lines(command: str, given: Mapping[str, Sequence[str]]) -> list[str]:
    lines: list[str] = []
    for key, kinds in READS.get(command, {}).items():
        with suppress(InputError, RunFailed, OSError):  # the command's own message stands alone
            paths = [path for path in given.get(key, ()) if not (path == "-" or is_address(path))]
            paths = [path for path in paths if not storage.is_stream(path)]
            # The kind is usually right, and a few files show that.
            if _wrong(survey(paths, _look_at_some, []), kinds):
                lines += [suggestion.command for suggestion in suggest(_wrong(survey(paths, _look_at_all, []), kinds))]
    failed = command_line(command, given.get("", ()))
    # A command that takes --column has said itself how to read an unknown table.
    takes_columns = "runs" in READS.get(command, {}).get("", ())
    return [line for line in dict.fromkeys(lines) if line != failed and not (takes_columns and " --column " in line)]


def _look_at_all(files: Sequence[File], size: int) -> Iterator[Identified]:
    return (look_at(file, size) for file in files)


def _look_at_some(files: Sequence[File], size: int) -> Iterator[Identified]:
    step = max(1, len(files) // _SAMPLED)
    return (Identified("unknown") if number % step else look_at(file, size) for number, file in enumerate(files))


def _wrong(items: list[Item], kinds: set[Kind]) -> list[Item]:
    """The files of each given folder that holds nothing of these kinds, and the named files of another kind."""
    right = {item.folder for item in items if _is_one_of(item, kinds)}
    return [
        item
        for item in items
        if item.folder not in right or (not item.folder and item.seen.kind != "unknown" and not _is_one_of(item, kinds))
    ]


def _is_one_of(item: Item, kinds: set[Kind]) -> bool:
    return item.seen.kind in kinds or (item.seen.speculation and "speculation" in kinds)
