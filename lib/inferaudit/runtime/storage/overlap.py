"""Keeping several requests in flight, since each spends most of its time waiting."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from inferaudit.runtime import cancel

T = TypeVar("T")
R = TypeVar("R")
MAX_REQUESTS, MAX_BYTES = 16, 64 * 2**20
_POLL_SECONDS = 0.05


def in_order(
    request: Callable[[T], R], items: Iterable[T], size: Callable[[T], int], *, wait_on_failure: bool = False
) -> Generator[R]:
    """Like `map`, working ahead of the caller until MAX_REQUESTS or MAX_BYTES are waiting for it.

    After a failure no request starts or is retried. Those in flight are left to end, or with `wait_on_failure` awaited.
    """
    stop, held = threading.Event(), 0
    pool = ThreadPoolExecutor(MAX_REQUESTS, "storage", initializer=cancel.watch, initargs=(stop,))
    pending: deque[tuple[Future[R], int]] = deque()
    try:
        for item in items:
            pending.append((pool.submit(request, item), size(item)))
            held += pending[-1][1]
            while len(pending) >= MAX_REQUESTS or (held >= MAX_BYTES and len(pending) > 1):
                held -= pending[0][1]
                yield _result(pending.popleft()[0])
        while pending:
            yield _result(pending.popleft()[0])
    finally:
        stop.set()
        pool.shutdown(wait=wait_on_failure, cancel_futures=True)


def each(read: Callable[[T], R], items: Iterable[T], is_remote: bool) -> Generator[R]:
    """Like `map`, for small reads. Local ones are made in turn, since threads would only slow them."""
    if is_remote:
        yield from in_order(read, items, lambda _: 0)
        return
    for item in items:
        cancel.check()
        yield read(item)


def _result(future: Future[R]) -> R:
    cancel.check()
    while not wait([future], _POLL_SECONDS).done:
        cancel.check()
    return future.result()
