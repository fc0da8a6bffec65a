"""Repair a log that was pasted from a terminal or a web page: wrapped lines, and lines whose start is cut off."""

from __future__ import annotations

import re

MAX_BYTES = 16 * 2**20
"""A larger log was not pasted."""
# The words that start each statistics message, and the last of its fields that we need.
_ENDINGS = {
    b"Avg prompt throughput: ": re.compile(rb"cache usage: [\d.]+%"),
    b"Iteration(": re.compile(rb"generation tokens"),
    b"Prefill batch": re.compile(rb"#queue-req: \d"),
    b"Decode batch": re.compile(rb"#queue-req: \d"),
    b"SpecDecoding metrics": re.compile(
        rb"Avg Draft acceptance rate: \S+%|metrics: Draft .*Per-position.*\.\d{3}(?![,\d])"
    ),
}
_FIELDS = (b"Running: ", b"Waiting: ", b"#running-req: ", b"#queue-req: ", b"Drafted: ", b"Mean acceptance")
_OPENS_RECORD = re.compile(
    rb"\d\d:\d\d:\d\d|^\(\w+ pid=|^\[?\d{4}-\d\d|^(?:INFO|DEBUG|WARNING|ERROR|Traceback|\s+File \"|[\w.]+Error:)|^\s*$"
)
_WORDS = (
    rb"Avg|prompt|generation|throughput|tokens?|Running|Waiting|Pending|Swapped|Deferred|Preemptions|reqs|GPU|KV|cache"
    rb"|usage|Prefill|Decode|batch|context|requests|Engine|Iteration|args"
    rb"|Mean|[Aa]ccept(?:ed|ance)?|length|len|rate|Draft(?:ed)?|Verified|Per-position|metrics"
)
_STARTS_WITH_WORD, _ENDS_WITH_WORD = re.compile(rb"#|(?:%s)\b" % _WORDS), re.compile(rb"(?:\bEngine|,|\D:)$")
_SPLIT_NUMBER = re.compile(rb"#queue-req: \d* ?\r?\n ?\d+[,\r\n]")
_MIN_WIDTH = 30
# For a line that has lost its first words: the words to put back, and where its surviving fields start.
_CUT_LINES = (
    (b"Avg prompt throughput: , ", re.compile(rb"(?:generation throughput: .*)?Running: \d+ reqs, .*cache usage")),
    (b"Prefill batch, ", re.compile(rb"#new-seq: .*#running-req: .*#queue-req: ")),
    (b"Decode batch, ", re.compile(rb"#running-req: .*gen throughput.*#queue-req: ")),
    (b"SpecDecoding metrics: ", re.compile(rb"(?:Draft acceptance rate: \S+ )?Mean acceptance length: .*Drafted: ")),
)


def looks_pasted(content: bytes) -> bool:
    """Check whether the first statistics line lacks its start or its end."""
    for marker, ending in _ENDINGS.items():
        if (at := content.find(marker)) >= 0 and not ending.search(_line_at(content, at)):
            return True
    for field in _FIELDS:
        if (at := content.find(field)) >= 0 and not any(map(_line_at(content, at).__contains__, _ENDINGS)):
            return True
    return bool(_SPLIT_NUMBER.search(content))


def _line_at(content: bytes, at: int) -> bytes:
    stop = content.find(b"\n", at)
    return content[content.rfind(b"\n", 0, at) + 1 : stop if stop >= 0 else None]


def repaired(content: bytes) -> bytes:
    """Put each record on its first line, and leave its other lines blank, so that line numbers stay right."""
    lines = content.replace(b"\r\n", b"\n").split(b"\n")
    records, first, width = list(lines), 0, max(map(len, lines))
    for number, line in enumerate(lines[1:], 1):
        before = lines[number - 1]
        if len(before) < _MIN_WIDTH or _OPENS_RECORD.search(line) or _repeats_a_field(records[first], line):
            first = number
            continue
        # A terminal breaks anywhere in a full line, even inside a number. A break at a space may have lost the space.
        starts_word = _STARTS_WITH_WORD.match(line) and not before.endswith((b"-", b"_"))
        spaced = line[:1].isspace() or len(before) < width or starts_word or _ENDS_WITH_WORD.search(before)
        records[first] = records[first].rstrip() + b" " + line.lstrip() if spaced else records[first] + line
        records[number] = b""
        if len(records[first]) > 2**16:  # no message is this long, and joining more would take quadratic time
            first = number
    joined = b"\n".join(records)
    return joined if any(marker in joined for marker in _ENDINGS) else b"\n".join(map(_with_first_words, records))


def _repeats_a_field(record: bytes, line: bytes) -> bool:
    """A record holds one statistics message, of whatever kind, and each field once."""
    two_messages = all(any(marker in text for marker in _ENDINGS) for text in (line, record))
    return two_messages or any(field in line and field in record for field in _FIELDS)


def _with_first_words(line: bytes) -> bytes:
    for words, fields in _CUT_LINES:
        if match := fields.search(line, 0, 2**10):
            return line[: match.start()] + words + line[match.start() :]
    return line
