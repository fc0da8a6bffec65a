"""What a file says of a run beyond its known settings: other columns, a heading, a config file's keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from inferaudit.engines.settings import role_of, setting_name, snake_case
from inferaudit.privacy.allow_list import is_secret_key, may_show_key
from inferaudit.redaction import digest
from inferaudit.results.parameters import Parameter, authors_words, model_name
from inferaudit.results.setting_names import label_key
from inferaudit.runtime.text import cell_numbers

# A key with one of these words holds an outcome, a time or an address, and so sets no config apart.
_NO_SETTING = re.compile(
    r"(^|[._])(ttft|tpot|itl|e2el?|tbt|latenc(y|ies)|throughput|tput|goodput|tps|rps|qps|per|speedup|gain|mean|avg|average"
    r"|median|p\d+|std|stddev|stdev|spread|var|ci\d*|peak|total|sum|elapsed|wall|duration|time|timestamp|date|datetime|utc"
    r"|start(ed)?|end(ed)?|ms|sec|secs|seconds|pct|percent|errors?|fail\w*|success\w*|ok|status|completed|accept\w*"
    r"|(?<=_)n|reason|accuracy|score|hits?|usage|used|power|watts?|w|energy|cost|vram|mib|mb|rate"
    r"|ratio|port|host(name)?|ur[il]|pid)($|[._])"
)
_MAX_SETTING_DIGITS = 3


def describe(cells: Mapping[str, Any]) -> dict[str, Parameter]:
    """Keep the cells that may be settings, fit to show. Keys of nested objects are dotted.

    Whether one does set runs apart is decided later, over all the runs, by `runs.groups.variants`.
    """
    described: dict[str, Parameter] = {}
    for name, cell in cells.items():
        if (key := _key(name)) and not isinstance(cell, dict | list) and cell not in (None, ""):
            value = model_name(str(cell)) if key == "model" else _value(key, cell)
            if value is not None:
                described.setdefault(key, value)
    return described


@lru_cache(maxsize=4096)
def _key(name: str) -> str | None:
    key = snake_case(name)
    parent, _, last = key.rpartition(".")
    if re.fullmatch(r"(hf_)?model(_name|_id|_path)?", last):
        return "draft_model" if re.search("spec|draft", parent) else "model"
    if (role := role_of(last)) != "unknown":
        return None if role == "run_length" else "repetition" if setting_name(last) == "repetition" else label_key(last)
    if _NO_SETTING.search(key):
        return None
    return key if may_show_key(key.replace(".", "_")) else digest(key).replace("-", "_")


def _value(key: str, cell: Any) -> Parameter:
    """Return a cell as a setting, or None for a number with many digits: that was measured, not chosen."""
    if isinstance(cell, bool):
        return cell
    if is_secret_key(key):
        return digest(str(cell))
    if not (numbers := cell_numbers.readings(cell, set())):
        return None if isinstance(cell, float) else authors_words(key, str(cell).strip())
    if (number := max(numbers)).is_integer():
        return int(number)
    return number if float(f"{number:.{_MAX_SETTING_DIGITS}g}") == number else None
