"""Judge engines by their metrics, with the rules for periodic log lines."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from inferaudit.diagnose.judge import Judged, judge_log, period_of, withdraw
from inferaudit.diagnose.report import Engine, MeanLatencies
from inferaudit.diagnose.rules import all_clear
from inferaudit.diagnose.times import Clock, TimeRange
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.telemetry.metrics.counters import are_of_several_servers, mean_ms, queue_times
from inferaudit.telemetry.metrics.engines import EngineSeries, by_engine
from inferaudit.telemetry.metrics.read import MetricsFile, inputs_of, read_metrics
from inferaudit.telemetry.metrics.samples import EngineSamples, samples_of, without_impossible
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.rollups import Array

SILENCE_S = 300
"""After this long without a sample, Prometheus itself takes a series to have ended."""
# With a mean wait of 15 ms, at most 5% of requests can have waited 0.3 s.
_SHORT_WAIT_S, _LONG_WAIT_S, _ENOUGH_REQUESTS = 0.015, 0.3, 100
_ASSUMED = (
    "Nothing in this export names the engine, so vLLM is assumed. If it is SGLang, whose flags differ "
    "(--max-running-requests, --chunked-prefill-size), put sglang in each file's name."
)
_LIMITS_OF_METRICS = (
    "Metrics cannot show that MBBT bound, because none counts the tokens of a step. MBBT is blamed only when nothing "
    "else fits. Samples also miss some steps that reach MNS."
)
_NO_MNS = "No metric holds MNS, so a queue at that limit can be recognised only with --mns."
_NO_KV = "These metrics lack KV cache use, so a full cache cannot be ruled out. Export that too."
_IDLE = "No sample shows a request. Sample the server while it is under load."
_REPLICAS = (
    "The counters keep falling and rising, so several replicas probably answer at this address. The samples mix them, "
    "and preemptions and stalls cannot be seen. Scrape each replica at its own address."
)
_PERCENTILES = (
    "This file has only percentiles, which do not pair the queue with the load. Its figures count hundredths of the "
    "run, and a cause is named only if it holds when the longest queue meets the least load. For samples, run AIPerf "
    "with --server-metrics-formats jsonl."
)
_NEEDED = (
    "no engine has samples of both its waiting and its running requests (vllm:num_requests_waiting and "
    "vllm:num_requests_running, or sglang:num_queue_reqs and sglang:num_running_reqs). Save both, with KV cache use, "
    'into one folder. In Grafana, export "Series joined by time"'
)


def judge_files(
    runner: Runner,
    files: Mapping[File, MetricsFile],
    named: set[str],
    mns: int | None,
    mbbt: int | None,
    window: TimeRange,
) -> Iterator[tuple[list[str], Judged]]:
    """Yield the paths of each input, and its engines, which are listed under the first path."""
    inputs = [(members, (mns, mbbt, window)) for members in inputs_of(files)]
    for read in chain.from_iterable(read_metrics(runner, inputs, judge_series)):
        judged, path, damage = read.result, read.paths[0], read.findings.error_codes()
        if not (judged.engines or judged.spans or judged.findings.totals or read.findings.totals):
            report = judged.findings.warn if named.isdisjoint(read.paths) else judged.findings.error
            report("metrics_incomplete", _NEEDED, path)
        judged.findings.merge(read.findings)
        for engine in judged.engines:
            if damage:
                withdraw(engine, damage)
            if len(read.paths) > 1:
                engine.notes.append(f"{len(read.paths):,} files are taken as one input: {path} to {read.paths[-1]}.")
        yield read.paths, judged


def judge_series(
    path: str,
    series: Iterable[TimeSeries],
    mns: int | None,
    mbbt: int | None,
    window: TimeRange,
    asked: tuple[float, float] | None = None,
) -> Judged:
    """Judge each engine that has samples of both its queue and its running requests.

    `asked` is the range of the query that gave the series, where that is known.
    """
    judged = Judged()
    sources = by_engine(without_impossible(metric, path, judged.findings) for metric in series)
    damage = judged.findings.error_codes()
    timed: list[tuple[Engine, Array]] = []
    for source in sources:
        if not (samples := samples_of(path, source, mns, mbbt)):
            continue
        times = samples.log.rollups.first.copy()  # a view would keep every engine's samples in memory
        result = judge_log(samples.log, window, Clock(None if math.isnan(times[0]) else 0.0))
        for engine in result.engines:
            _qualify(engine, source, samples)
            if codes := damage + result.findings.error_codes():
                withdraw(engine, codes)
            elif window == TimeRange():
                engine.mean_latencies = _mean_latencies(source)
                _weigh_queue_times(engine, source, samples)
            if not math.isnan(times[0]):
                timed.append((engine, times))
        judged.engines += result.engines
        judged.spans += result.spans
        judged.findings.merge(result.findings)
    if timed:
        scraped = np.concatenate([metric.times for source in sources for metric in source.series["waiting"]])
        first, last = asked or (np.nanmin(scraped), np.nanmax(scraped))
        _require_samples(timed, window, first, last, SILENCE_S if asked else 0)
    return judged


def _require_samples(
    timed: list[tuple[Engine, Array]], window: TimeRange, first: float, last: float, lag: float
) -> None:
    """Withhold an all-clear from engines whose samples end over `lag` seconds early, or miss most of the period."""
    every_engine = [times for _, times in timed]
    sparse = all_clear.too_sparse(every_engine, *period_of(window, Clock(0.0), every_engine[0], first, last))
    for engine, times in timed:
        _, end = period_of(window, Clock(0.0), times, first, last)
        ended = all_clear.ended_early(times, end) if end - times[-1] > lag else None
        all_clear.doubt(engine, ended or (None if engine.doubts else sparse))


def _weigh_queue_times(engine: Engine, source: EngineSeries, samples: EngineSamples) -> None:
    """Where no sample shows a queue, go by the histogram of queue times, which counts every request."""
    if engine.peak_waiting or engine.stalled or samples.percentiles or not (waits := queue_times(source)):
        return
    requests, wait = waits
    period = "Since the server started" if engine.observations == 1 else "Between the first and the last scrape"
    fact = f"{period}, {requests:,} requests waited {1000 * wait:,.1f} ms on average"
    if wait >= _LONG_WAIT_S:
        engine.verdict = "unknown"
        engine.doubts += (f"{fact}, but no sample caught the queue. Scrape every second while it is under load.",)
    elif wait <= _SHORT_WAIT_S and requests >= _ENOUGH_REQUESTS and samples.idle:
        engine.verdict, engine.notes = "none", [f"{fact}. The verdict rests on that, as no sample shows a request."]


def _mean_latencies(source: EngineSeries) -> MeanLatencies | None:
    means = MeanLatencies(
        queue_ms=mean_ms(source, "queue_sum", "queue_count"),
        ttft_ms=mean_ms(source, "ttft_sum", "ttft_count"),
        tpot_ms=mean_ms(source, "tpot_sum", "tpot_count"),
    )
    return means if any(means.model_dump().values()) else None


def _qualify(engine: Engine, source: EngineSeries, samples: EngineSamples) -> None:
    """Replace the notes on the limits of periodic lines with those on the limits of metrics."""
    engine.source = "metrics"
    engine.notes = [note for note in engine.notes if not note.startswith("Periodic lines")]
    if not samples.allows(engine.verdict):
        engine.verdict, engine.notes = "unknown", [_IDLE] if samples.idle else []
    engine.defaults = tuple(
        default for default in engine.defaults if default.verdict is None or samples.allows(default.verdict)
    )
    if are_of_several_servers(source):
        engine.notes.append(_REPLICAS)
    engine.engine_assumed = all(metric.engine_assumed for series in source.series.values() for metric in series)
    if samples.percentiles:
        engine.episodes, engine.episode_count, engine.worst_episode = [], 0, None
        engine.notes.append(_PERCENTILES)
    if engine.peak_waiting:
        if not engine.mns:
            engine.notes.append(_NO_MNS)
        if "kv" not in source.series:
            engine.notes.append(_NO_KV)
        engine.notes.append(_LIMITS_OF_METRICS)
    if engine.engine_assumed:
        engine.notes.append(_ASSUMED)
