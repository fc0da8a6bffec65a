"""Settings under which Ray listens on loopback only and contacts no other host.

The first setting and the marker file lean on Ray's internals; `ray_internals` checks them before a cluster starts.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# Ray probes the cloud-metadata addresses unless this file is in the home folder. No setting turns that off.
MARKER_FILE = "ray_bootstrap_config.yaml"


def private_settings(folder: str) -> dict[str, str | None]:
    """The environment for a cluster that keeps its files in `folder`. None means unset."""
    Path(folder, MARKER_FILE).write_text("{}\n")
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node address 127.0.0.1
        "HOME": folder,
        "RAY_TMPDIR": folder,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",  # even opting out is reported, unless the URL is unusable
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ADDRESS": None,
        "RAY_API_SERVER_ADDRESS": None,
    }


@contextmanager
def environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)


def apply(settings: Mapping[str, str | None]) -> None:
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
