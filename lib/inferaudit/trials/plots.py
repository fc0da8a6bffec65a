"""Quality against cost, and cost against the reuse count."""

from typing import Any

from inferaudit.plots import GREY, MARKERS, SERIES, Canvas, errors, plain_log
from inferaudit.trials.report import Arm

_MAX_METHODS = 16
_USES = [2 ** (n / 4) for n in range(33)]


def quality_and_cost(arms: list[Arm], canvas: Canvas) -> None:
    arms = sorted(arms, key=lambda arm: not arm.pareto)[:_MAX_METHODS]
    (quality, reuse), keys, front = canvas.panels(columns=2, height=4.2 + 0.2 * (len(arms) // 3)), [], []
    for index, arm in enumerate(arms):
        look: dict[str, Any] = {"color": SERIES[index % 8], "marker": MARKERS[(index + index // 8) % 8]}
        own = arm.standing
        cost, score = own.cost_amortized_ms or 0, own.quality_operational or 0
        quality.errorbar(cost, score, errors([score], [own.quality_operational_interval]), ms=8, **look)
        front += [(cost, score)] if "cost_amortized_ms" in arm.pareto else []
        costs = [(own.cost_build_ms or 0) / uses + (own.cost_warm_query_ms or 0) for uses in _USES]
        keys += reuse.plot(_USES, costs, markevery=8, **look)
    quality.plot(*zip(*sorted(front), strict=True), color=GREY, lw=1, drawstyle="steps-post", zorder=1)
    quality.set(title="Quality, and the Pareto front", xlabel="amortised cost, ms", ylabel="quality", xlim=(0, None))
    reuse.set(title="Cost by reuse count", xlabel="uses of one build", ylabel="ms a query", ylim=(0, None))
    reuse.set_xscale("log")
    plain_log(reuse.xaxis)
    canvas.legend(min(len(arms), 3), handles=keys, labels=[canvas.label(arm.name) for arm in arms])
