"""How a trace that is a table is laid out, whether its format is a known one or the user's own."""

from __future__ import annotations

from dataclasses import dataclass, replace

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.results.formats.traces import COLUMNS, OWN, TraceColumns, csv_header, plain_name
from inferaudit.results.tables.hints import listed
from inferaudit.results.tables.table_files import key_of
from inferaudit.results.tables.trace_columns import find_names, lacking, sure_columns, unit_in
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File


@dataclass(frozen=True, slots=True)
class Layout:
    """What a shard cannot tell from its own lines."""

    kind: str
    columns: TraceColumns
    header_line: int = 0
    """JSON has none."""
    separator: str = ","
    names: tuple[str, ...] = ()
    """The header, in which the sources are spelt as in `columns`."""
    decimal: str | None = None
    day_first: bool | None = None
    is_unix_time: bool = False
    """Whether only the size of the times showed their unit."""


def refusal(code: str, message: str, file: File, line: int | None = 1) -> Findings:
    (findings := Findings()).error(code, message, file.path, line)
    return findings


def layout_of(file: File, content: bytes | None, kind: str, given: TraceColumns | None) -> Layout | Findings:
    """Find the columns at the start of a file. `content` is the file, if it was read whole."""
    try:
        head = next(storage.content_blocks(file), b"") if content is None else content
    except DamagedFile as damage:
        return refusal("unreadable_file", damage.reason, file, None)
    layout = _own_layout(file, head, given or TraceColumns()) if kind == OWN else _known_layout(file, head, kind)
    if isinstance(layout, Layout):
        for source in layout.columns.sources.values():
            if layout.names.count(source) > 1:
                return refusal("malformed_line", f"two columns are named {source}", file, layout.header_line)
    return layout


def _known_layout(file: File, head: bytes, kind: str) -> Layout | Findings:
    columns, header = COLUMNS[kind], csv_header(head)
    if header is None or header[0] != kind:
        return refusal("missing_field", f"no header names the columns {', '.join(columns.required)}", file)
    _, line, separator, plain_names = header
    spelt = {plain_name(source): source for source in columns.sources.values()}
    names = tuple(spelt.get(name, name) for name in plain_names)
    return Layout(kind, columns if columns.session in names else replace(columns, session=None), line, separator, names)


def _own_layout(file: File, head: bytes, given: TraceColumns) -> Layout | Findings:
    """The columns that `--column` leaves out are found by their names."""
    if head.startswith(b"PAR1"):
        return refusal("unknown_format", "a trace cannot be read from Parquet: save it as CSV or JSONL", file)
    header, names = find_names(head, given)
    line, has = header.line if header else 1, f"its columns are {listed(names) or 'unknown'}"
    if absent := lacking(given, names):
        return refusal("missing_field", f"it lacks {', '.join(absent)}, which --column names; {has}", file, line)
    sources = {role: key_of(dict.fromkeys(names), source) or source for role, source in given.sources.items()}
    sources = sure_columns(name for name in names if name not in sources.values()) | sources
    for role in ("time", "input_tokens"):
        if role not in sources:
            return refusal("missing_field", f"a trace needs --column {role}=YOUR_COLUMN; {has}", file, line)
    columns = TraceColumns(**sources, unit=given.unit or unit_in(sources["time"]))
    if header is None:
        return Layout(OWN, columns, names=tuple(sorted(set(sources.values()))))
    return Layout(OWN, columns, header.line, header.delimiter, tuple(names))


def unit_mismatch(layout: Layout) -> str | None:
    """Return a warning if `--column` gives the times another unit than their name does."""
    name, unit = str(layout.columns.time), layout.columns.unit
    agrees = unit == "date" or unit_in(name) in (None, unit)
    return None if agrees else f"--column reads {name} in {unit}, not in the unit that its name says"
