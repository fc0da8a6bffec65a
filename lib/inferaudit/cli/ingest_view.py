"""`inferaudit ingest`: its terminal output."""

import shlex
from collections import Counter

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say, verbatim
from inferaudit.ingest.report import IngestedRun, IngestReport
from inferaudit.text import count

SHOWN = 8


def show(report: IngestReport) -> None:
    formats = ", ".join(f"{name} {n:,}" for name, n in Counter(run.format for run in report.runs).most_common())
    say(f"Added {count(len(report.runs), 'run')} to {report.store}{f': {formats}' if formats else ''}.", "bold")
    say("Files: " + ", ".join(f"{n:,} {status}" for status, n in Counter(f.status for f in report.files).items()) + ".")
    if report.commit_id and any(file.status == "rejected" for file in report.files):
        say("The store keeps a note of rejected results for `compare`, until they are ingested whole.")
    measured = [run for run in report.runs if not run.trace]
    if 0 < len(measured) <= SHOWN:
        say()
        terminal.table(("Run", "Completed", "req/s", "TTFT p99\nms", "TPOT p99\nms"), map(_row, measured))
    for run in [run for run in report.runs if run.trace][:SHOWN]:
        assert run.trace
        span, reuse = run.trace.timestamp_span_ms, run.trace.prefix_reuse
        facts = ("" if span is None else f" over {span / 1000:,.0f} s") + (
            "" if reuse is None else f", prefix reuse {reuse:.1%}"
        )
        say(f"{run.path}: {count(run.trace.request_count, 'request')}{facts}")
    if skipped := [file for file in report.files if file.status == "skipped"]:
        say()
        say("Skipped", "bold")
        for file in skipped[:SHOWN]:
            terminal.item(f"{file.path}:", str(file.reason))
        if len(skipped) > SHOWN:
            say(f"  and {len(skipped) - SHOWN:,} more: see the report (--output or --json)")
    terminal.findings(report.findings, report.finding_counts)
    if len(measured) > 1:
        say()
        verbatim(f"Next: inferaudit compare --store {shlex.quote(report.store)}")


def _row(run: IngestedRun) -> list[str | None]:
    completed = (
        None if run.completed is None else f"{run.completed:,}" + (f" of {run.requests:,}" if run.requests else "")
    )
    figures = run.request_throughput, run.ttft_p99_ms, run.tpot_p99_ms
    return [run.path, completed, *(None if figure is None else f"{figure:,.1f}" for figure in figures)]
