import json
import logging
import subprocess
import time
from pathlib import Path

import pytest

INFERAUDIT = Path(__file__).parents[2] / ".venv/bin/inferaudit"


@pytest.fixture
def report():
    """A command's report, from the project's main environment."""

    def run(*arguments, exit_code=0):
        ended = subprocess.run([INFERAUDIT, *arguments, "--json"], capture_output=True, text=True)
        assert ended.returncode == exit_code, ended.stderr + ended.stdout[-2000:]
        return json.loads(ended.stdout)

    return run


@pytest.fixture
def diagnose(report):
    """The report on a stream's engine."""

    def run(path):
        (engine,) = report("diagnose", path)["engines"]
        return engine

    return run


@pytest.fixture
def warnings(monkeypatch):
    """The recorder's. vLLM replaces the handlers of its loggers, `caplog` included, but leaves their filters."""
    records = []

    def keep(record):
        if record.levelno >= logging.WARNING:
            records.append(record)
        return True

    monkeypatch.setattr(logging.getLogger("vllm.inferaudit"), "filters", [keep])
    return records


@pytest.fixture
def wait_for():
    def wait(condition, seconds=20):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)

    return wait
