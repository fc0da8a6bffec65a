"""An ingest in plain words: what was added, what was rejected and why, and what to run next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from inferaudit.ingest import trace_view
from inferaudit.ingest.report import IngestedRun, IngestReport
from inferaudit.results.formats.traces import OWN
from inferaudit.text import common_folder, count
from inferaudit.view import Block, Command, Section, Table, View, date_range

_MOST_PATHS_IN_A_COMMAND = 5


def view(report: IngestReport) -> View:
    results, traces = [run for run in report.runs if not run.trace], _traces(report)
    runs = Table(("Run", "req/s", "TTFT p99\nms", "TPOT p99\nms", "Completed"), map(_row, results), paths=0)
    not_read = ([file.path, file.status, file.reason] for file in report.files if file.reason)
    only = traces[0].trace if len(traces) == 1 and not results else None
    details = trace_view.sections(traces, report.kv_tokens, is_in_answer=bool(only))
    of_traces = trace_view.lengths(only) if only else trace_view.overview(traces, report.kv_tokens)
    return View(
        subject=report.store or common_folder(file.path for file in report.files),
        answer=_answer(report),
        next_step=list(_next_step(report)) or ["Nothing to do: there was no new run to add."],
        basis=[*(trace_view.facts(only, report.kv_tokens) if only else ()), _statuses(report)],
        table=runs or of_traces,
        sections=[
            Section("Traces", [of_traces if results else None]),
            *details,
            Section("Files that added no run", [Table(("File", "Status", "Why"), not_read, 3, paths=0)]),
        ],
        tone="act" if report.findings else "good",
        model=", ".join(sorted({run.model for run in results if run.model})[:3]),
        dates=date_range(run.date for run in results),
        key_figures=trace_view.key_figures(only) if only else {"Runs": f"{len(report.runs):,}"},
    )


def _statuses(report: IngestReport) -> str:
    names = {"ingested": "ingested" if report.store else "read"}
    statuses = Counter(names.get(file.status, file.status) for file in report.files)
    return f"Files: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}."


def _traces(report: IngestReport) -> list[IngestedRun]:
    return sorted((run for run in (*report.runs, *report.unchanged_traces) if run.trace), key=lambda run: run.path)


def _answer(report: IngestReport) -> str:
    formats = ", ".join(f"{name} {n:,}" for name, n in Counter(run.format for run in report.runs).most_common())
    runs, listed = count(len(report.runs), "run"), f": {formats}" if formats else ""
    done = f"added {runs} to {report.store}{listed}." if report.store else f"checked {runs}{listed}."
    if rejected := sum(file.status == "rejected" for file in report.files):
        return f"Rejected {count(rejected, 'file')}, and {done}"
    if not report.store and len(report.runs) == 1 and report.runs[0].trace:
        return trace_view.headline(report.runs[0].trace)
    return done[0].upper() + done[1:]


def _next_step(report: IngestReport) -> Iterator[Block]:
    if report.exit_code:
        noted = " Until then, compare lists rejected results as missing." if report.commit_id else ""
        yield f"Fix or restore each rejected file, and ingest it again.{noted}"
    elif results := sorted({run.path for run in report.runs if not run.trace}):
        paths = results if len(results) <= _MOST_PATHS_IN_A_COMMAND else [common_folder(results)]
        yield "Compare the runs in the store:" if report.store else "Compare the runs:"
        yield Command(shlex.join(["inferaudit", "compare", *([report.store] if report.store else paths)]))
    elif traces := _traces(report):
        named = [report.store, "--trace-name", traces[0].run_id] if report.store else [traces[0].path]
        if not report.store and traces[0].format == OWN:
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
        run.path,
        *(None if figure is None else f"{figure:,.1f}" for figure in figures),
        None if run.completed is None else f"{run.completed:,}{out_of}",
    ]
