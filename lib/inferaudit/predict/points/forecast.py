"""One predicted point: its figures, their intervals, and why not to trust it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np

from inferaudit.predict.model.draws import same_workload, sampling_error
from inferaudit.predict.model.fitting import Fitted, Replayed, as_settings
from inferaudit.predict.model.measured import KnownRequests, Setting
from inferaudit.predict.model.outcome import CacheTooSmall, Floats, ReplayOutcome
from inferaudit.predict.model.parameters import tolerance
from inferaudit.predict.model.scheduler import Limit
from inferaudit.predict.model.solver import draws_for
from inferaudit.predict.points import lengths
from inferaudit.predict.points.anchors import Corrected, anchored
from inferaudit.predict.points.doubts import doubts, of_trace_hits
from inferaudit.predict.points.plain_curve import on_line
from inferaudit.predict.report import FIGURES, Figure, Point
from inferaudit.results.slo import MIN_ATTAINMENT, Slo
from inferaudit.stats.intervals import Interval

# Standard deviations in half an interval: what `python -m tests.bench.predict_scores` measures, rounded up.
_WIDENING = {"output_throughput": 1.6, "tpot_p50_ms": 2.15, "e2e_p50_ms": 1.62, "ttft_p50_ms": 2.06, "ttft_p99_ms": 1.3}
_UNSCORED_WIDENING = 2.0
_BINDS_FROM, _KEEPS_UP_BELOW, _SATURATING_BATCHES = 0.1, 0.95, 6
_DOUBTFUL_CHANGE, _FEW_FIGURES = 0.08, 8


@dataclass(frozen=True)
class Replays:
    """Of one setting. `estimates` are in logarithms, and `errors` are their standard deviations."""

    outcomes: list[ReplayOutcome]
    estimates: dict[str, Corrected]
    errors: dict[str, float]

    def margin(self, name: str) -> float:
        return _WIDENING.get(name, _UNSCORED_WIDENING) * self.errors[name]


def forecast(
    fitted: Fitted, setting: Setting, slo: Slo | None, trace: KnownRequests | None = None, quick: bool = False
) -> Point:
    """Predict one point. `quick` takes fewer draws, for a search."""
    request_limits = slo.limits() if slo else {}
    bounds = (slo.statistics if slo else {}) | {
        name.replace("_ms", "_p95_ms"): limit for name, limit in request_limits.items()
    }
    shown = list(dict.fromkeys([*FIGURES, *(slo.statistics if slo else ())]))
    medians = [name.replace("_ms", "_p50_ms") for name in request_limits]
    try:
        replays = replay_setting(fitted, setting, list(dict.fromkeys([*shown, *bounds, *medians])), trace, quick)
    except CacheTooSmall as error:
        return _withheld(setting, shown, str(error), {})
    warnings, reason = doubts(fitted, setting, replays.outcomes, trace is not None)
    warnings |= lengths.warnings(setting, [replayed.run for replayed in fitted.runs])
    if reason:
        return _withheld(setting, shown, reason, warnings)

    figures = _figures(replays)
    attainment = None
    if request_limits:
        figures["goodput"], attainment = _goodput(replays, request_limits, figures["output_throughput"])
        shown.append("goodput")
    queued = _queued_shares(replays.outcomes)
    limit = max(queued, key=queued.__getitem__)
    if trace:
        warnings |= of_trace_hits(setting, trace, replays.outcomes[0].hit_rate, queued["kv"] >= _BINDS_FROM)
    meets_slo = _verdict(figures, bounds, attainment) if slo else None
    if all(outcome.answers.max() == 1 for outcome in replays.outcomes):  # no token follows another
        figures |= {name: Figure(value=None, interval=None) for name in shown if name.startswith(("tpot_", "itl_"))}
    return Point(
        settings=as_settings(setting),
        figures={name: figures[name] for name in shown},
        limit=limit if queued[limit] >= _BINDS_FROM else "none",
        queued_share=sum(queued.values()),
        preemptions=fmean(outcome.preemptions for outcome in replays.outcomes),
        prefix_hit_rate=replays.outcomes[0].hit_rate if trace else None,
        keeps_up=_keeps_up(fitted, setting, trace),
        attainment=attainment,
        meets_slo=meets_slo,
        warnings=warnings,
        withheld_because=None,
    )


def _figures(replays: Replays) -> dict[str, Figure]:
    figures = {name: _figure(name, replays) for name in replays.estimates}
    median, tail = figures["ttft_p50_ms"], figures["ttft_p99_ms"]
    if median.interval and tail.interval:  # the p99 is at least the median, which is very unsure near saturation
        tail.interval.high = max(tail.interval.high, median.interval.high)
    return figures


def _queued_shares(outcomes: Sequence[ReplayOutcome]) -> dict[Limit, float]:
    """Return the mean share of the busy time in which each limit kept requests waiting."""
    by_outcome = [outcome.queued_shares() for outcome in outcomes]
    return {limit: fmean(shares[limit] for shares in by_outcome) for limit in by_outcome[0]}


def _keeps_up(fitted: Fitted, setting: Setting, trace: KnownRequests | None) -> bool | None:
    """Whether the server could hold this rate for long. None if the rate is unlimited."""
    if setting.rate == math.inf:
        return None
    return setting.rate < _KEEPS_UP_BELOW * saturated_rate(fitted, setting, trace)


def replay_setting(
    fitted: Fitted, setting: Setting, names: Sequence[str], trace: KnownRequests | None = None, quick: bool = False
) -> Replays:
    measured = [replayed.run for replayed in fitted.runs]
    setting = lengths.filled_in(setting, measured)
    runs = [run for run in fitted.runs if same_workload(run.run, lengths.nearest_run(setting, measured))]
    source = min(runs, key=lambda run: abs(math.log(run.run.setting.requests / setting.requests)))
    draws = draws_for(setting.requests * (4 if quick else 1))
    # The next run may have other requests, or the same ones in another order. A trace is replayed as it is.
    outcomes = [
        fitted.parameters.replay(source.run, source.spread, setting, seed, trace, shuffled=not trace and seed % 4 > 0)
        for seed in range(min(draws, 3 if trace else 6 if quick else draws))
    ]
    values = np.array([outcome.figures(names) for outcome in outcomes])
    batch = fmean(outcome.batch() for outcome in outcomes)
    alternatives = fitted.alternatives[: 4 if quick or setting.requests > 2000 else None]
    others = np.array(
        [other.replay(source.run, source.spread, setting, 0, trace).figures(names) for other in alternatives]
    )
    from_fit = np.sqrt(np.mean((others - values[0]) ** 2, axis=0))

    estimates, errors = {}, {}
    for name, column, unsure in zip(names, values.T, from_fit, strict=True):
        # What the model missed on one workload says little of another.
        estimate = anchored(name, column, batch, [] if trace else runs)
        if name == "output_throughput" and not (trace or setting.input_len or setting.output_len):
            estimate = _tempered(estimate, setting, runs)
        if fitted.is_unfit and not trace and (plain := on_line(name, setting, [replayed.run for replayed in runs])):
            estimate = estimate._replace(centre=math.log(plain))
        sampled = 0 if trace else sampling_error(name, source.spread, setting.requests)
        estimates[name] = estimate
        errors[name] = _error(name, estimate, fitted, runs, sampled, unsure)
        errors[name] *= fitted.widening.get(name, 1)
        errors[name] += lengths.added_error(setting, measured)
    return Replays(outcomes, estimates, errors)


def _error(
    name: str, estimate: Corrected, fitted: Fitted, runs: Sequence[Replayed], sampled: float, unsure: float
) -> float:
    """Return the standard deviation of a figure's logarithm. The weights were set by leaving whole repositories out."""
    unit, distance = tolerance(name) or 0.1, estimate.distance
    measured = (math.log(replayed.run.figures[name]) for replayed in runs if name in replayed.names)
    parts = {
        "the order of requests": 1.25 * estimate.order_noise,
        "the sample of the dataset": 0.5 * sampled,
        "costs that the runs leave open": unsure * math.sqrt(distance),
        "the noise of any run": unit * (0.5 + 2 * distance),
        "the fit's miss of this figure": estimate.miss,
        "its misses of all figures": 2 * fitted.misfit * distance,
        "the size of the predicted change": 0.06 * min((abs(estimate.centre - value) for value in measured), default=1),
        "experts, whose routing varies": 6 * unit * distance * fitted.parameters.has_experts,
        "runs that saved few figures": 0.5 * distance * (len(runs[0].names) < _FEW_FIGURES),
    }
    return math.hypot(*parts.values())


def _tempered(estimate: Corrected, setting: Setting, runs: Sequence[Replayed]) -> Corrected:
    """Shrink a small change of throughput that comes from the limits alone. The model overstates those."""
    load = {"rate": setting.rate, "concurrency": setting.concurrency, "requests": setting.requests}
    same_load = [replayed.run for replayed in runs if replace(replayed.run.setting, **load) == replayed.run.setting]  # type: ignore[arg-type]
    measured = [math.log(run.figures["output_throughput"]) for run in same_load if run.figures.get("output_throughput")]
    if not measured:
        return estimate
    change = min((estimate.centre - value for value in measured), key=abs)
    return estimate._replace(centre=estimate.centre - change / (1 + (change / _DOUBTFUL_CHANGE) ** 2))


def _figure(name: str, replays: Replays) -> Figure:
    centre, margin = replays.estimates[name].centre, replays.margin(name)
    return Figure(
        value=math.exp(centre), interval=Interval(low=math.exp(centre - margin), high=math.exp(centre + margin))
    )


def _goodput(replays: Replays, limits: dict[str, float], throughput: Figure) -> tuple[Figure, float]:
    """Return goodput and attainment. Each latency is corrected as its median and p95 were, and moved by their error."""

    def attainment(direction: int) -> float:
        good = [np.ones(len(outcome.answers), bool) for outcome in replays.outcomes]
        for limit_name, limit in limits.items():
            latency = limit_name.removesuffix("_ms")
            names = [f"{latency}_p50_ms", f"{latency}_p95_ms"]
            raw: Floats = np.mean([outcome.figures(names) for outcome in replays.outcomes], axis=0)
            moved = [replays.estimates[n].centre + direction * replays.margin(n) for n in names]
            for within, outcome in zip(good, replays.outcomes, strict=True):
                ms = outcome.request_ms[latency]
                within &= ms * np.exp(np.interp(np.log(np.maximum(ms, 1e-6)), raw, moved - raw)) <= limit
        return float(np.mean(good))

    assert throughput.value and throughput.interval
    answer, share = fmean(outcome.answers.mean() for outcome in replays.outcomes), attainment(0)
    low, high = attainment(1) * throughput.interval.low / answer, attainment(-1) * throughput.interval.high / answer
    return Figure(value=share * throughput.value / answer, interval=Interval(low=low, high=high)), share


def saturated_rate(fitted: Fitted, setting: Setting, trace: KnownRequests | None) -> float:
    """Return the requests a second that the server finishes while a queue lasts. A short run can hide an overload."""
    source, slots = fitted.runs[0], min(setting.mns, setting.concurrency or setting.mns)
    requests = min(max(100, _SATURATING_BATCHES * slots), 4000)
    saturated = replace(setting, rate=math.inf, requests=requests)
    outcome = fitted.parameters.replay(source.run, source.spread, saturated, 0, trace, shuffled=True)
    # Requests start as fast as others end. A whole number of batches keeps waves from tilting the count.
    starts, batch = np.sort(outcome.first_token_s), min(slots, requests // 3)
    span = (requests - 1 - batch) // batch * batch
    return float(span / max(starts[-1] - starts[-1 - span], 1e-9))


def _verdict(
    figures: dict[str, Figure], bounds: dict[str, float], attainment: float | None
) -> Literal["likely", "possible", "unlikely"]:
    pairs = [(figures[name], limit) for name, limit in bounds.items()]
    if (attainment is not None and attainment < MIN_ATTAINMENT) or any(
        (figure.value or 0) > limit for figure, limit in pairs
    ):
        return "unlikely"
    return "likely" if all(figure.interval and figure.interval.high <= limit for figure, limit in pairs) else "possible"


def _withheld(setting: Setting, names: Sequence[str], reason: str, warnings: dict[str, str]) -> Point:
    return Point(
        settings=as_settings(setting),
        figures={name: Figure(value=None, interval=None) for name in names},
        limit=None,
        queued_share=None,
        preemptions=None,
        keeps_up=None,
        attainment=None,
        meets_slo=None,
        warnings=warnings,
        withheld_because=reason,
    )
