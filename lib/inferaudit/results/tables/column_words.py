"""The words of a column's name, in one spelling: `Avg TTFT (ms)` and `ttft.mean_ms` have the same."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

Words = frozenset[str]

_SECOND = "(s|secs?|seconds?)"
_TOKENS = "(toks?|tokens?)"
# Earlier patterns are replaced first, so a phrase comes before its words.
_SPELLINGS = {
    "ttft": "time to first token|first token( latency| time)?|ttft latency",
    "tpot": "time per (output )?token|(latency )?per (output )?token( latency)?|tpot latency",
    "itl": "inter token( latency)?|tbt|time between tokens|itl latency",
    "token_rate": f"{_TOKENS} (per )?{_SECOND}|t per s|tps|tokps",
    "request_rate": f"(reqs?|requests?|queries) (per )?{_SECOND}",
    "rps": "qps",
    "each": "per (user|req|request|stream|client|seq|sequence|gpu|device|chip|replica|worker|node)|interactivity",
    "throughput": "tput|thpt|thrpt|tops",
    "e2e": "(e2el?|end to end|request|req|response) (latency|time)|e2el|end to end|latency|latencies|lat",
    "tokens": _TOKENS,
    "output": "out|gen|generated|generation|completion|(?<=max )new",
    "input": "in|prompt|prefill",
    "length": "len|lengths?",
    "requests": "reqs?|request|prompts|queries",
    "completed": "ok|success|successes|successful|succeeded",
    "failed": "fail|fails|failures?|errors?|errored",
    "count": "num|n|number|cnt",
    "system": "agg|aggregate|aggregated|overall|sys|cluster",
    "offered": "target|requested|arrival|configured|nominal|slo|sla|threshold|expected|predicted",
    "achieved": "actual|measured|observed|effective|realized",
    "concurrency": "conc|concurrent|concurrencies|users|clients|vus",
    "duration": "elapsed|wall( ?clock)?|walltime|runtime|makespan",
    "mean": "avg|average",
    "p50": "median|med",
    "std": "stddev|stdev|sd",
    "min": "minimum",
    "max": "maximum|peak|best",
    "ms": "millis|milliseconds?|msec",
    "s": _SECOND,
}
_PATTERNS = [(re.compile(rf"(?<![\w.])({pattern})(?![\w.])"), word) for word, pattern in _SPELLINGS.items()]
_FILLERS = {"of", "the", "metrics", "summary", "results", "result", "stats", "value", "percentile", "percentiles"}
_KNOWN = {*_SPELLINGS, "total", "warmup", "decode", "goodput", "cold", "baseline"}
_STATISTIC = re.compile(r"mean|std|min|max|p\d\d?(\.\d+)?")


@lru_cache(maxsize=2**18)  # a guess goes over all names many times
def words_of(name: str) -> Words:
    """Of the keys around a nested one, only the words that we know count: the others may be any heading."""
    *around, last = (set(_spelled(key)) for key in re.split(r"\.(?!\d)", name))
    if around and not without_statistic(frozenset(last)) - {"s", "ms"}:  # `ttft.p99` is one name
        last |= around.pop()
    return frozenset(last.union(*(words & _KNOWN for words in around))) - _FILLERS


def _spelled(name: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower().replace("/", " per ").replace("%", " pct ")
    text = " ".join(re.findall(r"[^\W_]+(?:\.\d+)?", text))
    text = re.sub(r"\bp99 ?9\b", "p99.9", re.sub(r"\b(?:p (\d\d)|(\d\d)th)\b", r"p\1\2", text))
    text = re.sub(r"\bin (?=(ms|s|secs?|seconds|milliseconds)$)", "", text)
    for pattern, word in _PATTERNS:
        text = pattern.sub(word, text)
    return text.split()


def statistic_of(words: Words) -> str | None:
    statistics = [word for word in words if _STATISTIC.fullmatch(word)]
    if len(statistics) > 1 and "mean" in statistics:  # such as the mean of the repeats' p99
        statistics.remove("mean")
        return statistics[0] if len(statistics) == 1 and statistics[0].startswith("p") else None
    return statistics[0] if len(statistics) == 1 else None


def unit_of(words: Words) -> str | None:
    return "ms" if "ms" in words else "s" if "s" in words else None


def without_statistic(words: Words) -> Words:
    return frozenset(word for word in words if not _STATISTIC.fullmatch(word))


def latency_of(words: Words) -> str | None:
    """Return `ttft`, `tpot`, `itl` or `e2e`, if the name says no more than that, a statistic and a unit."""
    rest = without_statistic(words) - {"s", "ms", "system", "each", "client", "achieved"}
    rest = rest - {"e2e"} if rest & {"ttft", "tpot", "itl"} else rest - {"total", "requests"}
    return next(iter(rest)) if len(rest) == 1 and rest <= {"ttft", "tpot", "itl", "e2e"} else None


def is_rate(words: Words) -> bool:
    return bool(words & {"token_rate", "request_rate", "rps", "throughput"})


def is_figure(name: str) -> bool:
    """Whether a column is named like a throughput, or like a statistic of a latency."""
    words = words_of(name)
    return "offered" not in words and (is_rate(words) or bool(latency_of(words) and statistic_of(words)))


def named(names: Iterable[str], *patterns: str) -> list[str]:
    """Select the columns whose words are those of a pattern, such as `count? requests`. A `?` marks an optional word.

    The columns of the first pattern come first.
    """
    return list(_named(tuple(names), patterns))


@lru_cache(maxsize=1024)  # the files of a sweep have the same columns
def _named(names: tuple[str, ...], patterns: tuple[str, ...]) -> tuple[str, ...]:
    matching = (name for need, may in map(_pattern, patterns) for name in names if need <= words_of(name) <= may)
    return tuple(dict.fromkeys(matching))


@lru_cache(maxsize=256)
def _pattern(text: str) -> tuple[Words, Words]:
    return frozenset(word for word in text.split() if "?" not in word), frozenset(text.replace("?", "").split())
