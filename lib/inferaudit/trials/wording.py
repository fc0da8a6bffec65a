"""The ranking in plain words, for the terminal and the page."""

from inferaudit.intervals import Interval
from inferaudit.trials.report import Arm, Reuse, Table, TrialsReport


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
    """Best first. Each is the cheapest way to its quality."""
    arms = [arm for arm in table.methods if arm.worth_using and arm.worth_using.when != "never"]
    lines = [_advice(arm) for arm in sorted(arms, key=lambda arm: -(arm.quality_operational or 0))]
    return lines or ["No method has both a score and a cost."]


def _advice(arm: Arm) -> str:
    quality = estimate(arm.quality_operational, arm.quality_operational_interval)
    return f"{arm.name}, {reuse(arm.worth_using)}: quality {quality}"


def partial(report: TrialsReport) -> str | None:
    if not any(finding.severity == "error" for finding in report.findings):
        return None
    return (
        f"Partial data: {report.records_rejected:,} of {report.records_read:,} records were rejected, or a file is "
        "cut. An earlier attempt may stand in for a lost one, so mend the errors before you trust this ranking."
    )
