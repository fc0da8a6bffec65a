"""The ranking in plain words, for the terminal and the page."""

from inferaudit.stats.intervals import Interval
from inferaudit.trials.report import Arm, Reuse, Table, TrialsReport

_NOT_RANKED = {
    "score_out_of_scale": "scores out of scale",
    "no_score": "no score",
    "too_few_questions": "too few questions",
    "too_few_shared": "too few questions in common with the others",
}
_NAMES_SHOWN = 6


def title(table: Table) -> str:
    return f"{table.task_family} on {table.pair or 'an unnamed model'}"


def reuse(counts: Reuse | None) -> str:
    if counts is None:
        return "unknown"
    return {
        "always": "at any reuse count",
        "from": f"from {counts.first} uses",
        "up_to": f"up to {counts.last} use{'' if counts.last == 1 else 's'}",
        "between": f"from {counts.first} to {counts.last} uses",
        "never": "never",
    }[counts.when]


def estimate(value: float | None, spread: Interval | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.3f}" + (f" ±{(spread.high - spread.low) / 2:.3f}" if spread else "")


def worth_using(table: Table) -> list[str]:
    """Best first, each the cheapest way to its quality. Then what the ranking leaves out."""
    arms = [arm for arm in table.methods if arm.worth_using and arm.worth_using.when != "never"]
    lines = [_advice(arm, table) for arm in sorted(arms, key=lambda arm: -(arm.standing.quality_operational or 0))]
    if not lines and all(arm.not_ranked for arm in table.methods):
        lines = ["Unknown: no method can be ranked. Score them all on the same questions, 20 or more"]
    lines = lines or ["No method has both a score above 0 and a cost"]
    for reason, words in _NOT_RANKED.items():
        if names := [arm.name for arm in table.methods if arm.not_ranked == reason]:
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"Not ranked ({words}): {', '.join(names[:_NAMES_SHOWN])}{more}")
    return lines


def _advice(arm: Arm, table: Table) -> str:
    quality = estimate(arm.standing.quality_operational, arm.standing.quality_operational_interval)
    basis = f" on the {table.shared_questions:,} shared questions" if arm.on_shared_questions else ""
    return f"{arm.name}, {reuse(arm.worth_using)}: quality {quality}{basis}"


def any_worth_using(report: TrialsReport) -> bool:
    return any(arm.worth_using and arm.worth_using.when != "never" for table in report.tables for arm in table.methods)


def unequal_coverage(table: Table, needed: int) -> str:
    counts = [arm.questions for arm in table.methods if arm.questions]
    each = f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
    outcome = (
        f"The ranking rests on the {table.shared_questions:,} that the ranked methods share"
        if table.shared_questions
        else f"They share too few to be ranked ({needed} are needed at least)"
    )
    problem = f"{title(table)}: the methods answered different questions, {each} each"
    return f"{problem}. {outcome}: run every method on the same ones"


def partial(report: TrialsReport) -> str | None:
    if not any(finding.severity == "error" for finding in report.findings):
        return None
    if {finding.code for finding in report.findings if finding.severity == "error"} == {"score_out_of_scale"}:
        return "Some scores are out of scale, so their methods are not ranked. Mend them before you trust this ranking."
    return (
        f"Partial data: {report.records_rejected:,} of {report.records_read:,} records were rejected, or a file is "
        "cut. An earlier attempt may stand in for a lost one, so mend the errors before you trust this ranking."
    )
