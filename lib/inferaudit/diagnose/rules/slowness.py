"""What slows a server whether or not requests queue. docs/reference/diagnose.md has these rules as a table."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import numpy as np

from inferaudit.diagnose.report import Advice, Engine, Slowdown
from inferaudit.diagnose.times import Clock
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.queueing import seconds_of
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups

# A larger batch should generate more tokens a second. Without its graph it is slow if it reaches only this share.
_SLOW_WITHOUT_GRAPH = 0.75
# A hit rate has fallen if it has halved, and lost this much.
_LEAST_FALL = 0.3
# A hit rate needs this many lines with a prefill.
_MIN_PREFILLS = 12
# A hit rate of zero gets a note after the first of these times, and is a slowdown after the second.
_NO_HITS_NOTED_S, _NO_HITS_S = 110, 600
# How long the same requests may generate before that is a slowdown.
_ENDLESS_S = 600  # if they are still running when the input ends
_ENDED_LATE_S = 1800  # if they finished
_OFTEN_LATE_S = 300  # if such requests take most of the busy time
_MAX_SILENCE_S = 120
# A rank is overloaded if it holds this many times the requests of the others, and this many more.
_UNEVEN_RATIO, _UNEVEN_REQUESTS = 3, 8
_RANK = re.compile(r"\brank \d+")
_GRAPH_FLAGS = {"sglang": "--cuda-graph-max-bs", "vllm": "--max-cudagraph-capture-size"}

Sign = Slowdown | str | None
"""A slowdown, or a note where the input shows the sign but not the harm."""


def add_slowdowns(engine: Engine, rollups: Rollups, setup: EngineSetup, clock: Clock) -> None:
    """Apply the rules that need only one engine's lines."""
    if len(rollups) < r.MIN_SAMPLES or not (rollups.generated.any() or rollups.lookups.any()):
        return
    lines = _by_second(rollups) if rollups.kind[0] == r.BATCH else rollups[rollups.kind == r.SAMPLE]
    for rule in (_endless_requests, _outgrown_graphs, _prefix_misses):
        if isinstance(sign := rule(lines, setup, clock), Slowdown):
            engine.slowdowns += (sign,)
        elif sign:
            engine.notes.append(sign)


def outranks_queues(engine: Engine) -> bool:
    """Whether the first slowdown can itself cause a queue that a higher limit would not cure."""
    return bool(engine.slowdowns) and engine.slowdowns[0].kind in ("uneven_ranks", "endless_requests")


def _by_second(batches: Rollups) -> Rollups:
    """Make SGLang's rollups read like periodic lines: one a second, which says whether anything was prefilled."""
    starts, decode = r.run_starts(batches.first), batches.passed(r.DECODE)

    def total(values: Array) -> Array:
        return np.add.reduceat(values, starts, dtype=np.int64)

    prefilled = total(~decode) > 0
    since_last = prefilled | np.append(False, prefilled[:-1])
    return replace(
        batches[starts],
        tests=~since_last * r.NO_PREFILL | (total(batches.passed(r.NO_GRAPH)) > 0) * r.NO_GRAPH,
        running=np.maximum.reduceat(batches.running * decode, starts),
        kv=np.maximum.reduceat(batches.kv, starts),
        weight=total(batches.weight * decode).clip(1),
        generated=total(batches.generated),
        lookups=total(batches.lookups),
        hits=total(batches.hits),
    )


def _when(lines: Rollups, rows: Array | Sequence[int], clock: Clock) -> dict[str, Any]:
    first, last = lines.first.item(rows[0]), lines.last.item(rows[-1])
    return {} if math.isnan(first) else {"start": clock.label(first), "end": clock.label(last)}


def _only_decoded(lines: Rollups) -> Array:
    """Mark the lines that report output tokens, with no prefill since the line before."""
    return np.asarray((lines.generated > 0) & lines.passed(r.NO_PREFILL))


def _endless_requests(lines: Rollups, setup: EngineSetup, clock: Clock) -> Sign:
    """Find requests that generate for very long.

    Every request starts with a prefill. So those still running after a period without one ran throughout it.
    """
    decoding = _only_decoded(lines) & (lines.running > 0)
    if not decoding.any() or math.isnan(lines.first[0]):
        return None
    second = seconds_of(lines)
    same = decoding[1:] & decoding[:-1] & (lines.running[1:] <= lines.running[:-1])
    firsts = np.flatnonzero(np.append(True, ~same | (np.diff(second) > _MAX_SILENCE_S)))
    lasts = np.append(firsts[1:], len(lines)) - 1
    lasted = second[lasts] - second[firsts]
    run = -1 if lasted[-1] >= _ENDLESS_S else int(lasted.argmax())
    late = lasted >= _OFTEN_LATE_S
    share = (lasts - firsts + 1)[late].sum() / np.count_nonzero(lines.generated)
    often = late.sum() >= r.MIN_SAMPLES and share >= 0.5
    if run >= 0 and lasted[run] < _ENDED_LATE_S and not often:
        return None
    running = lines.running.item(lasts[run])
    who = "One request" if running == 1 else f"The same {running:,} requests"
    fate = "and had not finished when the input ends" if run < 0 else "without finishing"
    also = f", and answers of over {_OFTEN_LATE_S // 60} minutes took {share:.0%} of the busy time" if often else ""
    return Slowdown(
        kind="endless_requests",
        message=f"{who} generated for {lasted[run] / 60:,.0f} minutes {fate}{also}.",
        advice=Advice(message="Set max_tokens in each request, and read one such answer: the model may repeat itself."),
        **_when(lines, (firsts[run], lasts[run]), clock),
    )


def _outgrown_graphs(lines: Rollups, setup: EngineSetup, clock: Clock) -> Sign:
    """A batch that no CUDA graph holds launches each kernel by itself. SGLang's lines say so, and vLLM's do not."""
    generating = lines.generated > 0
    if setup.engine == "sglang":
        without = lines.passed(r.NO_GRAPH)
        largest = setup.graph_batch or r.peak(lines.running[generating & ~without])
        generating &= without == (lines.running > (largest or 0))
    else:
        largest = setup.graph_batch
    if not largest or np.count_nonzero(above := generating & (lines.running > largest)) < r.MIN_SAMPLES:
        return None
    peak, flag = int(lines.running[above].max()), _GRAPH_FLAGS[setup.engine]
    fact = f"The batch outgrew the CUDA graphs, which hold {largest:,} requests: up to {peak:,} ran"
    speeds = _speeds(lines, generating & ~above & (lines.running > largest // 2), above, largest)
    if not speeds or speeds[1] > _SLOW_WITHOUT_GRAPH * speeds[0]:
        return f"{fact}. The log does not show that this slowed decoding. {flag} sets that size."
    # vLLM's flag counts tokens, so drafts multiply it. Its own value is therefore not known here.
    value = ceil_div(peak, 8) * 8 if setup.engine == "sglang" else None
    message = f"Try {flag} {value}." if value else f"Raise {flag} until the graphs hold {peak:,} requests."
    return Slowdown(
        kind="outgrown_graphs",
        message=f"{fact}, and output fell from {speeds[0]:,.0f} to {speeds[1]:,.0f} tokens a second.",
        advice=Advice(message=message, flag=flag, value=value, price="More graphs take memory and start-up time."),
        **_when(lines, np.flatnonzero(above), clock),
    )


def _speeds(lines: Rollups, below: Array, above: Array, largest: int) -> tuple[float, float] | None:
    """Return the median output on each side of the graphs' size. Prefills lower it, so like is compared with like."""
    speed, only_decoded = lines.generated / lines.weight, _only_decoded(lines)
    for alike in (only_decoded, ~only_decoded):
        for beyond in (above & (lines.running <= 2 * largest), above):
            before, after = speed[below & alike], speed[beyond & alike]
            if min(len(before), len(after)) >= r.MIN_SAMPLES:
                return float(np.median(before)), float(np.median(after))
    return None


def _prefix_misses(lines: Rollups, setup: EngineSetup, clock: Clock) -> Sign:
    """Compare the hit rate of the last quarter of the prefills with that of the best quarter."""
    rows = np.flatnonzero((lines.lookups > 0) & ~lines.passed(r.NO_PREFILL))
    is_off = setup.arguments.get("enable_prefix_caching") is False or setup.arguments.get("disable_radix_cache")
    if len(rows) < _MIN_PREFILLS or is_off:
        return None
    quarters = np.array_split(rows, 4)
    rates = [lines.hits[part].sum() / lines.lookups[part].sum() for part in quarters]
    best, last = max(rates), rates[-1]
    if not best:
        fact = "The prefix cache was never hit, so every prompt was computed in full."
        remedy = (
            "If prompts should share a start, check that prefix caching is on, and move any time or id to their end."
        )
        lasted = np.nansum(np.diff(lines.first[rows]).clip(0, _MAX_SILENCE_S))
        # Distinct prompts never hit either. Only someone who asked for the cache is known to expect hits.
        if lasted < _NO_HITS_S or setup.arguments.get("enable_prefix_caching") is not True:
            return f"{fact} {remedy}" if lasted >= _NO_HITS_NOTED_S else None
        return Slowdown(kind="no_prefix_hits", message=fact, advice=Advice(message=remedy), **_when(lines, rows, clock))
    if last > best / 2 or best - last < _LEAST_FALL:
        return None
    since = max(n for n, rate in enumerate(rates) if rate > best / 2) + 1
    low = np.concatenate(quarters[since:])
    if lines.kv[low].max() >= r.KV_FULL * r.PPM:
        remedy = "Enlarge the KV cache, or add a replica: running requests filled it, which evicts prefixes."
    else:
        remedy = "Find what changed then: how prompts start, how sessions are routed, or how many share the cache."
    return Slowdown(
        kind="fewer_prefix_hits",
        message=f"The prefix cache's hit rate fell from {best:.0%} to {last:.0%}, so more of each prompt was computed.",
        advice=Advice(message=remedy),
        **_when(lines, low, clock),
    )


def add_uneven_ranks(engines: Sequence[Engine]) -> None:
    """Compare the data-parallel ranks of each server in one file, by the mean number of requests that they held."""
    servers: dict[str, list[tuple[float, Engine]]] = defaultdict(list)
    for engine in engines:
        if len(engine.timeline) >= r.MIN_SAMPLES:
            held = fmean(point.running + point.waiting for point in engine.timeline)
            servers[_RANK.sub("", engine.name)].append((held, engine))
    for ranks in servers.values():
        *others, (most, busiest) = sorted(ranks, key=lambda rank: rank[0])
        usual = median(held for held, _ in others) if others else math.inf
        if most >= max(_UNEVEN_RATIO * usual, usual + _UNEVEN_REQUESTS):
            episode = busiest.worst_episode
            uneven = Slowdown(
                kind="uneven_ranks",
                message=f"The load is uneven: {busiest.name} held {most:,.0f} requests on average, "
                f"and the other ranks {usual:,.0f}.",
                advice=Advice(
                    message="Balance the load before you change a limit: see if a router pins requests to a rank."
                ),
                start=episode.start if episode else None,
                end=episode.end if episode else None,
            )
            busiest.slowdowns = (uneven, *busiest.slowdowns)
