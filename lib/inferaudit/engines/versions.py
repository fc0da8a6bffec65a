"""What changed between releases of vLLM. SGLang's log states no version, so its arguments are told by their names."""

from __future__ import annotations

import re
from typing import Literal

Release = tuple[int, ...]
Feature = Literal[
    "V1 by default",
    "sweep",
    "recorder",
    "--experiment-name",
    "--server-ready-timeout",
    "--continue-on-error",
    "extensible cache",
]

NEWEST = "0.36"
"""The last release whose defaults and flags were checked."""
# The first release that is known to have each.
SINCE: dict[Feature, str] = {
    "V1 by default": "0.8",
    "sweep": "0.12",
    "recorder": "0.16",
    "--experiment-name": "0.17",
    "--server-ready-timeout": "0.17",
    "--continue-on-error": "0.33",
    "extensible cache": "0.34",
}


def release_of(version: str | None) -> Release:
    """Return a version's numbers, or () if it is unknown. A build from source may call itself 0.1."""
    release = tuple(map(int, re.findall(r"\d{1,6}", version or "")[:3]))
    return release if release >= (0, 2) else ()


def plain(version: str | None) -> str | None:
    """Keep only the release's numbers, so that it may be shown."""
    return ".".join(map(str, release_of(version))) or None


def is_from(first: str, version: str | None) -> bool:
    """Whether `version` is `first` or later. An unknown version counts as the newest."""
    return (release_of(version) or release_of(NEWEST)) >= release_of(first)


def has(feature: Feature, version: str | None) -> bool:
    return is_from(SINCE[feature], version)


def is_newer_than_known(version: str | None) -> bool:
    return release_of(version)[:2] > release_of(NEWEST)


def is_known(version: str | None) -> bool:
    return bool(release_of(version)) and not is_newer_than_known(version)
