"""Of all the advice for an engine, the one thing to do first."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from inferaudit.diagnose.report import Advice, Engine
from inferaudit.view import Block, Command, Note


def first_advice(engine: Engine, state: str) -> list[Advice]:
    """`state` is the engine's, as `headline.state` gives it."""
    advice, worst = engine.advice, engine.worst_episode
    if state == "none" and worst and worst.verdict != "none":  # the first only leads in to the episode's remedy
        return advice[:1] + (_with_values(advice[1:]) or advice[1:2])
    if advice and not advice[0].flag and state in ("kv", "mns", "both", "unknown") and not engine.doubts:
        # The first only says what will not help.
        return advice[:1] + [later for later in advice[1:] if later.command][:1]
    return _with_values(advice) or advice[:1]


def flags_to_try(advice: Sequence[Advice]) -> str:
    """Return the flags and values that the advice starts with. They belong together: one alone may not work."""
    return " ".join(f"{item.flag} {item.value}" for item in _with_values(advice))


def _with_values(advice: Sequence[Advice]) -> list[Advice]:
    return list(takewhile(lambda item: item.value, advice))


def as_one_step(advice: Sequence[Advice]) -> list[Block]:
    command = " ".join(
        text for item in advice if (text := f"{item.flag} {item.value}" if item.value else item.command) is not None
    )
    prices = " ".join(dict.fromkeys(item.price for item in advice if item.price))
    return [
        " ".join(item.message for item in advice),
        Command(command) if command else None,
        Note(f"Price: {prices}") if prices else None,
    ]
