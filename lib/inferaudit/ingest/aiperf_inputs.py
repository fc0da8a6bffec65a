"""AIPerf's `inputs.json`, streamed. It holds every prompt; we keep each session's id and its number of turns."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import ijson
import numpy as np
import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.results.parsed import Correlation
from inferaudit.results.sources import Limits, session_id_too_long, too_deep
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_ahead
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.expansion import bounded_blocks

# A chunk's events are held at once, and at worst there is one for each byte.
_CHUNK_BYTES, _BATCH_SESSIONS = 2**17, 2**14
_SESSIONS = pl.Schema({"dataset": pl.Int64, "session_id": pl.String, "turns": pl.Int64})
_Session = tuple[str, int, int]  # its id, its number of turns, and the event that names it
# The text of these quotes the input, so it is never passed on.
_PARSER_ERRORS = (ijson.JSONError, ValueError, ArithmeticError)
_SHAPE = 'should be an object whose "data" is an array of sessions'


@dataclass
class _Fault(Exception):
    reason: str
    event: int | None = None
    """The index of the parser event at the fault, or None if the fault is where the parser stopped."""


@dataclass
class _Stream:
    """The parser's events. It gives no positions, so the line of a fault is found by parsing up to it again."""

    file: File
    content: bytes | None
    """The file's bytes, if they were read ahead."""
    max_value_bytes: int
    totals: list[int] = field(default_factory=list)
    """The number of events up to the end of each chunk."""

    def chunks(self) -> Iterator[bytes]:
        for block in bounded_blocks(self.file) if self.content is None else [self.content]:
            yield from (block[at : at + _CHUNK_BYTES] for at in range(0, len(block), _CHUNK_BYTES))

    def batches(self) -> Iterator[list[tuple[str, Any]]]:
        events, total, buffered = ijson.sendable_list(), 0, 0
        parser = ijson.basic_parse_coro(events)
        try:
            for chunk in self.chunks():
                parser.send(chunk)
                buffered = 0 if events else buffered + len(chunk)
                if buffered > self.max_value_bytes:
                    raise _Fault(f"a value is over the limit of {self.max_value_bytes:,} bytes (--max-line-bytes)")
                self.totals.append(total := total + len(events))
                yield events
                events.clear()
        except _PARSER_ERRORS:
            yield events  # a fault among these comes first
            raise _Fault("not valid JSON in UTF-8") from None
        try:
            parser.close()
        except _PARSER_ERRORS:
            raise _Fault("the file ends in the middle of its JSON" if total else "the file is empty") from None

    def line_of(self, event: int | None) -> int:
        wanted = len(self.totals) if event is None else bisect_left(self.totals, event)
        events, total, line = ijson.sendable_list(), 0, 1
        parser = ijson.basic_parse_coro(events)
        with suppress(*_PARSER_ERRORS):
            for _, (index, chunk) in zip(range(wanted + 1), enumerate(self.chunks()), strict=False):
                for piece in chunk.splitlines(keepends=True) if index == wanted else [chunk]:
                    parser.send(piece)
                    total += len(events)
                    events.clear()
                    if event is not None and total >= event:
                        return line
                    line += piece.count(b"\n")
        return line


def read_sessions(
    files: Sequence[File], limits: Limits, sent: pl.DataFrame
) -> tuple[pl.DataFrame, dict[int, DamagedFile]]:
    """Return the sessions in `sent` with their number of `turns`, and each file's damage.

    `sent` has `session_id` and `dataset`, an index of `files`.
    """
    rows: list[tuple[int, str, int]] = []
    kept, damaged = [], {}

    def keep_sent() -> None:
        kept.append(sent.join(pl.DataFrame(rows, _SESSIONS, orient="row"), on=["dataset", "session_id"]))
        rows.clear()

    for dataset, (file, content) in enumerate(zip(files, read_ahead(files), strict=True)):
        try:
            for sessions in _checked_sessions(file, content, limits):
                rows.extend((dataset, session_id, turns) for session_id, turns, _ in sessions)
                if len(rows) >= _BATCH_SESSIONS:
                    keep_sent()
        except DamagedFile as damage:
            damaged[dataset] = damage
    keep_sent()
    return pl.concat(kept), damaged


def _checked_sessions(file: File, content: bytes | None, limits: Limits) -> Iterator[list[_Session]]:
    """Yield batches of sessions, and then check that no id repeats. Raises DamagedFile, perhaps after the last."""
    stream, hashes = _Stream(file, content, limits.max_line_bytes), array("q")
    try:
        for sessions in _sessions(stream, limits):
            hashes.extend(hash(session[0]) for session in sessions)
            yield sessions
        (ordered := np.frombuffer(hashes, np.int64)).sort()
        if len(suspects := ordered[1:][ordered[1:] == ordered[:-1]]):
            stream = _Stream(file, content, limits.max_line_bytes)
            _require_distinct(_sessions(stream, limits), set(np.unique(suspects).tolist()))
    except _Fault as fault:
        raise DamagedFile(file.path, fault.reason, stream.line_of(fault.event)) from None
    if content is None:
        storage.require_unchanged(file)


def _require_distinct(batches: Iterator[list[_Session]], suspects: set[int]) -> None:
    seen = set()
    for session_id, _, event in chain.from_iterable(batches):
        if session_id in seen:
            raise _Fault("session_id repeats that of an earlier session", event)
        if hash(session_id) in suspects:
            seen.add(session_id)


def _sessions(stream: _Stream, limits: Limits) -> Iterator[list[_Session]]:
    """Yield batches of sessions from the parser's events.

    A value's depth says what it is: 1 is a member of the document, 2 a session, 3 a member of that, and 4 a payload.
    """
    rows: list[_Session] = []
    depth = number = opened = named = 0
    key = session_id = ""
    turns: int | None = None
    has_data = in_data = in_payloads = False
    max_nesting = limits.max_nesting
    for events in stream.batches():
        for event, value in events:
            number += 1
            if event == "map_key":
                key = value
                continue
            if event == "end_map" or event == "end_array":
                depth -= 1
                if depth == 2 and in_data:
                    if not session_id:
                        raise _Fault("a session has no session_id", opened)
                    if turns is None:
                        raise _Fault("a session has no payloads array", opened)
                    rows.append((session_id, turns, named))
                continue
            if depth > 4:
                pass
            elif depth == 0:
                if event != "start_map":
                    raise _Fault(f"the document {_SHAPE}", number)
            elif depth == 1:
                if (in_data := key == "data") and event != "start_array":
                    raise _Fault(f"the document {_SHAPE}", number)
                has_data |= in_data
            elif not in_data:
                pass
            elif depth == 2:
                if event != "start_map":
                    raise _Fault("a session should be a JSON object", number)
                session_id, turns, opened = "", None, number
            elif depth == 3:
                if in_payloads := key == "payloads" and event == "start_array":
                    turns = 0
                elif key == "session_id":
                    session_id, named = _session_id(value, number, limits), number
            elif in_payloads and (turns := (turns or 0) + 1) > limits.max_turns:
                raise _Fault(f"a session is over the limit of {limits.max_turns:,} turns (--max-turns)", number)
            if event == "start_map" or event == "start_array":
                depth += 1
                if depth > max_nesting:
                    raise _Fault(too_deep(limits), number)
        if len(rows) >= _BATCH_SESSIONS:
            yield rows
            rows = []
    if not has_data:
        raise _Fault(f"the document {_SHAPE}", 1)
    yield rows


def _session_id(value: Any, event: int, limits: Limits) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _Fault("session_id should be text that is not empty", event)
    if len(value) > limits.max_session_id_length:
        raise _Fault(session_id_too_long("session_id", limits), event)
    return value


def correlate(requests: pl.DataFrame, sessions: pl.DataFrame) -> dict[int, Correlation]:
    """Count each export's requests that match a session. `requests` has `export`, `dataset`, `session_id`, `turn`."""
    named = pl.col("session_id").is_not_null() & pl.col("turn").is_not_null()
    counts = (
        requests.join(sessions, on=["dataset", "session_id"], how="left")
        .group_by("export")
        .agg(
            matched=(pl.col("turn") < pl.col("turns")).sum(),
            missing_session=(named & pl.col("turns").is_null()).sum(),
            turn_out_of_range=(pl.col("turn") >= pl.col("turns")).sum(),
            no_id=(~named).sum(),
        )
    )
    return {row.pop("export"): Correlation(**row) for row in counts.iter_rows(named=True)}
