"""A digest of the source that computed a result. Unlike a version number, nobody can forget to change it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import inferaudit

_PACKAGE = Path(inferaudit.__file__).parent
_IMPORT = re.compile(r"^ *(?:from (inferaudit[\w.]*) import (\([^)]*\)|.*)|import (inferaudit[\w.]*))", re.MULTILINE)
# These fetch bytes and run tasks, and change no result. Two of their modules say how a result is stored.
_PLUMBING = ("inferaudit.runtime.storage", "inferaudit.runtime.execute")
_STORED_FORM = ("inferaudit.runtime.storage.files", "inferaudit.runtime.execute.exchange")


@cache
def code_version(module: str = "") -> str:
    """Hash a module and all that it imports or, without a module, all our source."""
    sources = map(_source, sorted(modules_behind(module))) if module else sorted(_PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources if path)).hexdigest()[:16]


def modules_behind(module: str) -> set[str]:
    modules, waiting = set(_STORED_FORM), [module]
    while waiting:
        if (name := waiting.pop()) not in modules and not name.startswith(_PLUMBING) and (path := _source(name)):
            modules.add(name)
            waiting += _imports(path)
    return modules


def _imports(path: Path) -> Iterator[str]:
    for package, names, module in _IMPORT.findall(path.read_text(encoding="utf-8")):
        if module:
            yield module
        for name in re.findall(r"\w+", names):
            yield f"{package}.{name}" if name.islower() and _source(f"{package}.{name}") else package


@cache
def _source(module: str) -> Path | None:
    place = _PACKAGE.joinpath(*module.split(".")[1:])
    return next((path for path in (place / "__init__.py", Path(f"{place}.py")) if path.is_file()), None)
