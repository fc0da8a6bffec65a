"""For a command that was given the wrong kind of input: the commands that `inspect` would print."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from inferaudit.errors import InputError, RunFailed
from inferaudit.inspect.judge import command_line, suggest
from inferaudit.inspect.report import Kind
from inferaudit.inspect.scan import look_at
from inferaudit.inspect.survey import Item, survey
from inferaudit.runtime import storage
from inferaudit.runtime.storage.inputs import is_address

PATIENCE_S = 2.0
_RUNS: set[Kind] = {"runs", "run_extras"}
_DRAFTS: set[Kind] = {"dump", "sidecar", "answers", "speculation"}
# What each command reads: from its positional paths under "", and from a flag under its parameter's name.
READS: dict[str, dict[str, set[Kind]]] = {
    "regime": {"": {*_RUNS, "pilot"}, "run_root": {*_RUNS, "pilot"}},
    "diagnose": {"": {"log", "steps", "metrics"}},
    "bank": {"": {"bank", "cache", "raw"}, "cache_dir": {"cache"}},
    "ingest": {"": {*_RUNS, "trace"}},
    "compare": {"": {*_RUNS, "store"}, "store": {"store"}},
    "predict": {"": _RUNS, "trace": {"store"}},
    "acceptance": {"": _DRAFTS, "baseline": _DRAFTS, "gate": {"dump"}},
    "replay": {"": {"bank", "raw"}},  # a model's weights
    "trials": {"": {"attempts"}},
    "report": {"": {"report"}},
    "work-dir": {"": {"unknown"}},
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
            items = _survey([path for path in paths if not storage.is_stream(path)])
            right = {item.folder or item.path for item in items if _is_one_of(item, kinds)}
            wrong = [item for item in items if (item.folder or item.path) not in right]
            failed = command_line(command, paths) if not key else None
            # With --column, the command itself may be what reads an unknown table, and its message says how.
            lines += [
                own.command for own in suggest(wrong) if own.command != failed and not _repeats(own.command, command)
            ]
    return list(dict.fromkeys(lines))


def _repeats(line: str, command: str) -> bool:
    return " --column " in line and "runs" in READS[command][""]


def _survey(paths: Sequence[str]) -> list[Item]:
    return survey(paths, lambda files, size: (look_at(file, size) for file in files), [])


def _is_one_of(item: Item, kinds: set[Kind]) -> bool:
    return item.seen.kind in kinds or (item.seen.speculation and "speculation" in kinds)
