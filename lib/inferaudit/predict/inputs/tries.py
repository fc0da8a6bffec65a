"""`--try`: from its text to the settings to predict."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from inferaudit.engines.settings import setting_name
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.predict.model.measured import LENGTH_KEYS, MAX_REQUESTS, KnownRequests, MeasuredRun, Setting
from inferaudit.text import count

MAX_POINTS = 1_000
SERVER_KEYS = ("mns", "mbbt", "kv_tokens")
Tries = dict[str, list[Any]]
"""Checked values, by the name of a field of `Setting`."""

_LARGEST = {"concurrency": 10**6, "requests": MAX_REQUESTS, "mns": 10**6, "mbbt": 10**7, "kv_tokens": 10**10}
_LARGEST |= {"input_len": 10**7, "output_len": 10**6}
_RATES = 0.001, 10**6
_KEYS = {"request_rate": "rate", "num_prompts": "requests"}
_KEYS |= dict.fromkeys(("isl", "input_length", "random_input_len"), "input_len")
_KEYS |= dict.fromkeys(("osl", "output_length", "random_output_len"), "output_len")
_UNLIMITED = ("inf", "infinity", "none", "unlimited")
_RATE_FACTORS, _CONCURRENCY_FACTORS = (0.25, 0.5, 0.75, 1, 1.5, 2), (0.25, 0.5, 1, 2, 4)


def from_flags(texts: Iterable[str]) -> dict[str, list[str]]:
    """Split each `KEY=VALUE[,VALUE...]`. A key that is given again adds its values."""
    tries: dict[str, list[str]] = {}
    for item in (item for text in texts for item in re.split(r"[,;\s]+(?=-*[a-zA-Z][\w-]*\s*=)", text.strip())):
        key, _, values = item.partition("=")
        if not key or not (values := values.strip(",; ")):
            raise InputError(f"--try takes KEY=VALUE, such as rate=2,4,8, not {item!r}")
        name = _name(key)
        if re.search(r"\d,0\d", values) or (name == "kv_tokens" and re.search(r"(^|,)\s*\d{1,3},\d{3}\b", values)):
            raise InputError(f"--try {name}={values}: a comma separates values, so write numbers without one")
        tries.setdefault(name, []).extend(re.split(r"[,;\s]+", values))
    return tries


def checked(given: Mapping[str, Any]) -> Tries:
    """Take a value, or several, for each key. Raises InputError for an invalid value or too large a grid."""
    tries: Tries = {}
    for key, values in given.items():
        name, several = _name(key), isinstance(values, Iterable) and not isinstance(values, str)
        parsed = [_value(name, value) for value in (values if several else [values])]
        if not parsed:
            raise InputError(f"--try {name} has no value")
        tries[name] = list(dict.fromkeys([*tries.get(name, ()), *parsed]))
    if (points := math.prod(map(len, tries.values()))) > MAX_POINTS:
        raise InputError(f"--try gives a grid of {points:,} points, and the limit is {MAX_POINTS:,}")
    return tries


def _name(key: str) -> str:
    name = setting_name(key)
    if (name := _KEYS.get(name, name)) != "rate" and name not in _LARGEST:
        raise InputError(
            f"--try knows rate, concurrency, requests, mns, mbbt, kv_tokens, input_len and output_len, "
            f"not {key.strip()!r}"
        )
    return name


def _value(name: str, given: Any) -> float | None:
    text = str(given).strip().lower()
    if name in ("rate", "concurrency") and text in _UNLIMITED:
        return math.inf if name == "rate" else None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if name == "rate":
        if not _RATES[0] <= number <= _RATES[1]:
            raise InputError(f"--try rate takes {_RATES[0]} to {_RATES[1]:,} requests a second, or inf, not {given!r}")
        return number
    if not (1 <= number <= _LARGEST[name] and number.is_integer()):
        other = ", or none" if name == "concurrency" else ""
        raise InputError(f"--try {name} takes a whole number from 1 to {_LARGEST[name]:,}{other}, not {given!r}")
    return int(number)


def base_setting(run: MeasuredRun, trace: KnownRequests | None, tries: Tries) -> Setting:
    """Return the setting that --try starts from: the run's, with a trace's load if there is one."""
    setting = replace(run.setting, **{key: tries[key][0] for key in LENGTH_KEYS if key in tries})
    if trace is None:
        return setting
    if tries.keys() & set(LENGTH_KEYS):
        raise InputError("--try input_len and output_len do not go with --trace, which has its own lengths")
    requests, rate = len(trace.prompt_tokens), run.setting.rate
    if (most := max(tries.get("requests", [0]))) > requests:
        raise InputError(f"--try requests={most}: the trace has only {count(requests, 'request')}")
    if trace.sent_s:
        rate = (requests - 1) / trace.sent_s[-1] if trace.sent_s[-1] else math.inf
    return replace(setting, rate=rate, concurrency=None, requests=requests)


def grid(base: Setting, tries: Tries, least_mbbt: int, findings: Findings) -> list[Setting]:
    """Return each combination that vLLM starts with. The last key varies fastest."""
    settings = [replace(base, **dict(zip(tries, values, strict=True))) for values in product(*tries.values())]
    if not tries.keys() & {"mns", "mbbt"}:
        return settings
    refusals = [why_refused(setting, least_mbbt) for setting in settings]
    if all(refusals):
        raise InputError(f"--try: {refusals[0]}")
    for refusal in dict.fromkeys(filter(None, refusals)):
        findings.warn("point_left_out", f"{refusal}, so it is left out")
    return [setting for setting, refusal in zip(settings, refusals, strict=True) if not refusal]


def why_refused(setting: Setting, least_mbbt: int) -> str | None:
    if setting.mns > setting.mbbt:
        return f"vLLM does not start with MNS {setting.mns} above MBBT {setting.mbbt}"
    if setting.mbbt < least_mbbt:
        return f"this server needs an MBBT of at least {least_mbbt} to be sure to start, not {setting.mbbt}"
    return None


def served_rate(run: MeasuredRun) -> float:
    """Return the requests a second that the run completed."""
    if throughput := run.figures.get("output_throughput"):
        return throughput / run.answer_tokens
    return run.setting.rate if run.setting.rate < math.inf else 1.0


def rounded(rate: float, digits: int = 3) -> float:
    return float(f"{rate:.{digits}g}")


def default_loads(base: Setting, run: MeasuredRun) -> Tries:
    """Return a curve around the base setting's load."""
    if base.rate < math.inf:
        return {"rate": _scaled(base.rate, _RATE_FACTORS)}
    if base.concurrency:
        levels = {max(1, round(base.concurrency * factor)) for factor in _CONCURRENCY_FACTORS}
        return {"concurrency": sorted(level for level in levels if level <= max(base.requests, base.concurrency))}
    return {"rate": [*_scaled(rounded(served_rate(run)), _RATE_FACTORS[:4]), math.inf]}


def _scaled(rate: float, factors: Sequence[float]) -> list[float]:
    return [rate if factor == 1 else rounded(rate * factor) for factor in factors]
