"""Sorts the files under some paths into results, traces, server logs, step streams and metrics."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.kinds.detect import Kind, kinds_of, streams_in_both_forms
from inferaudit.results.detect import UNKNOWN, may_be_table, may_hold_table, repeats, with_requests
from inferaudit.results.formats import traces
from inferaudit.results.formats.aiperf import files as aiperf
from inferaudit.results.formats.auto_tune import is_trial_log
from inferaudit.results.formats.known import DOCUMENT_FORMATS, KINDS
from inferaudit.results.sources import Candidate, Source
from inferaudit.runs.loading.given_paths import GivenPaths
from inferaudit.runs.loading.logs import name_key
from inferaudit.runs.options import Options
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match, Paths, expand, names
from inferaudit.telemetry.metrics.read import MetricsFile
from inferaudit.telemetry.step_records import StreamHeader

_LOG_NAME = re.compile(r"(?i).*\.log(\.\w+)?|.*(serve|vllm|sglang).*\.(txt|out|err)")
_STREAM_NAME = re.compile(r"steps-.*\.(jsonl(\.\w+)?|parquet)")


@dataclass
class InputFiles:
    given: GivenPaths
    files: list[File]
    """In the order of the paths, without hidden ones."""
    broken_links: list[str]
    results: list[Source] = field(default_factory=list)
    traces: list[Source] = field(default_factory=list)
    logs: list[File] = field(default_factory=list)
    streams: list[tuple[File, StreamHeader]] = field(default_factory=list)
    stream_findings: Findings = field(default_factory=Findings)
    metrics: dict[File, MetricsFile] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    damaged: dict[File, DamagedFile] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each path that holds no result. A log is among them until a server is found in it."""
    repeats: dict[str, str] = field(default_factory=dict)
    """Those of the skipped paths that only repeat, or go with, another file."""

    def name_of(self, path: str, options: Options) -> str | None:
        return self.given.name_of(path) if options.folders_are_names else options.name


def find_inputs(runner: Runner, paths: Paths, options: Options, leave_out: tuple[str, ...] = ()) -> InputFiles:
    """`leave_out` are the folders of a store, which may lie among its own inputs."""
    broken_links: list[str] = []
    matches = [match for match in expand(paths, broken=broken_links) if not _is_in_store(match.file, leave_out)]
    given = GivenPaths.of(names(paths), {match.file.path for match in matches if match.named})
    hidden = {match.file.path: "a hidden file" for match in matches if given.is_hidden(match.file.path)}
    files = [match.file for match in matches if match.file.path not in hidden]
    inputs = InputFiles(given, files, broken_links, repeats=repeats(files))
    inputs.skipped = hidden | inputs.repeats
    unknown = [file for file in files if file.path not in inputs.skipped]
    beside = _beside_named_files(matches) if options.looks_beside else []
    kinds = list(kinds_of(runner, [*unknown, *beside], options.trace_columns))
    files_with_kinds = list(zip([*unknown, *beside], kinds, strict=True))
    twice = streams_in_both_forms(files_with_kinds)
    for file, kind in files_with_kinds:
        if file not in twice:
            _add_telemetry(inputs, file, kind)
    inputs.repeats |= {file.path: f"it repeats {twice[file].name}" for file in unknown if file in twice}
    inputs.skipped |= inputs.repeats
    _add_results(
        runner, inputs, [(file, kind) for file, kind in files_with_kinds[: len(unknown)] if file not in twice], options
    )
    return inputs


def _is_in_store(file: File, folders: tuple[str, ...]) -> bool:
    return file.uri.startswith(folders) and file.uri.endswith((".parquet", ".spare", ".damaged"))


def _add_telemetry(inputs: InputFiles, file: File, kind: Kind) -> None:
    if kind.header:
        inputs.streams.append((file, kind.header))
    elif file.size and (kind.name == "steps" or _STREAM_NAME.fullmatch(file.name)) and kind.damage:
        inputs.stream_findings.error("unreadable_file", kind.damage.reason, file.path, kind.damage.line)
    elif kind.name == "steps" or (not file.size and _STREAM_NAME.fullmatch(file.name)):
        message = "a step stream that does not start with the recorder's header is not used"
        inputs.stream_findings.warn("stream_without_header", message, file.path, 1)
    elif kind.metrics:
        inputs.metrics[replace(file, growing=True)] = kind.metrics
    elif (kind.name == "log" or (kind.name == "result" and kind.has_server_lines)) and not is_trial_log(file.name):
        inputs.logs.append(file)


def _add_results(runner: Runner, inputs: InputFiles, kinds: Sequence[tuple[File, Kind]], options: Options) -> None:
    sources, of_aiperf, requests_files = [], [], {}
    for file, kind in kinds:
        named = file.path in inputs.given.files
        reader = _reader_of(file, kind, named, options)
        if _STREAM_NAME.fullmatch(file.name) and kind.name != "result":
            inputs.skipped[file.path] = "a step stream, not a result"
        elif kind.name == "unreadable" and kind.damage:
            if may_be_table(file) or named:
                inputs.damaged[file] = kind.damage
            else:  # such as a log, without which the results stand
                inputs.skipped[file.path] = kind.damage.reason
                inputs.findings.warn("unreadable_file", kind.damage.reason, file.path, kind.damage.line or 1)
        elif reader is None:
            inputs.skipped[file.path] = _why_skipped(kind, options)
        elif reader.startswith("aiperf"):
            of_aiperf.append(Candidate(file, named, reader))
        else:
            sources.append(Source(file, named, reader))
            if kind.requests_file:
                requests_files[file.path] = kind.requests_file
    sources, joined = with_requests(sources, requests_files)
    exports, left_out = aiperf.group(runner, of_aiperf, options.aiperf_inputs)
    inputs.skipped |= joined | left_out
    inputs.repeats |= joined | left_out
    digests = {file.uri: kind.sha256 for file, kind in kinds}
    for source in (*sources, *exports):
        path = source.file.path
        name, root = inputs.name_of(path, options), inputs.given.root_of(path)
        source = replace(source, artifact_id=digests.get(source.file.uri, ""), root=root, name=name)
        is_result = source.kind in ("document", "text", "table", "sweep_failure") or source.kind.startswith("aiperf")
        (inputs.results if is_result else inputs.traces).append(source)


def _reader_of(file: File, kind: Kind, named: bool, options: Options) -> str | None:
    """Return the `Source.kind` to read a file as, or None to skip it."""
    readers = {"result": kind.format, "trace": kind.format, "json": "document", "sweep_failure": "sweep_failure"}
    reader, wanted = readers.get(kind.name), options.format
    if wanted and not (reader or "").startswith(wanted):
        forced = KINDS.get(wanted, wanted)
        is_wanted_failure = reader == "sweep_failure" and wanted in DOCUMENT_FORMATS
        reader = reader if is_wanted_failure else forced if named or reader == forced else None
    is_telemetry = kind.name in ("steps", "metrics") or kind.has_server_lines
    is_table = may_hold_table(file) and not wanted and kind.name in ("unknown", "bank")
    is_mapped = options.columns is not None and (named or may_be_table(file))
    if options.trace_columns and named and kind.name in ("unknown", "json", "bank") and not is_telemetry:
        return traces.OWN  # whose reader names the columns that it lacks
    if reader is None and not is_telemetry and (is_table or is_mapped):
        return "table"
    return reader


def _why_skipped(kind: Kind, options: Options) -> str:
    if options.format:
        return f"not in the format {options.format}"
    return {"steps": "a step stream, not a result", "metrics": "server metrics, not a result"}.get(kind.name, UNKNOWN)


def _beside_named_files(matches: Sequence[Match]) -> list[File]:
    """List the logs and streams in the folders of files that were named one by one."""
    named = defaultdict(set)
    for match in matches:
        if match.named:
            named[os.path.dirname(match.file.path)].add(name_key(match.file.path))
    beside = []
    for folder, keys in named.items():
        with suppress(InputError):  # the user did not name these, so a folder that cannot be read is no error
            beside += _telemetry_in(folder, keys)
    given = {storage.identity(match.file.uri) for match in matches} if beside else set()
    return [file for file in beside if storage.identity(file.uri) not in given]


def _telemetry_in(folder: str, result_keys: set[str]) -> list[File]:
    """Leave out a log that is named after some other result in the folder."""
    listed = sorted(name for name in storage.list_names(folder or ".") if not name.startswith("."))
    others = {name_key(name) for name in listed if ".json" in name.lower()} - result_keys - {""}
    wanted = [name for name in listed if _LOG_NAME.fullmatch(name) and name_key(name) not in others]
    wanted += filter(_STREAM_NAME.fullmatch, listed)
    return [file for name in wanted if (file := storage.find(os.path.join(folder, name)))]
