"""Swept parameters, in one spelling and fit to show."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

Parameter = str | int | float | bool | None
_PRIVATE_KEY = re.compile(
    r"(^|[._])(key|keys|token|secret|password|auth\w*|headers?|url|host|cmd|command|prompt)($|\.)"
)
_PLAIN_VALUE = re.compile(r"[\w.,+=/ -]{0,80}")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def normalise(raw: Mapping[str, Any]) -> dict[str, Parameter]:
    """`max-num-seqs: "8"` and `max_num_seqs: 8` are one setting. Nested objects get dotted keys."""
    return {key: _value(key, value) for key, value in _leaves(raw, "")}


def _leaves(raw: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in raw.items():
        name = prefix + key.strip().lstrip("-").replace("-", "_").lower()
        if isinstance(value, dict):
            yield from _leaves(value, name + ".")
        else:
            yield name, value


def _value(key: str, value: Any) -> Parameter:
    if isinstance(value, list):
        value = ",".join(item if isinstance(item, str) else json.dumps(item) for item in value)
    if isinstance(value, str):
        # A digest still tells two values apart, without repeating a key, a URL or free text.
        if _PRIVATE_KEY.search(key) or not _PLAIN_VALUE.fullmatch(value):
            return "redacted-" + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
        value = float(value) if _NUMBER.fullmatch(value) else value
    if isinstance(value, float):
        return str(value) if not math.isfinite(value) else int(value) if value.is_integer() else value
    assert value is None or isinstance(value, str | int)
    return value
