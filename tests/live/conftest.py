import os

import pytest

from inferaudit.telemetry.metrics import http_client
from tests.live.servers import Exporter, find_prometheus


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in (http_client.TOKEN, http_client.USER, http_client.PASSWORD):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def exporter():
    with Exporter() as server:
        yield server


@pytest.fixture(scope="session")
def prometheus_program():
    if not (program := find_prometheus()):
        missing = pytest.fail if os.environ.get("INFERAUDIT_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("Prometheus is not installed: run `make install-prometheus`")
    return program
