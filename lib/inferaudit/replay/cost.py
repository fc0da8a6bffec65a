"""The draft cost on this device: the time of one draft step divided by that of one step of the model."""

import time
from collections.abc import Callable
from typing import Any

import torch

from inferaudit.replay.drafters import Drafter

CONTEXT_TOKENS = 128
_REPEATS = 7

Timer = Callable[[], float]


def step_timer(drafter: Drafter, tokens: torch.Tensor, previous: Any) -> Timer:
    """Read `tokens` into the drafter's cache, and return a function that times one step after them."""
    [branches] = drafter.branches(tokens[:-1], previous, 0, [len(tokens) - 2])

    def seconds() -> float:
        with branches.grow() as extend:
            started = time.perf_counter()
            extend(tokens[-1:]).argmax().item()  # `item` waits for the device
            return time.perf_counter() - started

    return seconds


def cost_ratio(draft: Timer, model: Timer) -> float:
    """Compare the fastest of several turns each, because warm-up and other processes only add time."""
    draft_times, model_times = zip(*((draft(), model()) for _ in range(_REPEATS)), strict=True)
    return float(f"{min(draft_times) / min(model_times):.3g}")
