"""Under `ulimit -v` or `-d`, run the command in a child process, so that a lack of memory is still exit 4.

Native libraries abort, or exit by themselves, when an allocation fails. Only another process can report that.
"""

import atexit
import ctypes
import mmap
import os
import re
import resource
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from inferaudit.errors import RunFailed

_M_ARENA_MAX = -8
# By default each library reserves far more address space than it uses, much of it for threads.
_FRUGAL = {
    "OPENBLAS_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "_RJEM_MALLOC_CONF": "background_thread:false,narenas:1,retain:false",
}
_NEAR_LIMIT_BYTES = 64 * 2**20
_IDLE_S, _IDLE_TICKS = 10, 5
_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def limit_bytes() -> int | None:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def explanation(limit: int) -> str:
    return f"Probably out of memory, under a limit of {limit / 1e6:,.0f} MB. Raise the ulimit, or try --workers 1"


def continue_in_child(limit: int) -> None:
    """Return only in the child. The parent exits as the child does, or raises RunFailed if that died."""
    ended_in_order = mmap.mmap(-1, 1)
    scratch = tempfile.mkdtemp()  # a child that dies cannot remove its own temporary files
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    if not (child := os.fork()):
        tempfile.tempdir = scratch
        atexit.register(ended_in_order.write_byte, 1)
        _reserve_less()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return

    def pass_on(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _STOPS:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    code = _exit_code(child, limit)
    shutil.rmtree(scratch, ignore_errors=True)
    if ended_in_order[0] and code >= 0:
        raise SystemExit(code)
    raise RunFailed("Stopped" if -code in _STOPS else explanation(limit))


def _exit_code(child: int, limit: int) -> int:
    """Wait for the child. End it if it idles at the limit: polars waits for a thread that could not start."""
    last_use, idle_since = None, time.monotonic()
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (use := _cpu_ticks_at_limit(child, limit)) is None or last_use is None or use > last_use + _IDLE_TICKS:
            last_use, idle_since = use, time.monotonic()
        elif time.monotonic() - idle_since > _IDLE_S:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.05)
    return os.waitstatus_to_exitcode(ended[1])


def _cpu_ticks_at_limit(child: int, limit: int) -> int | None:
    """None unless Linux says that the child came so near the limit that an allocation may have failed."""
    with suppress(OSError):
        peak = re.search(r"VmPeak:\s*(\d+)", Path(f"/proc/{child}/status").read_text())
        if peak and 0 <= limit - int(peak[1]) * 1024 < _NEAR_LIMIT_BYTES:
            user, system = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[11:13]
            return int(user) + int(system)
    return None


def _reserve_less() -> None:
    os.environ["RUST_BACKTRACE"] = "0"  # making one without memory can deadlock
    for name, value in _FRUGAL.items():
        os.environ.setdefault(name, value)
    with suppress(AttributeError):  # only glibc has it, and there each thread would reserve 64 MB
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
