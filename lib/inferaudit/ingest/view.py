"""An ingest in plain words: what was added, what was rejected and why, and what to run next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from inferaudit.ingest.report import IngestedRun, IngestReport
from inferaudit.text import count, shortened
from inferaudit.view import Block, Command, Section, Table, View, first_errors, more

_MAX_LISTED = 8


def view(report: IngestReport) -> View:
    formats = ", ".join(f"{name} {n:,}" for name, n in Counter(run.format for run in report.runs).most_common())
    answer = f"Added {count(len(report.runs), 'run')} to {report.store}{f': {formats}' if formats else ''}."
    statuses = Counter(file.status for file in report.files)
    actions: list[Block] = []
    if rejected := statuses["rejected"]:
        answer = f"Rejected {count(rejected, 'file')}. {answer}"
        actions += first_errors(report.findings)
    actions.append(f"Files: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}.")
    results, traces = [run for run in report.runs if not run.trace], [run for run in report.runs if run.trace]
    table = Table(("Run", "Completed", "req/s", "TTFT p99\nms", "TPOT p99\nms"), map(_row, results))
    skipped = [f"{file.path}: {file.reason}" for file in report.files if file.status == "skipped"]
    sections = [
        Section("Benchmark runs", [table], page_only=len(results) > _MAX_LISTED),
        Section("Traces", [*map(_trace, traces[:_MAX_LISTED]), more(len(traces) - _MAX_LISTED, "traces")]),
        Section("Skipped", [*skipped[:_MAX_LISTED], more(len(skipped) - _MAX_LISTED, "skipped files")]),
    ]
    next_step = list(_next_step(report)) or ["Nothing to do: there was no new run to add."]
    return View(report.store, answer, actions, sections, "act" if report.findings else "good", next_step=next_step)


def _next_step(report: IngestReport) -> Iterator[Block]:
    store = shlex.quote(report.store)
    if report.exit_code:
        noted = " Until then, `compare` lists rejected results as missing." if report.commit_id else ""
        yield f"Fix or restore each rejected file, and ingest it again.{noted}"
    if any(not run.trace for run in report.runs):
        yield from ("Compare the runs in the store:", Command(f"inferaudit compare {store}"))
    elif report.runs:
        yield "To see how a server would take this traffic, give `inferaudit predict` its benchmark results and:"
        yield Command(f"--trace {store}")


def _row(run: IngestedRun) -> list[str | None]:
    out_of = f" of {run.requests:,}" if run.requests else ""
    figures = run.request_throughput, run.ttft_p99_ms, run.tpot_p99_ms
    return [
        shortened("/".join(run.path.split("/")[-2:]), 80),
        None if run.completed is None else f"{run.completed:,}{out_of}",
        *(None if figure is None else f"{figure:,.1f}" for figure in figures),
    ]


def _trace(run: IngestedRun) -> str:
    assert run.trace
    span, reuse = run.trace.timestamp_span_ms, run.trace.prefix_reuse
    duration = "" if span is None else f" over {span / 1000:,.0f} s"
    reused = "" if reuse is None else f", prefix reuse {reuse:.1%}"
    return f"{run.path}: {count(run.trace.request_count, 'request')}{duration}{reused}"
