import tarfile
from datetime import datetime, timedelta
from importlib.resources import files

from tests.bench.measure import OURS, generated, in_turn, megabytes_in


def long_log(folder):
    """A real log whose busy seconds repeat, on a clock that runs on, until it holds 1 GB."""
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
        while log.tell() < 10**9:
            for stamp, text in busy:
                now += timedelta(seconds=1)
                log.write(text.replace(stamp, f"{now:%m-%d %H:%M:%S}").encode())


def run():
    folder = generated("log", long_log)
    (cost,) = in_turn([*OURS, "diagnose", folder / "server.log"])
    size = megabytes_in(folder)
    print(f"diagnose, {size:.0f} MB of log: {cost}, {size / cost.seconds:.0f} MB/s")
