"""What a benchmark's client counted of speculative decoding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from statistics import fmean


@dataclass(frozen=True, slots=True)
class Speculation:
    tokens_per_round: float
    rounds: int | None
    survival: tuple[float, ...]
    """For each draft position, the share of rounds that accepted it. Empty if the client does not say."""


def speculation_of(measurements: Mapping[str, float]) -> Speculation | None:
    rounds, accepted, length = (
        measurements.get(f"vllm.spec_decode_{name}") for name in ("num_drafts", "accepted_tokens", "acceptance_length")
    )
    if rounds and accepted is not None:
        length = 1 + accepted / rounds  # the printed length is rounded
    if not length or rounds == 0:
        return None
    names = (f"vllm.spec_decode_per_position_acceptance_rates.{position}" for position in count())
    survival = tuple(measurements[name] for name in takewhile(measurements.__contains__, names))
    return Speculation(length, round(rounds) if rounds else None, survival)


def pooled(repeats: Sequence[Speculation | None]) -> Speculation | None:
    """Weigh repeats by their rounds. None unless all have figures, for one draft length."""
    known = [repeat for repeat in repeats if repeat]
    if len(known) < len(repeats) or len({len(repeat.survival) for repeat in known}) != 1:
        return None
    rounds = [repeat.rounds for repeat in known if repeat.rounds]
    weights = rounds if len(rounds) == len(known) else None
    survival = tuple(fmean(shares, weights) for shares in zip(*(repeat.survival for repeat in known), strict=True))
    return Speculation(
        fmean([repeat.tokens_per_round for repeat in known], weights), sum(weights or ()) or None, survival
    )
