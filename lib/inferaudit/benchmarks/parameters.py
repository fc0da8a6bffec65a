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
    r"(^|[._])((api)?keys?|token|secrets?|passw(or)?d|credentials?|cookies?|auth\w*|headers?|ur[il]s?|host(name)?|target"
    r"|cmd(line)?|command(_line)?|argv?|prompts?|texts?|messages?|content|template|errors?|traceback)($|\.)"
)
_PLAIN_KEY = re.compile(r"[a-z0-9_.]{1,80}")
_PLAIN_VALUE = re.compile(r"[\w.,+=/ -]{0,80}")
# An API key, a command line, a sentence, or an address without its scheme.
_PRIVATE_VALUE = re.compile(
    r"\b(sk-|hf_|nvapi-|bearer )|(^| )--?[a-z]|( \S+){4}|\b\d+(\.\d+){3}\b|\.(com|net|org|io|ai|internal|local)(/|$)",
    re.IGNORECASE,
)
_LOCAL_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|[^/]*/[^/]*/")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def normalise(raw: Mapping[str, Any]) -> dict[str, Parameter]:
    """`max-num-seqs: "8"` and `max_num_seqs: 8` are one setting. Nested objects get dotted keys."""
    return {key: _value(key, value) for key, value in _leaves(raw, "")}


def stated(raw: Mapping[str, Any]) -> dict[str, Parameter]:
    """Without the nulls: one release writes null where another leaves the key out."""
    return {key: value for key, value in normalise(raw).items() if value is not None}


def model_name(value: Any) -> str | None:
    """A hub id as it is. Of a local path only the last part, as the folders above it may name a person."""
    if not isinstance(value, str) or not value:
        return None
    name = _last_part(value) if _LOCAL_PATH.match(value) and "://" not in value else value
    return name if re.fullmatch(r"[\w.+/ -]{1,160}(:[\w.-]{1,40})?", name) else _redacted(value)


def _last_part(path: str) -> str:
    *folders, last = re.split(r"[/\\]", path.rstrip("/\\"))
    is_home = last.startswith("~") or (folders and folders[-1].lower() in ("home", "users"))
    return _redacted(path) if is_home else last


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _redacted(text: str) -> str:
    """A digest still tells two values apart, without repeating a key, a URL or free text."""
    return "redacted-" + _digest(text)


def _leaves(raw: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in raw.items():
        name = key.strip().lstrip("-").replace("-", "_").lower()
        if not _PLAIN_KEY.fullmatch(name):
            yield prefix + "redacted_" + _digest(key), _redacted(json.dumps(value))
        elif isinstance(value, dict) and not _PRIVATE_KEY.search(name):
            yield from _leaves(value, prefix + name + ".")
        else:
            yield prefix + name, value


def _value(key: str, value: Any) -> Parameter:
    if isinstance(value, dict):
        value = json.dumps(value, sort_keys=True)
    if isinstance(value, list):
        value = ",".join(item if isinstance(item, str) else json.dumps(item) for item in value)
    if isinstance(value, str):
        if _PRIVATE_KEY.search(key) or not _PLAIN_VALUE.fullmatch(value) or _PRIVATE_VALUE.search(value):
            return _redacted(value)
        if _LOCAL_PATH.match(value) and not value.startswith("/v1/"):
            return f"{_last_part(value)}-{_digest(value)}"
        if "=/" in value or " /" in value:
            return _redacted(value)
        value = float(value) if _NUMBER.fullmatch(value) else value
    if isinstance(value, float):
        return str(value) if not math.isfinite(value) else int(value) if value.is_integer() else value
    assert value is None or isinstance(value, str | int)
    return value
