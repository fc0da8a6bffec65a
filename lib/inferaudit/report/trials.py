"""The page of a ranking of hand-off methods."""

from __future__ import annotations

import numpy as np

from inferaudit.report import plots
from inferaudit.report.page import MAX_SECTIONS, Page, Section, grid, more
from inferaudit.trials import wording
from inferaudit.trials.report import Arm, Table, TrialsReport

_MAX_DRAWN = 16


def page(report: TrialsReport) -> Page:
    tables, partial = report.tables[:MAX_SECTIONS], wording.partial(report)
    advice = [
        f"{wording.title(table)}: {line}." for table in tables for line in wording.worth_using(table)[:MAX_SECTIONS]
    ]
    if len(tables) == 1:
        advice = [f"{line}." for line in wording.worth_using(tables[0])[:MAX_SECTIONS]]
    if has_advice := wording.any_worth_using(report):
        advice.append("Each method worth using is the cheapest way to its quality.")
    advice += more(len(report.tables) - MAX_SECTIONS, "tables")
    sections = [_section(table, report.baseline) for table in tables]
    failures = (
        (e.task_family, e.pair, e.method_id, e.status, e.error_code, f"{e.attempts:,}", f"{e.superseded:,}")
        for e in sorted(report.attempts, key=lambda e: -e.attempts)
        if e.status != "success"
    )
    failed = grid(("Family", "Models", "Method", "Status", "Error", "Attempts", "Retried"), failures)
    sections.append(
        Section(
            "Failures and retries",
            [f"{report.trials:,} trials took {report.records_accepted - report.records_repeated:,} attempts."],
            grids=[failed],
        )
    )
    answer = partial or (
        "These methods are worth using, best first." if has_advice else "No method is shown to be worth using."
    )
    return Page("trials", report.files[0], "bad" if partial else "act", answer, advice, sections=sections)


def _section(table: Table, baseline: str | None) -> Section:
    headers = ["Method", "Trials", "OK", "Quality", "Cold, ms", "Warm, ms", "Worth using"]
    headers += [f"Quality against {baseline}", "Costs no more"] if baseline else []
    text = ["Quality counts a failure as 0, with its 95% interval. Costs are means over successes."]
    if any(arm.on_shared_questions for arm in table.methods):
        text.append(
            f"The plots and the ranking use the {table.shared_questions:,} shared questions; the table uses all."
        )
    rows = (_row(arm)[: len(headers)] for arm in table.methods)
    return Section(wording.title(table), text, _plots(table), [grid(headers, rows)])


def _row(arm: Arm) -> list[str | None]:
    paired = arm.against_baseline
    return [
        arm.name,
        f"{arm.trials:,}",
        f"{arm.success_rate:.0%}",
        wording.estimate(arm.quality_operational, arm.quality_operational_interval),
        *(None if cost is None else f"{cost:,.0f}" for cost in (arm.cost_cold_ms, arm.cost_warm_query_ms)),
        wording.reuse(arm.worth_using),
        wording.estimate(paired.quality_operational_delta, paired.quality_operational_delta_interval, "+")
        if paired
        else None,
        wording.reuse(paired.break_even) if paired else None,
    ]


def _plots(table: Table) -> list[str]:
    ranked = (arm.model_copy(update=dict(arm.on_shared_questions or {})) for arm in table.methods if not arm.not_ranked)
    arms = [arm for arm in ranked if arm.quality_operational is not None and arm.cost_amortized_ms is not None]
    if not (arms := sorted(arms, key=lambda arm: not arm.pareto)[:_MAX_DRAWN]):
        return []
    figure, (quality, reuse) = plots.canvas(columns=2, height=4.2 + 0.2 * (len(arms) // 4))
    uses, keys = np.geomspace(1, 256, 33), []
    front = sorted(
        (a.cost_amortized_ms or 0, a.quality_operational or 0) for a in arms if "cost_amortized_ms" in a.pareto
    )
    quality.plot([x for x, _ in front], [y for _, y in front], color=plots.GREY, lw=1, drawstyle="steps-post")
    for index, arm in enumerate(arms):
        look = {"color": plots.SERIES[index % 8], "marker": plots.MARKERS[(index + index // 8) % 8]}
        spread = plots.errors([score := arm.quality_operational or 0], [arm.quality_operational_interval])
        quality.errorbar(arm.cost_amortized_ms or 0, score, spread, ms=8, **look)  # type: ignore[arg-type]
        keys += reuse.plot(uses, (arm.cost_build_ms or 0) / uses + (arm.cost_warm_query_ms or 0), markevery=8, **look)  # type: ignore[arg-type]
    quality.set(
        title="Quality against cost; the line is the Pareto front", xlabel="amortised cost, ms", ylabel="quality"
    )
    quality.set_xlim(left=0)
    reuse.set(title="Cost against reuse", xlabel="uses of one build", ylabel="ms a query", xscale="log")
    reuse.set_ylim(bottom=0)
    plots.plain_log(reuse.xaxis)
    figure.legend(
        keys, [plots.label(arm.name, 26) for arm in arms], loc="outside lower center", ncols=min(len(arms), 4)
    )
    return [plots.svg(figure)]
