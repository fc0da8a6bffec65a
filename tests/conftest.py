import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from inferaudit.cli.app import main


@pytest.fixture(scope="session")
def corpus():
    """Public data files, which are not ours to bundle."""
    if not (folder := os.environ.get("INFERAUDIT_CORPUS")):
        pytest.skip("INFERAUDIT_CORPUS is not set")
    return Path(folder)


@dataclass
class Ended:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as ended:
                main([str(argument) for argument in arguments])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return Ended(ended.value.code or 0, *capsys.readouterr())

    return run
