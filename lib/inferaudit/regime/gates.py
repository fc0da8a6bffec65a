"""The thresholds of the decision. No shard result depends on them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, field_validator

from inferaudit.models import Model

Fraction = Annotated[float, Field(ge=0, le=1)]


class Gates(Model):
    minimum_relative_winner_margin: NonNegativeFloat = 0.10
    minimum_exclusive_fraction: Fraction = 0.10
    minimum_exclusive_ratio: NonNegativeFloat = 5.0
    material_kv_usage: Fraction = 0.90
    phase_fractions: list[Annotated[float, Field(gt=0, le=1)]] = Field([0.25, 0.5, 0.75, 1.0], min_length=1)

    @field_validator("phase_fractions")
    @classmethod
    def _phases_have_distinct_keys(cls, fractions: list[float]) -> list[float]:
        if len(set(map(phase_key, fractions))) < len(set(fractions)):
            raise ValueError("must differ in their first two decimals")
        return sorted(set(fractions))


def phase_key(fraction: float) -> str:
    return f"{fraction:.2f}"
