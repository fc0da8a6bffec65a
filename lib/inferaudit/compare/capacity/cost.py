"""What the load that a config holds means in replicas and cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from inferaudit.runs.groups.group import Group
from inferaudit.runs.report import Curve


def cost_per_million(price_per_hour: float, tokens_per_second: float) -> float:
    return price_per_hour / 3600 / tokens_per_second * 1e6


def replicas_for(rate: float, capacity: float) -> int:
    return max(1, math.ceil(round(rate / capacity, 9)))


def price_of(group: Group, default_price: float | None) -> float | None:
    """Return a config's label `price_per_hour`, or else the price that was given for all."""
    return group.price_per_hour or default_price


def add_costs(
    curves: Sequence[Curve], groups: Sequence[Group], target_rate: float | None, default_price: float | None
) -> None:
    by_label = {group.label: group for group in groups}
    for curve in curves:
        if target_rate and curve.max_rate_within_slo:
            curve.replicas = replicas_for(target_rate, curve.max_rate_within_slo)
        price = price_of(by_label[curve.points[0].group], default_price)
        if price is not None and (top := curve.max_rate_point) and top.output_throughput:
            curve.cost_per_million_output_tokens = cost = cost_per_million(price, top.output_throughput)
            if inputs_per_output := by_label[top.group].ratio("input_tokens", "output_tokens"):
                curve.cost_per_million_total_tokens = cost / (1 + inputs_per_output)
