import json
import logging
import subprocess
import time
from pathlib import Path

import pytest

INFERAUDIT = Path(__file__).parents[2] / ".venv/bin/inferaudit"


@pytest.fixture
def diagnose():
    """The report on a stream's engine, from the command in the project's main environment."""

    def run(path):
        ended = subprocess.run([INFERAUDIT, "diagnose", path, "--json"], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        (engine,) = json.loads(ended.stdout)["engines"]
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
