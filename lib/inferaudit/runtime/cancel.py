"""Let an interrupted run end promptly. A thread cannot be killed, so long loops call `check`."""

import threading
from concurrent.futures import CancelledError

_thread = threading.local()


def watch(stop: threading.Event) -> None:
    """Make `check` raise in this thread once `stop` is set."""
    _thread.stop = stop


def check() -> None:
    stop = getattr(_thread, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError
