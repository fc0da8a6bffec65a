"""Run a diagnosis: sort the files into logs and step streams, judge each engine, and add advice."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from inferaudit.diagnose.judge import Judged, Scheduled, judge_log, judge_stream, withdraw
from inferaudit.diagnose.live_folder import on_settled_files
from inferaudit.diagnose.metrics import judge_files
from inferaudit.diagnose.report import DiagnoseReport, Engine
from inferaudit.diagnose.rules import advice, all_clear
from inferaudit.diagnose.rules.crashes import apply_outcomes
from inferaudit.diagnose.rules.same_server import RecordingLog, join
from inferaudit.diagnose.rules.slowness import add_uneven_ranks
from inferaudit.diagnose.scan import StreamOrigin, read_streams
from inferaudit.diagnose.times import TimeRange, window_of
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.kinds.detect import kinds_of, streams_in_both_forms
from inferaudit.runtime.decode.parquet import UNREADABLE_PARQUET
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.scan import scan
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, inputs
from inferaudit.runtime.storage.inputs import Match, Paths
from inferaudit.split import grouped
from inferaudit.telemetry.logs.events import EVENT_LINES, TIMED_LINES
from inferaudit.telemetry.logs.outcomes import scan_outcomes
from inferaudit.telemetry.logs.read import judge_engines, read_logs
from inferaudit.telemetry.logs.scan import LOOKED_FOR
from inferaudit.telemetry.metrics.read import MetricsFile, failed_scrapes

if TYPE_CHECKING:
    from inferaudit.diagnose.live import LiveSamples

_LOG_NAME = re.compile(r"(?i)\.log(?:\.|$)")


@dataclass
class _Results:
    """What the stages have found so far, by path."""

    engines: dict[str, list[Engine]] = field(default_factory=dict)
    """Lists every file that has a usable line, even if --since and --until leave it no engine."""
    file_findings: dict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))
    """An error here withdraws the verdicts of the whole file."""
    findings: Findings = field(default_factory=Findings)
    spans: dict[str, list[str]] = field(default_factory=dict)
    """The times covered by the engines that lie outside the window, for the error message."""
    recording_logs: list[RecordingLog] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)
    """The files that seem to be a server's records, and could not be read."""

    def add(self, path: str, judged: Judged) -> None:
        self.engines.setdefault(path, []).extend(judged.engines)
        self.findings.merge(judged.findings)
        if judged.spans:
            self.spans.setdefault(path, []).extend(judged.spans)

    def is_damaged(self, path: str) -> bool:
        return path in self.file_findings and bool(self.file_findings[path].error_codes())


@entry_point
def diagnose_queues(
    paths: Paths = (),
    *,
    mns: int | None = None,
    mbbt: int | None = None,
    since: str | None = None,
    until: str | None = None,
    duration: str | float | None = None,
    interval: str | float | None = None,
    follow: Callable[[DiagnoseReport], object] | None = None,
    prometheus: str | None = None,
    match: Mapping[str, str] | None = None,
    execution: Execution | None = None,
) -> DiagnoseReport:
    """Say why requests queued, from step streams and from the logs or saved metrics of vLLM or SGLang.

    `paths` are files, folders or globs; `-` is standard input. `mns` and `mbbt` apply where a file states no limit.
    Damaged data gives error findings and the verdict `unknown`. Raises InputError or RunFailed when there can be no
    report.

    `paths` may instead be addresses of running servers, which are sampled every `interval` for `duration`. `prometheus`
    is asked for the series with the labels in `match`, and a span in `since` or `until` then counts back from now.
    `follow` is called with each new report on either, until it returns true or Ctrl-C is pressed.
    """
    for flag, limit in (("--mns", mns), ("--mbbt", mbbt)):
        if limit is not None and not 0 < limit < 2**31:
            raise InputError(f"{flag} must be from 1 to {2**31 - 1}")
    names, live_options = inputs.names(paths), (duration, interval, follow, prometheus, match or None)
    if any(option is not None for option in live_options) or any(map(inputs.is_address, names)):
        from inferaudit.diagnose import live

        request = live.LiveOptions(names, since, until, duration, interval, follow is not None, prometheus, match or {})
        return live.last_report((_live_report(readings, mns, mbbt) for readings in live.read(request)), follow)
    window = window_of(since, until)
    if not names:
        raise InputError("Name a server log or a step stream, or - for standard input.")
    return on_settled_files(names, lambda matches: _diagnose_files(names, matches, mns, mbbt, window, execution))


def _diagnose_files(
    names: list[str],
    matches: list[Match],
    mns: int | None,
    mbbt: int | None,
    window: TimeRange,
    execution: Execution | None,
) -> DiagnoseReport:
    files = [replace(match.file, growing=True) for match in matches]
    named = {match.file.path for match in matches if match.named}  # as opposed to a folder that holds them
    results = _Results()
    with start(execution) as runner:
        logs, streams, metrics = _sort_files(runner, files, named, results)
        _diagnose_logs(runner, logs, named, mns, mbbt, window, results)
        _diagnose_streams(runner, streams, mns, mbbt, window, results)
        _count_servers_once(streams, results)
        for judged_paths, judged in judge_files(runner, metrics, named, mns, mbbt, window):
            results.add(judged_paths[0], judged)
            named.difference_update(judged_paths)
            if judged.findings.totals and not (judged.engines or judged.spans):
                results.unread.add(judged_paths[0])

    engines = [engine for file in files for engine in _finish(file.path, file.path in named, mns, mbbt, results)]
    findings = results.findings
    if not engines:
        spans = [span for file in files for span in results.spans.get(file.path, ())]
        raise InputError(_why_nothing(names, findings, spans))
    _doubt_beside(results.unread, engines)
    advice.refer_to_recorded(engines)
    return DiagnoseReport(engines=engines, findings=findings.listed(), finding_counts=findings.counts())


def _doubt_beside(unread: set[str], engines: list[Engine]) -> None:
    """Withhold the all-clear from engines in a folder with an unread file, which may be the same server's."""
    by_folder = grouped(sorted(unread), os.path.dirname)
    for engine in engines:
        if paths := by_folder.get(os.path.dirname(engine.path)):
            all_clear.doubt(engine, all_clear.unread_beside(paths))
            engine.advice = advice.advise(engine)


def _live_report(readings: list[LiveSamples], mns: int | None, mbbt: int | None) -> DiagnoseReport:
    results = _Results()
    for reading in readings:
        results.add(reading.url, reading.judged(mns, mbbt))
        results.file_findings[reading.url].merge(reading.findings)
    engines = [engine for reading in readings for engine in _finish(reading.url, False, mns, mbbt, results)]
    findings = results.findings
    if not engines:
        reasons = [finding.message for finding in findings.listed()] or ["it has no count of waiting requests"]
        raise InputError(f"{readings[0].url}: {reasons[0]}")
    return DiagnoseReport(engines=engines, findings=findings.listed(), finding_counts=findings.counts())


def _sort_files(
    runner: Runner, files: list[File], named: set[str], results: _Results
) -> tuple[list[File], dict[File, StreamOrigin], dict[File, MetricsFile]]:
    """Return the logs, the step streams and the metrics. Copies are left out, and removed from `named`."""
    readable, streams, metrics = [], {}, {}
    kinds = list(zip(files, kinds_of(runner, files), strict=True))
    twice = streams_in_both_forms(kinds)
    for file, kind in kinds:
        is_named = file.path in named
        if file in twice:
            named.discard(file.path)
        elif kind.format == "damaged":
            findings = results.file_findings[file.path]
            (findings.error if is_named else findings.warn)("unreadable_file", UNREADABLE_PARQUET, file.path)
            results.unread.add(file.path)
        elif kind.metrics:
            metrics[file] = kind.metrics  # equal scrapes are not copies: the server was idle, or hung
        elif kind.damage and (is_named or kind.format != "no_data"):
            results.file_findings[file.path].error("unreadable_file", kind.damage.reason, file.path, kind.damage.line)
        elif kind.name == "steps":
            readable.append(file)
            streams[file.path] = StreamOrigin(kind.header, kind.first_step_ns)
        elif is_named or kind.name == "log" or kind.may_hold_log_lines:
            readable.append(file)
        elif kind.name == "unknown" and file.size and not kind.format and _LOG_NAME.search(file.name):
            results.findings.warn("unreadable_file", "it is named like a log, but is not text", file.path)
            results.unread.add(file.path)
    results.unread.update(failed_scrapes(files, metrics))
    kept = without_copies(runner, readable, results.findings)
    named -= {path for _, path in results.findings.examples}
    logs = [file for file in kept if file.path not in streams]
    return logs, {file: streams[file.path] for file in kept if file.path in streams}, metrics


def _diagnose_logs(
    runner: Runner,
    files: list[File],
    named: set[str],
    mns: int | None,
    mbbt: int | None,
    window: TimeRange,
    results: _Results,
) -> None:
    logs = read_logs(runner, files, mns, mbbt)
    recording = {path for path, starts in logs.starts.items() for start in starts if start.stream_ids}
    scheduled: dict[str, list[Scheduled]] = defaultdict(list)
    for path, judged in judge_engines(runner, logs, judge_log, window):
        results.add(path, judged)
        scheduled[path] += judged.scheduled
    # Only a log that shows an error, a restart, a possible hang or no scheduler line is read a third time.
    may_hang = {path for path, ranks in scheduled.items() if any(rank.ends_without_tokens for rank in ranks)}
    in_doubt = logs.with_errors | {
        path for path, starts in logs.starts.items() if len(starts) > 1 or path not in scheduled
    }
    for lines, paths in ((EVENT_LINES, in_doubt - may_hang), (TIMED_LINES, may_hang)):
        if not (doubtful := [file for file in files if file.path in paths]):
            continue
        outcomes = scan(runner, "Looking for crashes", doubtful, lines, scan_outcomes, contexts=logs.starts)
        for path in (file.path for file in doubtful):
            for line, silent in apply_outcomes(path, logs.starts[path], scheduled[path], outcomes.summaries).items():
                results.add(path, Judged([silent]))
                scheduled[path].append(Scheduled("", 0, line, 0, [silent]))
    results.recording_logs = [RecordingLog(path, logs.starts[path], scheduled[path]) for path in sorted(recording)]
    for path, damage in logs.damage.items():
        results.file_findings[path].merge(damage)
    for path, findings in (*logs.unreadable_lines.items(), *logs.holes.items()):
        if path in results.engines or path in named:
            results.file_findings[path].merge(findings)
        elif path in logs.unreadable_lines:
            results.findings.merge(findings.as_warnings())
            results.unread.add(path)


def _diagnose_streams(
    runner: Runner,
    streams: dict[File, StreamOrigin],
    mns: int | None,
    mbbt: int | None,
    window: TimeRange,
    results: _Results,
) -> None:
    parsed, tasks = read_streams(runner, streams, mns, mbbt), []
    for whole in parsed:
        file, stream = whole.files[0], streams[whole.files[0]]
        results.engines |= {part.path: [] for part in whole.files[1:]}
        if whole.findings.totals:
            results.file_findings[file.path].merge(whole.findings)
        tasks.append(
            keyed_task(file.path, judge_stream, whole.parts, file.path, stream, stream.setup(mns, mbbt), window)
        )
    with runner.stream("Judging steps", tasks) as judged:
        for whole, result in zip(parsed, judged, strict=True):
            results.add(whole.files[0].path, result)


def _count_servers_once(streams: dict[File, StreamOrigin], results: _Results) -> None:
    recorded = {
        stream.header.stream_id: engine
        for file, stream in streams.items()
        if stream.header and stream.header.stream_id
        for engine in results.engines.get(file.path, ())
    }
    for log in results.recording_logs:
        for twice in join(log, recorded, results.is_damaged):
            results.engines[twice.path] = [engine for engine in results.engines[twice.path] if engine is not twice]
        if any(name in recorded for start in log.starts for name in start.stream_ids):
            results.engines.setdefault(log.path, [])  # even without scheduler lines, it gave the server's arguments


def _finish(path: str, named: bool, mns: int | None, mbbt: int | None, results: _Results) -> list[Engine]:
    """Apply a file's findings to its engines, and give each its advice."""
    findings = results.file_findings.pop(path, None) or Findings()
    damage = findings.error_codes()
    if named and not damage and path not in results.engines:
        findings.error("no_usable_line", f"no usable line. Looked for {LOOKED_FOR}.", path)
    engines = results.engines.pop(path, [])
    add_uneven_ranks(engines)
    if damage and not engines:
        results.unread.add(path)
    for name, given in (("mns", mns), ("mbbt", mbbt)):
        for stated in sorted({getattr(engine, name) for engine in engines} - {given, None}) if given else ():
            findings.warn(
                "limit_contradicted", f"--{name} is {given}, but the file states {stated}, which is used", path
            )
    for engine in engines:
        if damage:
            withdraw(engine, damage)
        elif ("warning", "log_hole") in findings.totals:
            engine.notes.append("Part of this log is lost, so it may miss the worst queueing. See the findings.")
        engine.advice = advice.advise(engine)
    results.findings.merge(findings)
    return engines


def _why_nothing(names: list[str], findings: Findings, spans: list[str]) -> str:
    if spans:
        return f"Nothing lies between --since and --until: {'; '.join(spans[:3])}."
    for finding in findings.listed():
        if finding.code not in ("no_usable_line", "unreadable_line", "duplicate_file"):
            return f"{finding.place}: {finding.message}"
    shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"{shown}: no usable line. Looked for {LOOKED_FOR}. vLLM prints none with --disable-log-stats."
