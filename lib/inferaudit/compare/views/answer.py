"""What the views of a comparison share: the answer to one question, and the names and tables that they write."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from inferaudit.charts import Details
from inferaudit.compare.report import CompareReport, Group
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.runs.report import Matchup
from inferaudit.text import count, number
from inferaudit.view import Table

_SHORT_NAMES = {"output_throughput": "Output", "request_throughput": "Served", "goodput": "Goodput"}
Columns = dict[str, Sequence[object]]
"""The values under each header."""


@dataclass
class Answer:
    """A report may answer several questions. The first answer is the headline."""

    sentence: str
    basis: Sequence[str] = ()
    table: Table | None = None
    key_figures: Mapping[str, str | None] = field(default_factory=dict)
    workload: int | None = None
    """The workload that the answer is about."""


def table_of(columns: Columns, text: Collection[str], paths: str | None = None) -> Table:
    """Leave out the empty columns. `text` names those that are not numbers."""
    filled = {header: values for header, values in columns.items() if any(value not in (None, "") for value in values)}
    headers = list(filled)
    text_columns = [index for index, header in enumerate(headers) if header in text]
    path_column = headers.index(paths) if paths in headers else None
    return Table(headers, zip(*filled.values(), strict=True), text_columns, path_column)


def heading(figure: str) -> str:
    """Return a figure's name and unit on two lines, for a narrow column."""
    return f"{_SHORT_NAMES.get(figure) or figure_name(figure)}\n{unit_of(figure)}"


def with_unit(figure: str) -> str:
    return f"{figure_name(figure)}, {unit_of(figure)}"


def in_order(matchup: Matchup) -> list[str]:
    """Return its groups from the best median to the worst, and last those that are set aside."""
    sign, medians = 1 if matchup.figure.endswith("_ms") else -1, dict(zip(matchup.groups, matchup.medians, strict=True))
    return sorted(medians, key=lambda label: (label in matchup.set_aside, sign * medians[label]))


def is_by_concurrency(matchups: Sequence[Matchup]) -> bool:
    return len(matchups) > 1 and all(matchup.load.keys() == {"concurrency"} for matchup in matchups)


def median_of(group: Group, figure: str) -> str:
    return f"{number(group.sound_median(figure))} {unit_of(figure)}"


def listed(items: Sequence[str]) -> str:
    if len(items) > 1:
        items = [f"({item})" if ", " in item else item for item in items]
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def model_of(report: CompareReport) -> str | None:
    """Return the model that every workload served, if there is one."""
    models = {workload.model and workload.model.rpartition("/")[2] for workload in report.workloads}
    return models.pop() if len(models) == 1 else None


def workload_name(report: CompareReport, workload: int) -> str:
    """Return a workload's name, or its number in a report of an early release, which has no names."""
    return (report.workloads[workload - 1].name if report.workloads else "") or f"workload {workload}"


def short_workload_names(report: CompareReport) -> dict[int, str]:
    """Return the workloads' names for a table, without a model that all share."""
    prefix = f"{model_of(report)}, "
    numbers = {group.workload for group in report.groups}
    return {workload: workload_name(report, workload).removeprefix(prefix) for workload in numbers}


def name_among_rivals(report: CompareReport, group: Group) -> str:
    """Return a group's name without its workload's. It is empty for the only group of a workload."""
    workload = workload_name(report, group.workload)
    return "" if group.name == workload else (group.name or group.label).removeprefix(f"{workload}: ")


def runs_of(group: Group) -> Details:
    """Return the runs and files to show when the pointer is over a group's point."""
    files = list(dict.fromkeys(filter(None, group.paths)))
    others = f" and {count(len(files) - 1, 'more file')}" if len(files) > 1 else ""
    runs = {"Runs": group.repeats} if group.repeats > 1 else {"Run": next(iter(group.run_ids), None)}
    return {**runs, "File": "/".join(files[0].split("/")[-3:]) + others if files else None}


def good_share(attainment: float) -> str:
    """Write a share of requests as a percentage, rounded down so that a miss never reads as 95.0%."""
    return f"{int(attainment * 1000 + 1e-9) / 10:g}%"
