"""An engine's headline: what is wrong, when, and the one thing to do. `_TROUBLES` ranks and words each kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from inferaudit.diagnose.report import Engine, Episode
from inferaudit.diagnose.rules.crash_advice import what_happened
from inferaudit.diagnose.rules.slowness import outranks_queues
from inferaudit.diagnose.views.next_step import flags_to_try

_QUEUES = {
    "mns": "Requests queued because the limit on running requests (MNS) was reached.",
    "mbbt": "Requests queued because the token budget of a step (MBBT) was used up.",
    "both": "Requests queued with both limits reached at once.",
    "kv": "Requests queued because the KV cache was full.",
    "deferred": "Requests were deferred: they waited for something that neither limit cures.",
    "other": "Requests queued, but neither limit nor a full KV cache explains it.",
}


class _Trouble(NamedTuple):
    applies: Callable[[Engine], object]
    sentence: Callable[[Engine], str]
    state: str | None = None
    """Its name in a list of engines, if the verdict does not name it."""
    grounds: Callable[[Engine], Sequence[str]] = lambda engine: ()
    """What a reader must know beside the sentence."""


def _stall(engine: Engine) -> str:
    since = f" at {engine.stall_time}" if engine.stall_time else ""
    return f"The engine stalled{since}: it held requests and computed nothing."


def _slow(engine: Engine) -> str:
    return engine.slowdowns[0].message


def _when_slow(engine: Engine) -> list[str]:
    slow = engine.slowdowns[0]
    return [f"That was from {slow.start} to {slow.end}."] if slow.start else []


def _no_statistics(engine: Engine) -> str:
    return "The server logged no statistics, so this log cannot tell why requests queued."


def _worst_episode(engine: Engine) -> list[str]:
    if not (worst := engine.worst_episode) or worst.start_s is None:
        return []
    return [f"It was worst from {when(worst)}, with up to {worst.peak_waiting:,} waiting."]


def _doubt(engine: Engine) -> str:
    return "This input cannot show that the server was well."


def _unknown(engine: Engine) -> str:
    return f"This input cannot tell {'why' if engine.worst_episode else 'whether'} requests queued."


def _what_is_missing(engine: Engine) -> list[str]:
    return engine.notes[:1]


def _all_clear(engine: Engine) -> str:
    if (worst := engine.worst_episode) and worst.verdict != "none":
        return f"Requests rarely queued, but up to {worst.peak_waiting:,} waited in one episode ({when(worst)})."
    return "Requests rarely queued."


# Worst first. An engine's headline is that of the first row that applies.
_TROUBLES = (
    _Trouble(lambda engine: engine.crashed, what_happened, "crashed"),
    _Trouble(lambda engine: engine.stalled, _stall, "stalled"),
    _Trouble(outranks_queues, _slow, "slow", _when_slow),
    _Trouble(lambda engine: engine.verdict in _QUEUES, lambda engine: _QUEUES[engine.verdict], grounds=_worst_episode),
    _Trouble(lambda engine: engine.slowdowns, _slow, "slow", _when_slow),
    _Trouble(lambda engine: engine.statistics_off, _no_statistics),
    _Trouble(lambda engine: engine.last_stage, what_happened),
    _Trouble(lambda engine: engine.doubts, _doubt, grounds=lambda engine: engine.doubts),
    _Trouble(lambda engine: engine.verdict == "unknown", _unknown, grounds=_what_is_missing),
    _Trouble(lambda engine: True, _all_clear),
)


def _trouble_of(engine: Engine) -> _Trouble:
    return next(trouble for trouble in _TROUBLES if trouble.applies(engine))


def worst_first(engine: Engine) -> tuple[int, float]:
    """A sort key."""
    return _TROUBLES.index(_trouble_of(engine)), -(engine.queued_fraction or 0)


def state(engine: Engine) -> str:
    """One word: the verdict, or a trouble that outranks it."""
    return _trouble_of(engine).state or engine.verdict


def what_is_wrong(engine: Engine) -> str:
    return _trouble_of(engine).sentence(engine)


def grounds(engine: Engine) -> Sequence[str]:
    return _trouble_of(engine).grounds(engine)


def headline(engine: Engine) -> str:
    """What is wrong, and the first advice if that is a value to try."""
    if state(engine) == "none" or not (flags := flags_to_try(engine.advice)):
        return what_is_wrong(engine)
    condition = ", if the server is vLLM" if engine.engine_assumed else ""
    return f"{what_is_wrong(engine).removesuffix('.')}; try {flags}{condition}."


def when(episode: Episode) -> str:
    if episode.start and episode.end:
        return episode.start if episode.start == episode.end else f"{episode.start} to {episode.end}"
    return "time not logged" if episode.start_s is None else f"{episode.start_s:,.1f} to {episode.end_s:,.1f} s"
