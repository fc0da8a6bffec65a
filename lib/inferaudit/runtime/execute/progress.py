"""Progress on standard error: a bar on a terminal, and an occasional plain line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_INTERVAL_S = 10.0
_UNITS = {"TB": 1e12, "GB": 1e9, "MB": 1e6}


@contextmanager
def track(stage: str, total_bytes: int, shown: bool, with_speed: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the bytes that were just finished. Work that reads nothing has no speed."""
    if not shown:
        yield lambda _: None
    elif sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        speed = [bars.TransferSpeedColumn()] if with_speed else []
        columns = bars.TextColumn(stage), bars.BarColumn(), bars.TaskProgressColumn(), *speed
        with bars.Progress(*columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(stage, total=total_bytes)
            yield lambda size: bar.advance(task, size)
    else:
        yield _log_lines(stage, total_bytes, with_speed)


def _log_lines(stage: str, total_bytes: int, with_speed: bool) -> Callable[[int], None]:
    started = logged = time.monotonic()
    done = 0

    def advance(size: int) -> None:
        nonlocal done, logged
        done += size
        now = time.monotonic()
        if done and now - logged >= LOG_INTERVAL_S:
            logged, rate = now, done / (now - started)
            left = (total_bytes - done) / rate
            speed = f"{_of_total(done, total_bytes)}, {rate / 1e6:.1f} MB/s, " if with_speed else ""
            print(f"{stage}: {done / total_bytes:.0%}, {speed}{left:.0f} s left", file=sys.stderr)

    return advance


def _of_total(done: int, total: int) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS.items() if total >= size), ("kB", 1e3))
    return f"{done / size:,.2f} of {total / size:,.2f} {unit}"
