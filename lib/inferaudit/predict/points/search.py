"""Finds the settings, and the highest rate, that should meet an SLO."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from inferaudit.errors import InputError
from inferaudit.predict.inputs.tries import SERVER_KEYS, Tries, rounded, served_rate, why_refused
from inferaudit.predict.model.fitting import Fitted
from inferaudit.predict.model.measured import LENGTH_KEYS, KnownRequests, MeasuredRun, Setting
from inferaudit.predict.points.forecast import forecast
from inferaudit.predict.report import Capacity, Point
from inferaudit.results.slo import Slo

MAX_CONFIGS = 50
CLEAR_GAIN = 1.05
"""Another config's cautious rate must be this many times the current one's expected rate."""
_PRECISION, _RANGE = 1.04, 64
# A short benchmark ends before a queue has had time to grow.
_LEAST_SECONDS, _LEAST_ANSWERS_IN_A_ROW, _REQUESTS = 60, 10, (300, 1_500)


@dataclass(frozen=True)
class Benchmark:
    """How a rate is tried."""

    first_rate: float
    seconds: float
    trace: KnownRequests | None

    def at(self, config: Setting, rate: float) -> Setting:
        least, most = _REQUESTS
        wanted = len(self.trace.prompt_tokens) if self.trace else max(least, 100 * math.ceil(rate * self.seconds / 100))
        return replace(config, rate=rate, requests=min(wanted, most))


def benchmark_like(run: MeasuredRun, base: Setting, trace: KnownRequests | None) -> Benchmark:
    run = replace(run, answer_tokens=base.output_len or run.answer_tokens)
    answer_s = run.answer_tokens * run.figures.get("tpot_p50_ms", run.figures.get("tpot_mean_ms", 0)) / 1000
    return Benchmark(rounded(served_rate(run)), max(_LEAST_SECONDS, _LEAST_ANSWERS_IN_A_ROW * answer_s), trace)


def check_size(tries: Tries) -> None:
    if several := [key for key in LENGTH_KEYS if len(tries.get(key, [])) > 1]:
        raise InputError(f"--slo searches one workload at a time, so give --try {several[0]} one value")
    configs = math.prod(len(tries.get(key, [0])) for key in (*SERVER_KEYS, "concurrency"))
    if configs > MAX_CONFIGS:
        raise InputError(
            f"--slo searches at most {MAX_CONFIGS} combinations of mns, mbbt, kv_tokens and concurrency, "
            f"and --try gives {configs:,}"
        )


def may_have_met(run: MeasuredRun, slo: Slo) -> bool:
    """Whether no figure that the run saved shows a miss."""
    percentile_limits = {
        name.replace("_ms", f"_p{rank}_ms"): limit for name, limit in slo.limits().items() for rank in (50, 75, 90, 95)
    }
    return all(
        run.figures.get(name, 0) <= limit for name, limit in (*percentile_limits.items(), *slo.statistics.items())
    )


def configs_to_search(
    base: Setting, tries: Tries, tried: Sequence[Setting], least_mbbt: int, met: Sequence[Setting] = ()
) -> list[Setting]:
    """The current server comes first, and then those of the runs that `met` the SLO.

    A client's concurrency limit hides its queue, so it stays only if tried.
    """
    current = replace(base, concurrency=tries.get("concurrency", [None])[0])
    measured = [replace(current, **{key: getattr(setting, key) for key in SERVER_KEYS}) for setting in met]
    if tries.keys() & set(SERVER_KEYS) or len(tries.get("concurrency", [])) > 1:
        keys = tries.keys() - {"rate", "requests"}
        configs = (replace(current, **{key: getattr(setting, key) for key in keys}) for setting in tried)
        return list(dict.fromkeys([current, *measured, *configs]))
    # In a cache of unknown size, more running requests would seem to cost no memory.
    more = [2 * base.mns, 4 * base.mns] if base.kv_tokens else []
    others = [replace(current, mns=mns, mbbt=max(base.mbbt, mns)) for mns in more if mns <= 1024]
    others += [replace(current, mbbt=mbbt) for mbbt in (2 * base.mbbt, base.mbbt // 2) if 256 <= mbbt <= 32_768]
    others.append(replace(current, mns=max(1, base.mns // 2)))
    return list(dict.fromkeys([current, *measured, *(other for other in others if not why_refused(other, least_mbbt))]))


def capacity(fitted: Fitted, config: Setting, slo: Slo, benchmark: Benchmark) -> Capacity:
    """Search with quick forecasts, then step down until a full one agrees."""

    @cache
    def point(rate: float, quick: bool) -> Point:
        return forecast(fitted, benchmark.at(config, rate), slo, benchmark.trace, quick)

    def highest(verdicts: tuple[str, ...], start: float, ceiling: float) -> tuple[float | None, Point | None]:
        """Return the rate, and the failing point just above it."""

        def holds(rate: float, quick: bool = True) -> bool:
            return point(rate, quick).meets_slo in verdicts and point(rate, quick).keeps_up is not False

        rate, above = bracket(holds, start, floor, ceiling)
        failure, step = point(above, True) if above else None, _PRECISION
        while rate and not holds(rate, quick=False):
            failure = point(rate, False)
            rate, step = max(floor, rounded(rate / step)) if rate > floor else None, step**1.5
        return rate, failure

    def surely_kept_up(rate: float) -> float:
        """Return the highest rate, up to this one, that the server holds at the low end of its throughput."""
        outputs = (point(tried, True).figures["output_throughput"] for tried in (rounded(2 * rate), rate))
        share = next((output.interval.low / output.value for output in outputs if output.value and output.interval), 1)
        held, _ = bracket(lambda tried: bool(point(tried, True).keeps_up), rate, rate, rounded(rate / share))
        return min(rate, rounded(share * (held or rate)))

    floor = rounded(benchmark.first_rate / _RANGE)
    expected, failure = highest(("likely", "possible"), benchmark.first_rate, rounded(benchmark.first_rate * _RANGE))
    ceiling = surely_kept_up(expected) if expected else None
    return Capacity(
        expected_rate=expected,
        cautious_rate=highest(("likely",), ceiling, ceiling)[0] if ceiling else None,
        bounded_by=_bound(failure),
        point=point(expected or floor, False),
    )


def bracket(
    holds: Callable[[float], bool], start: float, floor: float, ceiling: float
) -> tuple[float | None, float | None]:
    """Return the highest rate that holds, and one just above it that does not. Either is None if there is none."""
    low = high = None
    rate = start
    while True:
        low, high = (rate, high) if holds(rate) else (low, rate)
        if low and high:
            if high <= low * _PRECISION:
                return low, high
            rate = rounded(math.sqrt(low * high))
        elif low and low < ceiling:
            rate = min(ceiling, rounded(2 * low))
        elif high and high > floor:
            rate = max(floor, rounded(high / 2))
        else:
            return low, high


def _bound(failure: Point | None) -> Literal["slo", "overload", "withheld", "search_range"]:
    if failure is None:
        return "search_range"
    if failure.meets_slo is None:
        return "withheld"
    return "slo" if failure.meets_slo == "unlikely" else "overload"


def recommend(configs: Sequence[Capacity]) -> int | None:
    """Keep the first config, unless another is better beyond the uncertainty. Of near equals, take the earliest."""
    current = configs[0].expected_rate
    if current is None:
        rates = [config.cautious_rate or 0 for config in configs]
        rates = rates if any(rates) else [config.expected_rate or 0 for config in configs]
    elif configs[0].bounded_by == "withheld":  # its true limit is unknown, so no gain can be shown
        return 0
    else:
        rates = [rate if (rate := config.cautious_rate or 0) > CLEAR_GAIN * current else 0 for config in configs]
    if not any(rates):
        return None if current is None else 0
    return next(index for index, rate in enumerate(rates) if rate * CLEAR_GAIN >= max(rates))
