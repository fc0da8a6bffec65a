"""Repeating a request to a store, with back-off, for as long as the user allows."""

from __future__ import annotations

import math
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import cancel

T = TypeVar("T")
_POLL_SECONDS = 0.05
_PATIENCE = "INFERAUDIT_S3_RETRY_SECONDS"
_counting = threading.Lock()
_sent = 0


class Transient(Exception):
    """A failure that a retry may mend. Its message is safe to show."""


def requests_sent() -> int:
    """Return how many requests this process has sent to object stores, retries included."""
    return _sent


def _count_request() -> None:
    global _sent
    with _counting:
        _sent += 1


def seconds_in(variable: str, default: float) -> float:
    """Read a time to wait from an environment variable."""
    with suppress(ValueError):
        if 0 <= (seconds := float(os.environ.get(variable, "").strip() or default)) < math.inf:
            return seconds
    raise InputError(f"{variable} must be a number of seconds, 0 or more.")


def patiently(attempt: Callable[[], T], subject: str, advice: str) -> T:
    """Call `attempt` until it no longer raises Transient. Raises RunFailed when the time is up."""
    patience, pause, deadline = seconds_in(_PATIENCE, default=30), 0.1, None
    while True:
        cancel.check()
        _count_request()
        try:
            return attempt()
        except Transient as error:
            reason = str(error)
        now = time.monotonic()
        deadline = deadline or now + patience
        if now >= deadline:
            raise RunFailed(
                f"{subject} still failed after {patience:g} s of retries ({reason}). {advice}, or raise {_PATIENCE}."
            )
        wake = min(deadline, now + pause * random.uniform(0.5, 1))
        while time.monotonic() < wake:
            cancel.check()
            time.sleep(_POLL_SECONDS)
        pause = min(2 * pause, 4)
