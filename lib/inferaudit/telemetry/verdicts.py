"""The names of the reasons why requests queue."""

from typing import Literal

Cause = Literal["kv", "both", "mns", "mbbt", "deferred", "other", "unknown"]
Verdict = Literal[Cause, "none"]
