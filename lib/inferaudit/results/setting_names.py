"""Settings as people write them: in the keys of labels, in values and in paths."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from inferaudit.engines.settings import setting_name, snake_case, spec_of, spellings_of
from inferaudit.results.parameters import Parameter

# A label with one of these names counts as that setting, and reports still show it under the user's word.
_USERS_OWN_WORDS = ("rps", "conc", "users", "num_concurrent_requests", "repeat", "trial")
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}  # as `vllm serve` reads them

_OF_LIMITS = (*spellings_of("mns"), *spellings_of("mbbt"))
_IN_PATHS = (*_OF_LIMITS, "max_concurrency", "concurrency")
_KEY = "(?:" + "|".join(spelling.replace("_", "[-_ ]?") for spelling in _IN_PATHS) + ")"
_STATED = re.compile(
    rf"(?:(?<![a-z])|(?<=\dk))(?P<key>{_KEY})[-_=: ]?(?P<value>\d+(?:\.\d+)?(?:k(?![a-z])|k(?={_KEY}))?)", re.IGNORECASE
)
_IN_JSON = re.compile(rb'"(%b)"\s*:\s*"?(\d{1,10})\b' % "|".join(_OF_LIMITS).replace("_", "[-_]").encode())
NUMBERED = re.compile(r"(?<![a-z])(?:rep(?:eat|etition)?|run|try|trial|iter)[-_= ]?(\d{1,4})(?!\d)", re.IGNORECASE)
_AUTO_TUNE_LOG = re.compile(r"vllm_log_([1-9]\d{0,8})_([1-9]\d{0,8})\.txt\b")
_SECOND_VALUE = re.compile(r"[-_ ]?(to|vs\.?|and|\.\.|[,+~])[-_ ]?\d+k?(?![a-z\d])", re.IGNORECASE)
_NEXT_NUMBER = re.compile(r"[-_](?!20\d\d[-_]\d\d[-_]\d\d)([1-9]\d{0,5}k?)(?![a-z\d]|\.\d)", re.IGNORECASE)
_KEY_WITHOUT_VALUE = re.compile(rf"[-_]?{_KEY}(?![a-z]|[-_=: ]?\d)", re.IGNORECASE)


def label_key(key: str) -> str:
    """Return the key of a label or a mapped column. Limits, loads and repetitions get their usual names."""
    spec, as_written = spec_of(key), snake_case(key)
    is_renamed = spec and spec.role in ("limit", "load", "repetition") and as_written not in _USERS_OWN_WORDS
    return setting_name(key) if is_renamed else as_written


def limit_value(value: Parameter) -> int | None:
    """Read 8, "8", 8.0, "8E+00", "2k" (2000) or "2K" (2048). None if it is not a positive whole number."""
    if not (match := re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]{1,20})?(?:[eE]\+0?[0-9])?)([kmKM]?)", str(value).strip())):
        return None
    number = Decimal(match[1]) * _SUFFIXES[match[2]]
    return int(number) if number > 0 and number == int(number) else None


def limits_in_path(path: str) -> dict[str, int]:
    """The `mns`, `mbbt` and `concurrency` that a path spells out. The innermost name that states one wins."""
    return {key: value for name in re.split(r"[/\\]", path) for key, value in _limits_in_name(name).items()}


@lru_cache(maxsize=1024)
def _limits_in_name(name: str) -> Mapping[str, int]:
    values: dict[str, set[int | None]] = {}
    for match in _STATED.finditer(name):
        value = limit_value(match["value"])
        is_clear = value is not None and not _is_ambiguous(value, name[match.end() :])
        values.setdefault(setting_name(match["key"]), set()).add(value if is_clear else None)
    limits = {key: value for key, (value, *others) in values.items() if value and not others}
    if log := _AUTO_TUNE_LOG.match(name):
        limits |= {"mns": int(log[1]), "mbbt": int(log[2])}
    return limits


def stated_limits(head: bytes) -> dict[str, int]:
    """The `mns` and `mbbt` that the start of a JSON document gives, without parsing it."""
    return {setting_name(key.decode()): int(value) for key, value in _IN_JSON.findall(head)}


def repetition_in_path(path: str) -> int | None:
    numbers = NUMBERED.findall(path)
    return int(numbers[-1]) if numbers else None


def _is_ambiguous(value: int, rest: str) -> bool:
    """Whether what follows a value makes it one of several (`mns32-256`), or another key's (`64mns_2048mbbt`)."""
    if _SECOND_VALUE.match(rest) or _KEY_WITHOUT_VALUE.match(rest):
        return True
    following = limit_value(match[1]) if (match := _NEXT_NUMBER.match(rest)) else None
    # A small number, as in `mns64_2.json`, counts repetitions.
    return following is not None and (following > value or following % 8 == 0)
