import tarfile
from datetime import datetime, timedelta
from importlib.resources import files

from tests.bench.measure import OURS, Row, generated, in_turn, size_of


def long_log(folder, size):
    """A real log whose busy seconds repeat, on a clock that runs on, until it holds `size` bytes."""
    with tarfile.open(files("inferaudit.samples") / "vllm-logs.tar.xz") as archive:
        lines = archive.extractfile("mns8_mbbt2048/server.log").read().decode().splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if "Iteration(" in line)
    seconds, stamp = {}, None
    for line in lines[first:]:
        stamp = line.split(" INFO ")[1][:14] if " INFO 12-" in line else stamp
        seconds[stamp] = seconds.get(stamp, "") + line
    busy, now = [item for item in seconds.items() if "Iteration(" in item[1]], datetime(2025, 12, 25, 18)
    with (folder / "server.log").open("wb") as log:
        log.write("".join(lines[:first]).encode())
        while log.tell() < size:
            for stamp, text in busy:
                now += timedelta(seconds=1)
                log.write(text.replace(stamp, f"{now:%m-%d %H:%M:%S}").encode())


def job(times=1):
    folder = generated("log", lambda folder: long_log(folder, times * 10**9), times)
    return folder, [*OURS, "diagnose", folder]


def run():
    folder, ours = job()
    yield Row("`diagnose`", f"vLLM log, {size_of(folder)}", *in_turn(ours))
