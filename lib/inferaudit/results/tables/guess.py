"""What a table's columns mean, where a name leaves no doubt or the table's own arithmetic confirms it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from inferaudit.engines.settings import setting_name
from inferaudit.results.tables.column_numbers import Numbers, Values, agree, are_round, either, known
from inferaudit.results.tables.column_words import (
    is_rate,
    latency_of,
    named,
    statistic_of,
    unit_of,
    without_statistic,
    words_of,
)
from inferaudit.runtime.text.csv_table import Row

CONCURRENCY = ("concurrency max? count? level? requests?", "parallel requests count?")
OFFERED_RATE = (
    "offered rps load?",
    "offered request_rate",
    "offered rate requests? rps? request_rate? s?",
    "requests? rate rps? request_rate?",
    "offered load",
)
_COUNTS = {
    "requests": ("requests count? total? sent?",),
    "completed": ("completed count? total? requests?",),
    "failed": ("failed count? total? requests?",),
}
_DURATION = (
    "duration time? total? s? benchmark? bench? test? run? achieved?",
    "total s time?",
    "total time",
    "s time?",
)
_OTHER_RATES = {"each", "input", "offered", "max", "min", "std", "warmup", "goodput", "pct", "per"}
_OTHER_RATES |= {"speedup", "ratio", "gain", "spread", "delta", "ci", "cv", "efficiency"}
_PLAIN_RATE = {"token_rate", "throughput", "tokens", "output", "system", "achieved"}
_ONE_USERS_SPEED = "each token_rate mean? p50? output? decode? throughput?"
_SECONDS = {"s": 1.0, "ms": 1e-3}


@dataclass
class Guess:
    columns: dict[str, str] = field(default_factory=dict)
    """Sources by name, as in `--column`."""
    rivals: list[str] = field(default_factory=list)
    """The columns that may be the output throughput, where none is shown to be. The likeliest is first."""
    ignored: set[str] = field(default_factory=set)
    """Columns that are named like a setting, and are shown to be none."""


def guess_columns(rows: Sequence[Row], marks: set[str], given: Mapping[str, str]) -> Guess:
    """The rows' keys are flat. `given` is what the user mapped, which the guess builds on and leaves out."""
    with np.errstate(all="ignore"):
        guesser = _Guesser(Numbers(rows, marks), given)
        guesser.map_settings()
        guesser.map_counts()
        guesser.map_request_rates()
        guesser.map_tokens()
        guesser.map_latencies()
        guesser.map_output_throughput()
        guesser.drop_what_disagrees()
    columns = {name: source for name, source in guesser.columns.items() if name not in given}
    return Guess(columns, guesser.rivals, guesser.ignored)


def unit_by_pace(time_per_token: float) -> str | None:
    """Infer the unit of a time per token, which always lies between 2 and 500 ms."""
    return "s" if 0 < time_per_token < 0.5 else "ms" if time_per_token > 2 else None


class _Guesser:
    def __init__(self, table: Numbers, given: Mapping[str, str]) -> None:
        self.table, self.given, self.columns = table, given, dict(given)
        self.rivals: list[str] = []
        self.ignored: set[str] = set()

    def __getitem__(self, name: str) -> Values:
        return self.table[self.columns.get(name)]

    def free(self) -> list[str]:
        taken = {*self.columns.values(), *self.ignored}
        return [name for name in self.table.names if name not in taken]

    def find(self, *patterns: str) -> list[str]:
        return self.table.numeric(named(self.free(), *patterns))

    def take(self, name: str, sources: Sequence[str]) -> None:
        if sources:
            self.columns.setdefault(name, sources[0])

    def map_settings(self) -> None:
        for limit in ("mns", "mbbt"):
            self.take(limit, self.table.numeric(n for n in self.free() if setting_name(n.split(".")[-1]) == limit))
        self.take("concurrency", self.whole(self.find(*CONCURRENCY)))
        self.take("request_rate", self.find(*OFFERED_RATE))
        self.take("input_len", self.find("isl", "input length tokens? seq? random?"))
        self.take("output_len", self.find("osl", "output length tokens? seq? random? max?", "max tokens output?"))

    def whole(self, sources: Sequence[str]) -> list[str]:
        return [source for source in sources if not (known(self.table[source]) % 1).any()]

    def map_counts(self) -> None:
        for name, patterns in _COUNTS.items():
            self.take(name, self.whole(self.find(*patterns)))
        if "completed" not in self.given and (known(self["completed"]) <= 1).all():  # a flag, not a count
            self.columns.pop("completed", None)
        may_have_failures = any(words_of(name) & {"failed", "completed"} for name in self.table.names)
        if "requests" in self.columns and not may_have_failures:
            self.take("completed", [self.columns["requests"]])
        self.take("duration_s", self.find(*_DURATION))

    def completed(self) -> Values:
        return either(self["completed"], self["requests"] - self["failed"])

    def request_rate(self) -> Values:
        return either(self["request_throughput"], self.completed() / self["duration_s"])

    def map_request_rates(self) -> None:
        """A bare `rps` is the offered rate if its numbers are round, and the achieved one if they are not."""
        self.take("goodput", self.find("goodput requests? rps? request_rate?"))
        units = ("rps", "request_rate")
        sure = [f"{word} {unit} throughput? requests?" for word in ("achieved", "completed") for unit in units]
        self.take("request_throughput", self.find(*sure, "throughput requests achieved? rps? request_rate?"))
        self.take("request_throughput", self.find(*(f"throughput {unit}" for unit in units)))
        for source in self.find(*(f"{unit} system? mean?" for unit in units)):
            rate, is_timed = self.table[source], (known(self["duration_s"]) % 5).any()
            is_confirmed = is_timed and agree(rate, self.request_rate(), 0.98, 1.02)
            is_swept = len(set(known(self["concurrency"]))) > 1 and (known(rate) % 0.25).any()
            has_other_load = "concurrency" in self.columns and "request_throughput" not in self.columns
            if not are_round(rate) or "request_rate" in self.columns or (has_other_load and (is_confirmed or is_swept)):
                self.take("request_throughput", [source])
            else:
                self.take("request_rate", [source])
            self.ignored.add(source)
        unitless = self.find("throughput system? achieved?")
        self.take("request_throughput", [s for s in unitless if agree(self.table[s], self.request_rate(), 0.98, 1.02)])
        is_never_reached = (self.request_rate() < 0.8 * self["request_rate"]).all()
        is_idle_limit = len(set(self["request_rate"])) == 1 and len(set(known(self["concurrency"]))) > 1
        if is_never_reached and is_idle_limit and "request_rate" not in self.given:
            self.ignored.add(self.columns.pop("request_rate"))

    def map_tokens(self) -> None:
        """Map the token counts. A throughput shows whether a bare `output_tokens` is a total or a length."""
        for side in ("input", "output"):
            self.take(f"{side}_tokens", self.whole(self.find(f"{side} tokens total count?")))
            means = self.find(f"{side} tokens mean each? count?", f"{side} length mean", f"{side} tokens each")
            self.take(f"{side}_tokens_mean", means)
        # `total_tokens` may count the prompts too, unless it is no more than the lengths allow.
        for source in self.whole(self.find("tokens total? count?")):
            is_output = agree(self.table[source], self.completed() * self["output_len"], 0.5, 1.001)
            self.take("output_tokens", [source] if is_output else [])
        bare = {side: self.whole(self.find(f"{side} tokens count?")) for side in ("input", "output")}
        tokens = self.table[next(iter(bare["output"]), None)]
        rates = [self.table[source] for source in self.token_rates()]
        totals = tokens, tokens + self.table[next(iter(bare["input"]), None)]
        is_total = any(agree(rate, total / self["duration_s"], 0.98, 1.02) for rate in rates for total in totals)
        for side, sources in bare.items():
            if is_total or agree(tokens, self.completed() * self["output_len"], 0.5, 1.01):
                self.take(f"{side}_tokens", sources)
            elif any(agree(rate, tokens * self.request_rate(), 0.9, 1.1) for rate in rates):
                self.take(f"{side}_len", [s for s in sources if are_round(self.table[s] / 16)])
                self.take(f"{side}_tokens_mean", [s for s in sources if s in self.free()])

    def output_length(self) -> Values:
        return either(self["output_tokens_mean"], self["output_tokens"] / self.completed())

    def map_latencies(self) -> None:
        candidates: dict[tuple[str, str], list[str]] = {}
        for source in self.free():
            words = words_of(source)
            if (statistic := statistic_of(words)) and (latency := latency_of(words)) and self.table.first([source]):
                candidates.setdefault((latency, statistic), []).append(source)
        if not any(latency == "e2e" for latency, _ in candidates):
            candidates |= self.unnamed_latency()
        # Rivals, such as the latencies of short and of long requests, are none of the whole run.
        sources = {key: names[0] for key, names in candidates.items() if len(self.table.distinct(names)) == 1}
        shared = self.unit_of_latencies({key: name for key, name in sources.items() if not unit_of(words_of(name))})
        for (latency, statistic), source in sources.items():
            is_given = any(name.startswith(f"{latency}_{statistic}_") for name in self.given)
            if (unit := unit_of(words_of(source)) or shared) and not is_given:
                self.take(f"{latency}_{statistic}_{unit}", [source])

    def unnamed_latency(self) -> dict[tuple[str, str], list[str]]:
        """Columns such as `mean_s` and `p99_s` are of the whole request if Little's law holds for them."""
        timed = [name for name in self.free() if unit_of(words := words_of(name)) and statistic_of(words)]
        for name in (
            name for name in timed if statistic_of(words_of(name)) == "mean" and not latency_of(words_of(name))
        ):
            seconds = self.table[name] * _SECONDS[unit_of(words_of(name)) or "s"]
            if agree(seconds * self.request_rate(), self["concurrency"], 0.8, 1.02):
                alike = (n for n in timed if without_statistic(words_of(n)) == without_statistic(words_of(name)))
                return {("e2e", statistic_of(words_of(source)) or ""): [source] for source in alike}
        return {}

    def unit_of_latencies(self, sources: Mapping[tuple[str, str], str]) -> str | None:
        """The unit of the latencies whose names have none. A wrong one is off by a thousand, so rough sums do."""
        ttft, tpot, itl, e2e = (
            either(*(self.table[sources.get((latency, statistic))] for statistic in ("mean", "p50", "p95", "p99")))
            for latency in ("ttft", "tpot", "itl", "e2e")
        )
        paces = (tpot, itl, e2e / either(self.output_length(), self["output_len"]))
        units = {unit_by_pace(float(np.median(known(pace)))) for pace in paces if known(pace).size} - {None}
        by_littles_law = self["concurrency"] / self.request_rate()
        units |= {unit for unit, seconds in _SECONDS.items() if agree(e2e * seconds, by_littles_law, 0.1, 10)}
        return units.pop() if len(units) == 1 and not (ttft > e2e * 1.02).any() else None

    def seconds(self, latency: str) -> Values:
        """The mean of a latency, or else its median."""
        return either(
            *(self[f"{latency}_{stat}_{unit}"] * scale for stat in ("mean", "p50") for unit, scale in _SECONDS.items())
        )

    def token_rates(self) -> list[str]:
        return self.table.numeric(
            source
            for source in self.free()
            if is_rate(words := words_of(source))
            and not words & {*_OTHER_RATES, "rps", "request_rate", "requests"}
            and statistic_of(words) in (None, "mean", "p50")
        )

    def map_output_throughput(self) -> None:
        if "output_throughput" in self.given:
            return
        counted = either(self["output_tokens"] / self["duration_s"], self.request_rate() * self.output_length())
        rivals = [source for source in self.token_rates() if not self.is_one_users(source)]
        rivals.sort(key=lambda source: ("output" not in words_of(source), "system" not in words_of(source)))
        # A name that says `output` stands even against the counts, whose duration may be another's.
        rivals = [s for s in rivals if self.is_named_output(s) or agree(self.table[s], counted, 0.8, 1.25) is not False]
        tests = (
            lambda source: agree(self.table[source], counted, 0.98, 1.02),
            self.is_named_output,
            self.is_named_system,
            self.follows_from_latencies,
            self.rises_with_load,
        )
        passed = next(filter(None, (self.table.distinct(filter(test, rivals)) for test in tests)), [])
        if len(passed) == 1 or (passed and tests[0](passed[0])):
            self.take("output_throughput", passed)
        elif not known(counted).size:
            self.rivals = passed or rivals

    def is_named_output(self, source: str) -> bool:
        return "output" in words_of(source) and words_of(source) <= {*_PLAIN_RATE, "total"}

    def is_named_system(self, source: str) -> bool:
        words = words_of(source)
        return bool(
            words <= _PLAIN_RATE and words & {"throughput", "system"} and words & {"token_rate", "tokens"}
        ) and (not self.exceeds_lengths(source))

    def exceeds_lengths(self, source: str) -> bool:
        """Whether it is more than the requests can have generated, as a rate that includes the prompts is."""
        most = either(self.request_rate() * self["output_len"], self["concurrency"] / self.seconds("tpot"))
        return bool(agree(self.table[source], most, 1.3, np.inf))

    def follows_from_latencies(self, source: str) -> bool:
        pace = either(self.seconds("tpot"), self.seconds("itl"))
        length = either((self.seconds("e2e") - self.seconds("ttft")) / pace, self["output_len"])
        estimates = (
            self.request_rate() * length,
            self["concurrency"] * either(self.output_length(), length) / self.seconds("e2e"),
            self["concurrency"] / pace,
            self["concurrency"] * self.table[self.one_users_speed()],
        )
        is_plain = without_statistic(words_of(source)) <= _PLAIN_RATE
        return any(agree(self.table[source], rate, *((0.75, 1.15) if is_plain else (0.95, 1.05))) for rate in estimates)

    def one_users_speed(self) -> str | None:
        speeds = named(self.table.names, _ONE_USERS_SPEED)
        return self.table.first(name for name in speeds if re.search("user|req|stream|client", name.lower()))

    def rises_with_load(self, source: str) -> bool:
        """Whether a token rate grows with the load, which one user's speed never does."""
        words = without_statistic(words_of(source))
        is_of_tokens = words <= _PLAIN_RATE and bool(words & {"token_rate", "tokens", "output"})
        return is_of_tokens and self.growth(self.table[source]) > 1.5 and not self.exceeds_lengths(source)

    def growth(self, rate: Values) -> float:
        """The highest median at a load that is at least twice the lowest, over the median at the lowest."""
        load = either(self["concurrency"], self["request_rate"])
        loads = np.unique(known(load[rate > 0]))
        medians = [
            np.median(rate[(load == level) & (rate > 0)]) for level in loads[:64] if not loads[0] < level < 2 * loads[0]
        ]
        return float(max(medians[1:]) / medians[0]) if len(medians) > 1 else np.nan

    def is_one_users(self, source: str) -> bool:
        rate, length = self.table[source], either(self.output_length(), self["output_len"])
        in_flight = either(self["concurrency"], self.request_rate() * self.seconds("e2e"))
        speeds = (1 / self.seconds("tpot"), 1 / self.seconds("itl"), length / self.seconds("e2e"))
        is_slow = any(agree(np.where(in_flight >= 2, rate, np.nan), speed, 0.8, 1.25) for speed in speeds)
        # A server that is saturated from the first load may slow down too, but not one that starts with a single user.
        starts_idle = (self["concurrency"] == 1).any()
        if "throughput" in words_of(source) and "output" in words_of(source):
            return False
        is_queueing = self.growth(rate * self.seconds("e2e")) > 1.5  # a server that takes one request at a time
        return bool(is_slow or (starts_idle and self.growth(rate) < 0.98 and not is_queueing))

    def drop_what_disagrees(self) -> None:
        """Drop a duration or a count that the rates contradict: it may be the planned one, or include warm-ups."""
        duration, tokens = self["duration_s"], either(self["output_tokens"], self.completed() * self.output_length())
        pairs = (self["request_throughput"], self.completed()), (self["output_throughput"], tokens)
        is_off = any((abs(rate - total / duration) > 0.01 * rate + 0.05).any() for rate, total in pairs)
        is_planned = "request_rate" in self.columns and not (known(duration) % 5).any()
        is_short = (self.seconds("e2e") > duration).any()
        dropped = ["duration_s"] if is_off or is_planned or is_short else []
        if (self["completed"] + np.nan_to_num(self["failed"]) > self["requests"]).any():
            dropped.append("requests")
        self.ignored |= {self.columns.pop(name) for name in dropped if name in self.columns and name not in self.given}
