"""Every use of Ray's private names. Users bring their own Ray version, so nothing here is taken on trust."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from inferaudit.errors import InputError
from inferaudit.runtime.execute.cluster.loopback import MARKER_FILE


@contextmanager
def on_loopback() -> Iterator[None]:
    """Call with `loopback.private_settings` applied. Refuses a Ray version on which they do not take."""
    import ray

    with ExitStack() as stack:
        try:
            # Ray reads these two on import, which a caller may have done before us.
            off = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
            stack.enter_context(patch.multiple("ray._private.ray_constants", **off))  # type: ignore[call-overload]
            problem = _why_not_private()
        except (AttributeError, ImportError, OSError, TypeError):
            problem = "its internals have changed, so we cannot check where it would listen and connect"
        if problem:
            raise InputError(
                f"--ray local cannot keep Ray {ray.__version__} on loopback: {problem}. "
                "Leave --ray out to run on threads, or start a cluster yourself and give its address."
            )
        yield


def _why_not_private() -> str | None:
    import ray

    # Without the setting, Ray would look for a route to the internet. That look-up is replaced while we ask.
    with patch("ray._private.services.node_ip_address_from_perspective", return_value="routable"):
        if ray.util.get_node_ip_address() not in ("127.0.0.1", "::1"):
            return "it would listen on this machine's network address"
    starter = Path(ray.__file__).with_name("dashboard") / "modules/usage_stats/usage_stats_head.py"
    usage = importlib.import_module("ray._common.usage.usage_lib")
    with patch.object(usage, "get_cloud_from_metadata_requests") as probe:
        usage.get_cluster_config_to_report(os.path.expanduser(f"~/{MARKER_FILE}"))
    if probe.called or f"~/{MARKER_FILE}" not in starter.read_text():
        return "it would contact the cloud-metadata addresses"
    return None


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Stop Ray from setting its SIGTERM handlers, which exit without our clean-up, if this version allows it."""
    with ExitStack() as stack:
        with suppress(AttributeError, ImportError):
            stack.enter_context(patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True))
            stack.enter_context(patch("ray._private.utils.set_sigterm_handler"))
        yield
