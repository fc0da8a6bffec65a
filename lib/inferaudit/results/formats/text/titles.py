"""The headings and captions that an author wrote above printed results."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from inferaudit.results.parameters import authors_words

_FENCE = re.compile(r"\s*(```|~~~)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(\S.*)")
_MAX_LENGTH, _MAX_PLAIN_WORDS, _MAX_NOTE_LINES = 120, 6, 4
_MARKED = re.compile(
    r"(?:#+|//|>>>|==>) (.+)|\*\*(.+)|[=*#~-]{3,} ?([^=*#~-].*?) ?[=*#~-]{3,}|(?:\?\?\?\+?|!!!) \w+ \"(.+)\""
    r"|(?:<details>)?<summary>(.+)</summary>|(?i:((?:running|testing|benchmarking)\b.+))"
)
_RULE = re.compile(r"[=*#~-]{3,}")
_PREFIX = re.compile(r"^(\[[^\]]*\] ?)+")
_TIME = re.compile(r"\(?(\b(at|on) )?(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d\S*")
# What clients print themselves, and the rows of tables and lists.
_NOT_THE_AUTHORS = re.compile(
    r"\((ms|s|\w+/s|rps)\)|\bit/s|s/it\b|^[|<!$+=-]|^tip:|^starting|^(info|warning)\b|namespace\(|[.]$|\S {3,}\d"
    r"|request (rate|concurrency)|burstiness|time to first token|time per output|latency$|warm-?up",
    re.IGNORECASE,
)
_GENERIC = re.compile(
    r"(\b(the|and|bench(mark(ing)?)?|serv(e|er|ing)|client|launch|start|run(ning)?|test|raw|full|docker|compose|setup"
    r"|config(uration)?|commands?|scripts?|results?|outputs?|logs?|details)\b|[\W_])*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Heading:
    level: int
    text: str
    line: int


def is_generic(title: str) -> bool:
    """Whether a title says only what kind of text follows, as "Benchmark result" does."""
    return _GENERIC.fullmatch(title) is not None


def outline(path: str, lines: Sequence[str]) -> tuple[list[tuple[Heading, ...]], set[int]]:
    """Return the headings that each line is under, and the lines of Markdown prose. Elsewhere one `#` is a comment."""
    is_markdown = re.search(r"\.(md|markdown)\b", path, re.IGNORECASE) or any(map(_FENCE.match, lines))
    under: tuple[Heading, ...] = ()
    headings, prose, is_fenced = [], set(), False
    for number, line in enumerate(lines):
        if _FENCE.match(line):
            is_fenced ^= line.count("```") < 2
        elif not is_fenced:
            match = _HEADING.match(line)
            if match and (is_markdown or (len(match[1]) > 1 and not line.rstrip().endswith("#"))):
                level = len(match[1])
                under = (*(above for above in under if above.level < level), Heading(level, match[2], number))
            elif is_markdown:
                prose.add(number)
        headings.append(under)
    return headings, prose


def captions(lines: Sequence[str], numbers: Sequence[int], prose: Collection[int]) -> Iterator[str]:
    """Find the captions among some lines. An unmarked line counts in prose, between rules, or in a short note."""
    filled = [number for number in numbers if lines[number].strip() and not _FENCE.match(lines[number])]
    for number in filled:
        if len(line := lines[number].strip()) > _MAX_LENGTH:
            continue
        line = _TIME.sub("", _PREFIX.sub("", line)).strip()
        if marked := _MARKED.fullmatch(line):
            text = next(filter(None, marked.groups())).rstrip(". ")
        elif _is_boxed(lines, number) or (
            len(line.split()) <= _MAX_PLAIN_WORDS and (number in prose or len(filled) <= _MAX_NOTE_LINES)
        ):
            text = line
        else:
            continue
        if not is_generic(text) and not _NOT_THE_AUTHORS.search(text):
            yield text


def _is_boxed(lines: Sequence[str], number: int) -> bool:
    return 0 < number < len(lines) - 1 and all(_RULE.fullmatch(lines[number + step].strip()) for step in (-1, 1))


def shown(title: str) -> str:
    """Drop Markdown's marks, symbols and quotes. What then does not read as a name becomes a digest."""
    words = re.sub(r"[*`\"'#|&\[\]]|[^\w\x00-\x7f]", " ", title).split()
    return authors_words("title", " ".join(words).strip(" :") or title)
