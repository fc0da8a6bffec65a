import json
import tarfile
from datetime import datetime, timedelta
from importlib.resources import files

import numpy as np
import polars as pl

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


def week_of_metrics(folder):
    """One reply of `query_range`: six metrics of 100 engines, every 15 s for a week, with a daily peak."""
    random, times = np.random.default_rng(0), 1_767_600_000 + np.arange(0, 7 * 86_400, 15)
    point = pl.format('[{},"{}"]', "time", "value").str.join(",")
    with (folder / "week.json").open("w") as reply:
        reply.write('{"status":"success","data":{"resultType":"matrix","result":[')
        for engine in range(100):
            demand = random.poisson(45 + 25 * np.sin(times * 2 * np.pi / 86_400 + engine))
            running = demand.clip(max=64)
            kv = (running / random.uniform(55, 130)).clip(max=1)
            metrics = {
                "num_requests_running": running,
                "num_requests_waiting": demand - running,
                "kv_cache_usage_perc": kv,
                "num_preemptions_total": (kv == 1).cumsum(),
                "prompt_tokens_total": (running * 900).cumsum(),
                "generation_tokens_total": (running * 450).cumsum(),
            }
            for number, (name, values) in enumerate(metrics.items()):
                labels = {"__name__": f"vllm:{name}", "instance": f"node{engine // 4}:8000", "engine": str(engine % 4)}
                points = pl.DataFrame({"time": times, "value": values}).select(point).item()
                reply.write(f'{"," if engine or number else ""}{{"metric":{json.dumps(labels)},"values":[{points}]}}')
        reply.write("]}}")


def job(times=1):
    folder = generated("log", lambda folder: long_log(folder, times * 10**9), times)
    return folder, [*OURS, "diagnose", folder]


def run():
    folder, ours = job()
    yield Row("`diagnose`", f"vLLM log, {size_of(folder)}", *in_turn(ours))
    folder = generated("metrics", week_of_metrics)
    (cost,) = in_turn([*OURS, "diagnose", folder, "--mns", 64])
    yield Row("`diagnose`", f"a week of 15 s samples from 100 engines, {size_of(folder)}", cost)
