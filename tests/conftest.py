import gc
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from inferaudit.cli.app import main
from tests.s3 import Server, find_minio


def pytest_collection_finish():
    """As in the command's own process: the libraries' objects are no garbage, so the collector need not visit them."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def corpus():
    """Public data files, which are not ours to bundle."""
    if not (folder := os.environ.get("INFERAUDIT_CORPUS")):
        pytest.skip("INFERAUDIT_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not (program := find_minio()):
        missing = pytest.fail if os.environ.get("INFERAUDIT_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("minio is not installed: run `make install-s3`")
    server = Server(program, tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A running MinIO with a new, empty bucket at `s3.url`, and the AWS variables pointed at it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    s3_server.start()
    s3_server.new_bucket()
    return s3_server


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
