"""Lets an interrupted run end promptly: a thread cannot be killed, so long loops ask whether to go on."""

import threading
from concurrent.futures import CancelledError

_thread = threading.local()


def watch(stop: threading.Event) -> None:
    _thread.stop = stop


def check() -> None:
    stop = getattr(_thread, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError
