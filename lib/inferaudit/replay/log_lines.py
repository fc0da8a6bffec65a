"""The lines of the log. Scripts read them, so they keep the form of the engine's own."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.acceptance.view import engine_table
from inferaudit.acceptance.view import view as acceptance_view
from inferaudit.replay.report import Document, Gate, ReplayReport
from inferaudit.replay.settings import Settings

DONE = "DIR-EXTRACT-DONE"


def corpus_line(amount: str, settings: Settings) -> str:
    full = str(settings.dtype == "bfloat16").lower()
    return f"corpus: {amount} | K={settings.k} stride={settings.stride} chunk={settings.chunk} full_prec={full}"


def pass_lines(document: Document, settings: Settings) -> Iterator[str]:
    if document.hidden_dump:
        yield f"hdump: {document.tokens} x {document.hidden_size} bf16 -> {document.hidden_dump}"
    if document.tokens and document.seconds:
        rate = f"{document.tokens / document.seconds:.1f} corpus tok/s incl. chains"
        yield f"replay: {document.rows} eval positions in {document.seconds:.1f}s ({rate})"
    if document.gate:
        yield _gate_line(document.gate, settings)


def member_line(document: Document, settings: Settings) -> str:
    size = f"{document.tokens} tokens" + ("" if document.rows is None else f", {document.rows} rows")
    outcome = {
        "replayed": f"{size} in {document.seconds or 0:.1f}s",
        "skipped": f"skipped, {'no assistant turn to score' if document.line else 'too short'} ({size})",
        "unreadable": "unreadable",
        "gate_failed": "nothing written",
    }[document.status]
    return f"{document.name}: {outcome}" + (f" {_gate_line(document.gate, settings)}" if document.gate else "")


def verified_lines(report: ReplayReport) -> list[str]:
    """The tokens a round. These lines are no part of the log, whose form is fixed."""
    if not report.acceptance or report.acceptance.evidence != "verified":
        return []
    measured = acceptance_view(report.acceptance)
    return [measured.answer, *(block for block in measured.basis if isinstance(block, str))]


def closing_lines(report: ReplayReport, dump: str | None, with_table: bool) -> Iterator[str]:
    if report.acceptance and report.acceptance.valid:
        if with_table:
            yield from engine_table(report.acceptance).splitlines()
        if dump:
            yield f"wrote {sum(document.rows or 0 for document in report.documents)} rows -> {dump}"
    if report.folder and report.complete:
        yield DONE


def _gate_line(gate: Gate, settings: Settings) -> str:
    chunks = f"(chunk={settings.chunk} vs {gate.chunk})"
    if not gate.passed:
        return f"[gate] FAIL: {gate.failure} {chunks}"
    if gate.slots_diff is None or not gate.slots_all:
        return f"[gate] PASS: bg exact {chunks}"
    floor = f"{gate.slots_diff}/{gate.slots_all}={gate.slots_diff / gate.slots_all:.4f}"
    return f"[gate] PASS: bg exact; draft slot noise floor {floor} {chunks}"
