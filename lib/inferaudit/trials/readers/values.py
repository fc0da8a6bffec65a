"""Values from a tool's JSON, in which any key may be absent or of another type."""

from __future__ import annotations

import json
from typing import Any


def at(value: Any, *keys: str | int) -> Any:
    for key in keys:
        try:
            value = None if isinstance(value, str) else value[key]
        except (LookupError, TypeError):
            return None
    return value


def number_at(value: Any, *keys: str | int) -> float | None:
    number = at(value, *keys)
    return float(number) if isinstance(number, int | float) and abs(number) < 1e300 else None


def as_texts(settings: Any) -> dict[str, str]:
    items = settings.items() if isinstance(settings, dict) else ()
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in items if value is not None}
