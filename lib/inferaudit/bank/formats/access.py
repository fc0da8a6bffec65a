"""What a format's library needs: to be installed, and its errors told from the disk's."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inferaudit.errors import InputError, RunFailed


class Undecodable(Exception):
    pass


class MissingLibrary(InputError):
    pass


def library(module: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingLibrary(
            f"{path}: reading it needs {module}. Install the extra, on every node: pip install 'inferaudit[formats]'"
        ) from None


@contextmanager
def decoding() -> Iterator[None]:
    """Turn any error of a library into Undecodable. Damaged bytes cause errors of any class, and Rust panics."""
    try:
        yield
    except (InputError, RunFailed, Undecodable):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise Undecodable(" ".join(str(error).split())[:120] or type(error).__name__) from None
