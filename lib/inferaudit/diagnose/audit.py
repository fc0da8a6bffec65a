"""The diagnosis from end to end."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import islice

from inferaudit.diagnose import advice
from inferaudit.diagnose.judge import Judged, judge_log, judge_stream, withdraw
from inferaudit.diagnose.report import DiagnoseReport, Engine
from inferaudit.diagnose.stream_scan import ParsedStream, Stream, read_streams, recognise
from inferaudit.diagnose.times import Window, window_of
from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import Shard, cut
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.tasks import Task, keyed_task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, inputs
from inferaudit.runtime.storage.inputs import Paths, expand
from inferaudit.telemetry.logs.lines import CR_ENDINGS, HEAD_BYTES, has_cr_endings, is_binary
from inferaudit.telemetry.logs.read import ParsedLog, read_logs
from inferaudit.telemetry.logs.scan import LOOKED_FOR


@dataclass
class _Source:
    file: File
    named: bool
    stream: Stream | None = None
    shards: list[Shard] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


@entry_point
def diagnose_queues(
    paths: Paths,
    *,
    mns: int | None = None,
    mbbt: int | None = None,
    since: str | None = None,
    until: str | None = None,
    execution: Execution | None = None,
) -> DiagnoseReport:
    """Say why requests queued, from step streams and from vLLM or SGLang logs.

    `paths` are files, folders or globs; `-` is standard input. `mns` and `mbbt` serve where a file states no limit.
    Damaged data gives error findings and the verdict `unknown`. Raises InputError or RunFailed when there can be no
    report.
    """
    for flag, limit in (("--mns", mns), ("--mbbt", mbbt)):
        if limit is not None and not 0 < limit < 2**31:
            raise InputError(f"{flag} must be from 1 to {2**31 - 1}")
    window = window_of(since, until)
    sources = _sources(paths)
    with start(execution) as runner:
        results = _run(runner, sources, mns, mbbt, window)

    engines: list[Engine] = []
    findings = Findings()
    for source, lanes in zip(sources, results, strict=True):
        damage = source.findings.error_codes()
        if not lanes and not damage and source.named:
            source.findings.error("no_usable_line", f"no usable line. Looked for {LOOKED_FOR}.", source.file.path)
        own = [engine for lane in lanes for engine in lane.engines]
        _check_flags(source, own, mns, mbbt)
        for engine in own:
            if damage:
                withdraw(engine, damage)
            elif "log_hole" in source.findings.counts():
                engine.notes.append("Part of this log is lost, so it may miss the worst queueing. See the findings.")
            engine.advice = advice.advise(engine)
        for found in (source.findings, *(lane.findings for lane in lanes)):
            findings.merge(found)
        engines += own
    if not engines:
        raise InputError(
            _why_nothing(paths, findings, [span for own in results for lane in own for span in lane.spans])
        )
    return DiagnoseReport(engines=engines, findings=findings.listed(), finding_counts=findings.counts())


def _sources(paths: Paths) -> list[_Source]:
    names = inputs.names(paths)
    if not names:
        raise InputError("Name a server log or a step stream, or - for standard input.")
    return [_Source(replace(match.file, growing=True), match.named) for match in expand(names)]


def _run(
    runner: Runner, sources: list[_Source], mns: int | None, mbbt: int | None, window: Window
) -> list[list[Judged]]:
    for source in sources:
        try:
            head = storage.head(source.file, HEAD_BYTES)
            if source.named and has_cr_endings(head):
                raise DamagedFile(source.file.path, CR_ENDINGS, 1)
            source.stream = recognise(source.file.path, head)
        except DamagedFile as damage:
            source.findings.error("unreadable_file", damage.reason, source.file.path, damage.line)
        else:
            if source.named or not is_binary(source.file, head):
                source.shards = cut(source.file, runner.shard_size)

    _drop_copies(runner, [source for source in sources if source.shards])
    logs = iter(read_logs(runner, [s.file for s in sources if s.shards and not s.stream], mns, mbbt))
    streams = read_streams(runner, {s.file: s.stream for s in sources if s.shards and s.stream}, mns, mbbt)
    plans = []
    for source in sources:
        if source.stream and source.shards:
            plans.append([_stream_task(source, source.stream, streams[source.file.path], mns, mbbt, window)])
        else:
            plans.append(_log_tasks(source, next(logs), mns, mbbt, window) if source.shards else [])
    judged = iter(runner.map("Judging", [task for plan in plans for task in plan]))
    return [list(islice(judged, len(plan))) for plan in plans]


def _drop_copies(runner: Runner, sources: list[_Source]) -> None:
    copies = Findings()
    kept = set(without_copies(runner, [source.file for source in sources], copies))
    for source in sources:
        if source.file not in kept:
            source.shards, source.named = [], False
            for finding in copies.examples["duplicate_file", source.file.path]:
                source.findings.add(finding)


def _stream_task(
    source: _Source, stream: Stream, parsed: ParsedStream, mns: int | None, mbbt: int | None, window: Window
) -> Task[Judged]:
    path = source.file.path
    source.findings.merge(parsed.findings)
    return keyed_task(path, judge_stream, parsed.parts, path, stream, stream.setup(mns, mbbt), window)


def _log_tasks(
    source: _Source, log: ParsedLog, mns: int | None, mbbt: int | None, window: Window
) -> list[Task[Judged]]:
    source.findings.merge(log.damage)
    if log.engines or source.named:
        source.findings.merge(log.unreadable_lines)
        source.findings.merge(log.holes)
    path, tasks = source.file.path, []
    for key, parts in log.engines.items():
        worker, rank, _ = key
        name = f"{worker}, rank {rank}" if worker else f"rank {rank}"
        tasks.append(keyed_task(path, judge_log, parts, path, name, log.setups(key, mns, mbbt), window))
    return tasks


def _check_flags(source: _Source, engines: list[Engine], mns: int | None, mbbt: int | None) -> None:
    for name, given in (("mns", mns), ("mbbt", mbbt)):
        for stated in sorted({getattr(engine, name) for engine in engines} - {given}) if given else ():
            message = f"--{name} is {given}, but the file states {stated}, which is used"
            source.findings.warn("limit_contradicted", message, source.file.path)


def _why_nothing(paths: Paths, findings: Findings, spans: list[str]) -> str:
    if spans:
        return f"Nothing lies between --since and --until: {'; '.join(spans[:3])}."
    for finding in findings.listed():
        if finding.code not in ("no_usable_line", "unreadable_line"):
            return f"{finding.path}{f':{finding.line}' if finding.line else ''}: {finding.message}"
    names = inputs.names(paths)
    shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"{shown}: no usable line. Looked for {LOOKED_FOR}. vLLM prints none with --disable-log-stats."
