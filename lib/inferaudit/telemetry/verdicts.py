"""The reasons why requests queue, and their names in plain words."""

from typing import Literal

Cause = Literal["kv", "both", "mns", "mbbt", "deferred", "other", "unknown"]
Verdict = Literal[Cause, "none"]


CAUSE_NAMES = {
    "mns": "limit on running requests",
    "mbbt": "token budget",
    "both": "both limits",
    "kv": "full KV cache",
    "deferred": "deferred requests",
    "other": "neither limit",
    "unknown": "cause not known",
}
