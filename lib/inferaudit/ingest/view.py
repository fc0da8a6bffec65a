"""An ingest in plain words: what was added, what was rejected and why, and what to run next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from inferaudit.ingest import trace_view
from inferaudit.ingest.report import IngestedRun, IngestReport
from inferaudit.text import common_folder, count, shortened
from inferaudit.view import Block, Command, Section, Table, View, first_errors, more

_MAX_LISTED = 8


def view(report: IngestReport) -> View:
    answer, actions = _answer(report), list[Block]()
    statuses = Counter(
        file.status if report.store else file.status.replace("ingested", "read") for file in report.files
    )
    if rejected := statuses["rejected"]:
        answer = f"Rejected {count(rejected, 'file')}. {answer}"
        actions += first_errors(report.findings)
    actions.append(f"Files: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}.")
    results, traces = [run for run in report.runs if not run.trace], _traces(report)
    table = Table(("Run", "Completed", "req/s", "TTFT p99\nms", "TPOT p99\nms"), map(_row, results))
    skipped = [f"{file.path}: {file.reason}" for file in report.files if file.status == "skipped"]
    sections = [
        Section("Benchmark runs", [table], page_only=len(results) > _MAX_LISTED),
        *trace_view.sections(traces, report.kv_tokens),
        Section("Skipped", [*skipped[:_MAX_LISTED], more(len(skipped) - _MAX_LISTED, "skipped files")]),
    ]
    next_step = list(_next_step(report)) or ["Nothing to do: there was no new run to add."]
    subject = report.store or common_folder([file.path for file in report.files])
    return View(subject, answer, actions, sections, "act" if report.findings else "good", next_step=next_step)


def _traces(report: IngestReport) -> list[IngestedRun]:
    return sorted((run for run in (*report.runs, *report.unchanged_traces) if run.trace), key=lambda run: run.path)


def _answer(report: IngestReport) -> str:
    formats = ", ".join(f"{name} {n:,}" for name, n in Counter(run.format for run in report.runs).most_common())
    runs, listed = count(len(report.runs), "run"), f": {formats}" if formats else ""
    if report.store:
        return f"Added {runs} to {report.store}{listed}."
    if len(report.runs) == 1 and report.runs[0].trace:
        return trace_view.headline(report.runs[0].trace)
    return f"Checked {runs}, and stored nothing{listed}."


def _next_step(report: IngestReport) -> Iterator[Block]:
    if report.exit_code:
        noted = " Until then, compare lists rejected results as missing." if report.commit_id else ""
        yield f"Fix or restore each rejected file, and ingest it again.{noted}"
    if results := [run.path for run in report.runs if not run.trace]:
        paths = report.store or common_folder(results)
        yield "Compare the runs in the store:" if report.store else "Compare the runs:"
        yield Command(shlex.join(["inferaudit", "compare", paths]))
    elif traces := _traces(report):
        named = [report.store, "--trace-name", traces[0].run_id] if report.store else [traces[0].path]
        if not report.store and traces[0].format == "own_trace":
            for name, source in report.columns.items():
                named += ["--trace-column", f"{name}={source}"]
        yield (
            f"To take {'this traffic' if len(traces) == 1 else traces[0].path} through your benchmark results, add "
            "this to inferaudit compare --slo, for the replicas that it needs, or to inferaudit predict, for latencies:"
        )
        yield Command(shlex.join(["--trace", *named]))


def _row(run: IngestedRun) -> list[str | None]:
    out_of = f" of {run.requests:,}" if run.requests else ""
    figures = run.request_throughput, run.ttft_p99_ms, run.tpot_p99_ms
    return [
        shortened("/".join(run.path.split("/")[-2:]), 80),
        None if run.completed is None else f"{run.completed:,}{out_of}",
        *(None if figure is None else f"{figure:,.1f}" for figure in figures),
    ]
