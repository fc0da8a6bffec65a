"""A run's settings, in one spelling and fit to show.

`_leaves` and `_flat_value` give each setting its short form, and `screened` then applies the allow-list. Stores from
before the allow-list hold the short form, so a change to it would stop their runs from grouping with new ones.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from inferaudit.engines.settings import spec_of
from inferaudit.errors import InputError
from inferaudit.privacy.allow_list import (
    may_show_config_name,
    may_show_key,
    may_show_named,
    may_show_value,
)
from inferaudit.privacy.always_hidden import is_plain_key, is_private_key, is_private_text
from inferaudit.redaction import digest, holds_credential, is_digest
from inferaudit.runtime.text.cell_numbers import FULL_WIDTH
from inferaudit.runtime.text.spaces import plain_spaces
from inferaudit.text import printable

Parameter = str | int | float | bool | None
MAX_SHOWN_LENGTH = 200
MAX_KEYS = 10_000
"""An object with more keys holds data, such as a latency for each request, and no settings."""
_LOCAL_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|[^/]*/[^/]*/")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d\d?)?")  # without a sign, 8e10 may be a commit


def normalise(raw: Mapping[str, Any], allowed: Collection[str] = ()) -> dict[str, Parameter]:
    """`max-num-seqs: "8"` and `max_num_seqs: 8` are one setting. Nested objects get dotted keys.

    What is neither on the allow-list nor under one of the `allowed` keys becomes a digest.
    """
    settings: dict[str, Parameter] = {}
    for key, value in raw.items():
        settings |= (_remembered if _is_short(value) else _normalised)(key, value, tuple(allowed))
    return settings


def _normalised(raw_key: str, raw_value: Any, allowed: tuple[str, ...]) -> dict[str, Parameter]:
    settings: dict[str, Parameter] = {}
    for key, value, is_allowed in _leaves({raw_key: raw_value}, "", allowed):
        settings |= {key: as_given(value)} if is_allowed else screened({key: _flat_value(key, value)})
    return settings


# The results of a sweep repeat most of their settings.
_remembered = lru_cache(maxsize=4096, typed=True)(_normalised)


def _is_short(value: Any) -> bool:
    """Tell whether a value can be a cache key. In a cache 0.0 would equal -0.0, whose digest differs."""
    return (
        value is None
        or isinstance(value, int)
        or (isinstance(value, str | float) and value != 0 and len(str(value)) <= MAX_SHOWN_LENGTH)
    )


def stated(raw: Mapping[str, Any], allowed: Collection[str] = ()) -> dict[str, Parameter]:
    """Normalise settings, and drop the null ones: one release writes null where another leaves the key out."""
    return {key: value for key, value in normalise(raw, allowed).items() if value is not None}


def screened(settings: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Replace the keys and values that are not on the allow-list by digests."""
    return {
        _shown_key(key): value if may_show_value(key, value) else digest(str(value)) for key, value in settings.items()
    }


def allowed_keys(keys: Iterable[str] | str | None) -> tuple[str, ...]:
    """The values of `--allow-key`, spelled as settings are."""
    names = {spelled(key) for key in ([keys] if isinstance(keys, str) else keys or ())}
    if any(not name or "=" in name for name in names):
        raise InputError("--allow-key takes the name of one key, such as --allow-key team")
    return tuple(sorted(names))


def spelled(key: str) -> str:
    return key.strip().lstrip("-").replace("-", "_").lower()


def as_given(value: Any) -> Parameter:
    """Keep a value that the user asked to see. A long one is cut, and ends in a digest that keeps it distinct."""
    if not isinstance(text := _typed(_joined(value)), str):
        return text
    return printable(text if len(text) <= MAX_SHOWN_LENGTH else f"{text[:MAX_SHOWN_LENGTH]}…{digest(text)}")


def named_column(name: str, cell: Any) -> dict[str, Parameter]:
    """Keep the value of a column that the user named, except for nested keys and anything like a credential."""
    if isinstance(cell, dict):
        return normalise({name: cell})
    text = str(_joined(cell))
    holds_object = isinstance(cell, list) and any(isinstance(item, dict | list) for item in cell)
    key = printable(spelled(name))
    return {key: digest(text) if holds_object else named_value(key, cell)}


def named_value(key: str, value: Any) -> Parameter:
    """Keep a value that the user asked to see, unless it may be a secret."""
    text = str(_joined(value))
    return as_given(value) if isinstance(value, bool) or may_show_named(key, text) else digest(text)


def authors_words(key: str, text: str) -> str:
    """Keep a short name that someone gave a config, or the last part of a path. Anything else becomes a digest."""
    text = plain_spaces(text)
    name = _last_part(text) if _LOCAL_PATH.match(text) and "://" not in text else text
    return name if is_digest(name) or may_show_config_name(key, name) else digest(text)


def model_name(value: Any) -> str | None:
    """Keep a hub id whole. Keep only the last part of a local path, since its folders may name a person."""
    if not isinstance(value, str) or not value:
        return None
    name = _last_part(value) if _LOCAL_PATH.match(value) and "://" not in value else value
    if not re.fullmatch(r"[\w.+/ -]{1,160}(:[\w.-]{1,40})?", name):
        return digest(value)
    return digest(name) if "/" not in name and holds_credential(name) else name


def _last_part(path: str) -> str:
    *folders, last = re.split(r"[/\\]", path.rstrip("/\\"))
    is_home = last.startswith("~") or (folders and folders[-1].lower() in ("home", "users"))
    return digest(path) if is_home else last


def _key_digest(key: str) -> str:
    return digest(key).replace("-", "_")


@lru_cache(maxsize=4096)
def _shown_key(key: str) -> str:
    if may_show_key(key) or is_digest(key.replace("_", "-")):
        return key
    first, dot, nested = key.partition(".")
    return f"{first}.{_key_digest(nested)}" if dot and may_show_key(first) else _key_digest(key)


def _leaves(raw: Mapping[str, Any], prefix: str, allowed: Collection[str]) -> Iterator[tuple[str, Any, bool]]:
    """Each dotted key with its value, and whether the user allowed it or an object around it."""
    for key, value in raw.items():
        name = spelled(key)
        path = prefix + name
        is_allowed = any(f"{path}.".startswith(f"{other}.") for other in allowed)
        is_entered = is_allowed or any(other.startswith(f"{path}.") for other in allowed)
        if not is_entered and not is_plain_key(name):
            yield prefix + _key_digest(key), digest(json.dumps(value)), False
        elif isinstance(value, dict) and (is_entered or (len(value) <= MAX_KEYS and not is_private_key(name))):
            yield from _leaves(value, path + ".", allowed)
        else:
            yield printable(path), value, is_allowed


def _flat_value(key: str, value: Any) -> Parameter:
    if isinstance(value := _joined(value), str):
        is_private = is_private_key(key) and not spec_of(key)  # a known setting may have `token` in its name
        if is_private or is_private_text(value):
            return digest(value)
        if _LOCAL_PATH.match(value) and not value.startswith("/v1/"):
            return f"{_last_part(value)}-{digest(value)}"
        if "=/" in value or " /" in value:
            return digest(value)
    return _typed(value)


def _joined(value: Any) -> Parameter:
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True)
    if isinstance(value, list):
        return ",".join(item if isinstance(item, str) else json.dumps(item) for item in value)
    assert value is None or isinstance(value, str | int | float)
    return plain_spaces(value) if isinstance(value, str) else value


def _typed(value: Parameter) -> Parameter:
    if isinstance(value, str) and _NUMBER.fullmatch(digits := value.translate(FULL_WIDTH)):
        value = float(digits)
    if isinstance(value, float):
        return str(value) if not math.isfinite(value) else int(value) if value.is_integer() else value
    return value


def model_key(model: object) -> str:
    """Return one name for a model's hub id and for its local folder, which lacks the owner."""
    return str(model).rstrip("/").rpartition("/")[2].casefold().replace("_", ".")
