"""The diagnosis from end to end."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from inferaudit.diagnose import advice
from inferaudit.diagnose.judge import Judged, judge_log, judge_stream, withdraw
from inferaudit.diagnose.log_scan import LOOKED_FOR, Lane, Passage, scan_logs
from inferaudit.diagnose.report import DiagnoseReport, Engine
from inferaudit.diagnose.startup import Boot, Survey, boots_of, setup_of, survey
from inferaudit.diagnose.stream_scan import Stream, recognise, scan_stream, stream_findings
from inferaudit.diagnose.times import Window, window_of
from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.runtime import inputs, records, storage
from inferaudit.runtime.execution import Execution
from inferaudit.runtime.inputs import Paths, expand
from inferaudit.runtime.runner import Runner, start
from inferaudit.runtime.shards import Shard, cut, label_of, packed
from inferaudit.runtime.storage import File
from inferaudit.runtime.tasks import Held, Input, Task, keyed_task

_HEAD_BYTES = 2**16
# Processes that share a log tear a line now and then. More than this is another format, or damage.
_MAX_UNREADABLE = 0.1


@dataclass
class _Source:
    file: File
    named: bool
    stream: Stream | None = None
    shards: list[Shard] = field(default_factory=list)
    boots: list[Boot] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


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
    with ExitStack() as stack:
        sources = _sources(paths, stack)
        results = _run(stack.enter_context(start(execution)), sources, mns, mbbt, window)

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
            engine.advice = advice.advise(engine)
        for found in (source.findings, *(lane.findings for lane in lanes)):
            findings.merge(found)
        engines += own
    if not engines:
        raise InputError(
            _why_nothing(paths, findings, [span for own in results for lane in own for span in lane.spans])
        )
    return DiagnoseReport(engines=engines, findings=findings.listed(), finding_counts=findings.counts())


def _sources(paths: Paths, stack: ExitStack) -> list[_Source]:
    names = inputs.names(paths)
    if not names:
        raise InputError("Name a server log or a step stream, or - for standard input.")
    on_disk = [name for name in names if name != "-"]
    sources = [_Source(replace(m.file, growing=True), m.named) for m in (expand(on_disk) if on_disk else ())]
    if "-" in names:
        spool = stack.enter_context(tempfile.NamedTemporaryFile(prefix="inferaudit-"))  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer, spool)
        spool.flush()
        file = storage.find(spool.name)
        assert file is not None
        sources.append(_Source(replace(file, path="-"), True))
    return sources


def _run(
    runner: Runner, sources: list[_Source], mns: int | None, mbbt: int | None, window: Window
) -> list[list[Judged]]:
    for source in sources:
        try:
            head = storage.head(source.file, _HEAD_BYTES)
            if b"\n" not in head.rstrip() and head.count(b"\r") > 1 and source.named:
                raise DamagedFile(source.file.path, "lines end in CR alone: save the file with LF or CRLF", 1)
            source.stream = recognise(source.file.path, head)
        except DamagedFile as damage:
            source.findings.error("unreadable_file", damage.reason, source.file.path, damage.line)
        else:
            if source.named or b"\0" not in head:  # a folder may hold model weights too
                source.shards = cut(source.file, runner.shard_size)

    logs = iter(_read_logs(runner, [source for source in sources if source.shards and not source.stream], mns, mbbt))
    scans = [
        Task(shard.label, scan_stream, (shard, source.stream, mns, mbbt), shard.size)
        for source in sources
        if source.stream
        for shard in source.shards
    ]
    streams = iter(runner.map_keyed("Reading steps", scans))
    plans = [
        _judgements(source, list(islice(streams if source.stream else logs, len(source.shards))), mns, mbbt, window)
        for source in sources
    ]
    judged = iter(runner.map("Judging", [task for plan in plans for task in plan]))
    return [list(islice(judged, len(plan))) for plan in plans]


def _read_logs(runner: Runner, logs: list[_Source], mns: int | None, mbbt: int | None) -> list[Held[Any]]:
    """Each shard's cells by lane. A line is tested against limits that an earlier shard states, so it is read twice."""
    shards = [shard for log in logs for shard in log.shards]
    surveys = iter(runner.map("Finding limits", [Task(shard.label, survey, (shard,), shard.size) for shard in shards]))
    passages = (passage for log in logs for passage in _passages(log, list(islice(surveys, len(log.shards)))))
    scans = [
        Task(label_of(pack), scan_logs, (tuple(islice(passages, len(pack))), mns, mbbt), sum(s.size for s in pack))
        for pack in packed((log.file for log in logs), runner.shard_size)
    ]
    read: list[Held[Any]] = []
    for held in runner.map_keyed("Reading", scans):
        own = [Held(tally, {}) for tally in held.summary]
        for (index, lane), part in held.inputs.items():
            own[index].inputs[lane] = part
        read += own
    return read


def _passages(source: _Source, surveys: list[Survey]) -> list[Passage]:
    source.boots = boots_of(surveys)
    passages, line = [], 1
    for shard, found in zip(source.shards, surveys, strict=True):
        alive = {boot.worker: boot for boot in source.boots if boot.line < line}
        boots = [*alive.values(), *(boot for boot in source.boots if line <= boot.line < line + found.lines)]
        passages.append(Passage(shard, line, boots))
        line += found.lines
        if found.damage:
            source.findings.error("unreadable_file", found.damage, source.file.path, line)
    return passages


def _judgements(
    source: _Source, held: list[Held[Any]], mns: int | None, mbbt: int | None, window: Window
) -> list[Task[Judged]]:
    path, summaries = source.file.path, [shard.summary for shard in held]
    lanes: dict[Lane, list[Input]] = defaultdict(list)
    for shard in held:
        for lane, part in shard.inputs.items():
            lanes[lane].append(part)
    if stream := source.stream:
        source.findings.merge(stream_findings(path, summaries))
        parts = [part for own in lanes.values() for part in own]
        return [keyed_task(path, judge_stream, parts, path, stream, stream.setup(mns, mbbt), window)]

    tally = records.total(path, summaries)
    if lanes or source.named:
        damaged = tally.rejected > max(1, _MAX_UNREADABLE * tally.read)
        source.findings.merge(tally.findings if damaged else tally.findings.as_warnings())
    tasks = []
    for (worker, rank, sglang), parts in sorted(lanes.items()):
        lives = {0: None} | {boot.line: boot for boot in source.boots if boot.worker == worker}
        setups = {line: setup_of(boot, rank, sglang, mns, mbbt) for line, boot in lives.items()}
        name = f"{worker}, rank {rank}" if worker else f"rank {rank}"
        tasks.append(keyed_task(path, judge_log, parts, path, name, setups, window))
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
