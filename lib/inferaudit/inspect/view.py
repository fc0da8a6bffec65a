"""What `inspect` says."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.inspect.report import InspectReport, Kind, Suggestion
from inferaudit.split import grouped
from inferaudit.text import count, shortened
from inferaudit.view import Block, Command, Note, Section, Table, View

NAMES: dict[Kind, str] = {
    "runs": "benchmark runs",
    "run_extras": "files that go with runs",
    "pilot": "sweep manifests",
    "store": "stores",
    "trace": "request traces",
    "log": "server logs",
    "steps": "step streams",
    "metrics": "server metrics",
    "speculation": "speculation figures",
    "dump": "draft dumps",
    "sidecar": "sidecars",
    "answers": "Spec-Bench answers",
    "bank": "banks",
    "cache": "feature caches",
    "raw": "arrays with no header",
    "attempts": "trial attempts",
    "evaluation": "evaluation logs",
    "report": "saved reports",
    "unreadable": "unreadable",
    "unknown": "not known",
}
_NOT_IN_ANSWER = ("run_extras", "sidecar", "unreadable", "unknown")
_COMMANDS_IN_ANSWER, _PATH_WIDTH = 2, 44


def view(report: InspectReport) -> View:
    files = count(report.files, "file")
    if kinds := [NAMES[group.kind] for group in report.found if group.kind not in _NOT_IN_ANSWER]:
        left_out = sum(group.files for group in report.found if group.kind in _NOT_IN_ANSWER)
        known = f"{report.files - left_out:,} of " if left_out else ""
        answer = f"Found {', '.join(kinds[:-1])}{' and ' if len(kinds) > 1 else ''}{kinds[-1]} in {known}{files}."
    else:
        answer = f"Found nothing that inferaudit reads as it is in {files}."
    by_question = grouped(report.commands, lambda suggestion: suggestion.question)
    first = [alike[0] for alike in by_question.values()][:_COMMANDS_IN_ANSWER]
    others = [suggestion for suggestion in report.commands if suggestion not in first]
    return View(
        ", ".join(report.paths[:3]),
        answer,
        [
            *(report.notes if report.commands else ()),
            Note("Told from names and first bytes. The commands read the files whole, and report any damage."),
        ],
        [Section("More commands to try", _commands(others)), Section("Formats", [_formats(report)])],
        next_step=_next_step(report, first, others),
        table=_kinds(report),
        key_figures={"Files": f"{report.files:,}", "Commands to try": f"{len(report.commands):,}"},
    )


def _next_step(report: InspectReport, first: Sequence[Suggestion], others: Sequence[Suggestion]) -> list[Block]:
    if not first:
        return [*report.notes] or ["Run inferaudit --help for the commands. The help of each says what it reads."]
    jobs = ", ".join(dict.fromkeys(suggestion.command.split()[1] for suggestion in others))
    rest = f"--verbose and the page have {count(len(others), 'more command')}: {jobs}." if others else None
    return [*_commands(first), rest]


def _commands(suggestions: Sequence[Suggestion]) -> list[Block]:
    return [block for suggestion in suggestions for block in (suggestion.question, Command(suggestion.command))]


def _kinds(report: InspectReport) -> Table:
    rows = ((NAMES[group.kind], f"{group.files:,}", group.examples[0]) for group in report.found)
    table = Table(("Kind", "Files", "First file"), rows, text_columns={0, 2}, paths=2)
    table.rows = [[kind, files, shortened(str(path), _PATH_WIDTH)] for kind, files, path in table.rows]
    return table


def _formats(report: InspectReport) -> Table:
    rows = ((NAMES[group.kind], ", ".join(group.formats)) for group in report.found if group.formats)
    return Table(("Kind", "Formats"), rows, text_columns=2)
