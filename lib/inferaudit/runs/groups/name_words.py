"""What is left of a name once its dates, its repeat numbers and all that its run states anyway are taken out."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from inferaudit.engines.settings import role_of, setting_name
from inferaudit.privacy.allow_list import is_harmless_key
from inferaudit.redaction import is_digest
from inferaudit.results.parsed import Summary
from inferaudit.results.setting_names import NUMBERED
from inferaudit.runs.groups.known_words import DEPLOYMENT_WORD, without_precision
from inferaudit.runs.run import Run, Settings

_DATE_OR_REPEAT = re.compile(
    r"(?<!\d)(20\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T ]?[0-2]\d[-_:.h]?[0-5]\d([-_:.m]?[0-5]\d([-_.]\d{3,6})?)?Z?)?"
    r"|[01]\d[0-3]\d[-_][0-2]\d[0-5]\d[0-5]\d|1[5-9]\d{8}(\d{3})?|\d\d?:\d\d(:\d\d)?)(?!\d)"
    rf"|({NUMBERED.pattern}|(?<![a-z])(seed|attempt)[-_= ]?\d+"
    r"|(?<![a-z])(run|rep|repeat|trial)[-_ ]?#\d+)( ?(/|of) ?\d+\b)?"
    r"|(?<![a-z])(re-?run|re-?test|retry|(run|rep|repeat|trial)[-_ ][a-z])(?![a-z\d])",
    re.IGNORECASE,
)
_HEX_ID = re.compile(r"(?<![a-z\d])(?=[a-f]*\d)(?=\d*[a-f]|\d{12})[\da-f]{7,64}(-[\da-f]{4,12}){0,4}(?![a-z\d])")
# The digits of `H100` and `fp8` are no number.
_PIECE = re.compile(
    rf"(?P<gap>[\W_]*)(?:(?P<known>{DEPLOYMENT_WORD.pattern})"
    r"|(?P<letters>[^\W\d_]*)(?P<number>\d{1,15}(?:\.\d+)?(?:k(?![a-z]{2}))?)?)",
    re.IGNORECASE,
)
# These say what kind of file or number something is, and nothing about the config.
_EMPTY_WORD = re.compile(
    r"bench(mark(s|ing)?)?|client|data|date|day|night(ly)?|inf(qps)?|logs?|metrics|out(puts?)?|perf|profile|export|raw"
    r"|report|requests?|res(ults?)?|run(s|ning)?|serv(e|ing)|stats|summary|test(s|ing)?|with|at"
)
_LOAD_WORDS = frozenset(["c", "con", "concurrent", "user", "req", "r", "x"])
_LENGTH_TOLERANCE, _TEMPLATE_TOKENS = 0.15, 12
_MOST = 0.8
_OUTSIDE_CONFIG = ("load", "workload", "run_length", "repetition")


class NamePiece(NamedTuple):
    """Letters, a number, or both, such as `tp4`."""

    gap: str
    """The separator before it. Empty within a word."""
    letters: str
    number: str

    @property
    def values(self) -> tuple[float, ...]:
        if self.number[-1:] in ("k", "K"):
            return float(self.number[:-1]) * 1000, float(self.number[:-1]) * 1024
        return (float(self.number),) if self.number else ()


class _Slot(NamedTuple):
    """The place of a number in all the names that differ only in their numbers."""

    pattern: tuple[str, ...]
    place: int


@lru_cache(maxsize=4096)
def pieces_of(name: str) -> tuple[NamePiece, ...]:
    if is_digest(name):
        return (NamePiece("", name, ""),)
    pieces = (
        NamePiece(match["gap"][:1], match["known"] or match["letters"], match["number"] or "")
        for match in _PIECE.finditer(_DATE_OR_REPEAT.sub("_", name))
    )
    return tuple(piece for piece in pieces if piece.letters or piece.number)


def label_of(pieces: Sequence[NamePiece], place: int) -> str:
    """Return the word that says what a number is: `tp` in `tp4` and in `tp_4`, and `qps` in `4qps`."""
    if letters := pieces[place].letters:
        return letters.lower()
    after, before = pieces[place + 1 : place + 2], pieces[max(place - 1, 0) : place]
    near = [piece for piece in after if not piece.gap] or before
    return near[0].letters.lower() if near and not near[0].number else ""


def distinguishing_words(names: Mapping[Run, Sequence[str]], *, with_settings: bool = False) -> dict[Run, str]:
    """Return what sets each run's name apart. A name is a list of parts, such as a path's folders and its file.

    `with_settings` keeps the words that restate the settings of a run's config.
    """
    parts = {run: [pieces_of(_without_known_text(part, run)) for part in name] for run, name in names.items()}
    explained, words = _explained_numbers(parts, with_settings), {}
    for run, of_run in parts.items():
        stated = _stated_words(run, with_settings)
        words[run] = tuple(
            ("/" + word[1:] if index == 0 else word)
            for pieces in of_run
            for index, word in enumerate(_words(pieces, explained[run], stated))
        )
    shortened = _without_common_words(set(words.values()))
    return {run: shortened[name] for run, name in words.items()}


def _without_known_text(part: str, run: Run) -> str:
    """Take out the run's model, and an id whose meaning the run's description gives."""
    if isinstance(model := run.settings.get("model"), str):
        part = _model_pattern(without_precision(model)).sub("_", _model_pattern(model).sub("_", part))
    return _HEX_ID.sub("_", part) if run.described and not is_digest(part) else part


@lru_cache(maxsize=256)
def _model_pattern(model: str) -> re.Pattern[str]:
    owner, _, name = (r"[\W_]{0,2}".join(re.findall(r"[^\W_]+", part)) for part in model.rpartition("/"))
    return re.compile(rf"(?<![a-z\d])({owner}[\W_]{{1,2}})?{name or '$^'}(?![a-z\d])", re.IGNORECASE)


def _stated_words(run: Run, with_settings: bool) -> set[str]:
    return {value.lower() for value in _stated(run, with_settings).values() if isinstance(value, str)}


def _stated(run: Run, without_config: bool) -> Settings:
    keys = (key for key in run.sources if not without_config or role_of(key) in _OUTSIDE_CONFIG)
    return {key: run.settings[key] for key in keys}


def _numbers(parts: Sequence[Sequence[NamePiece]]) -> Iterator[tuple[_Slot, Sequence[NamePiece]]]:
    for pieces in parts:
        pattern = tuple(piece.letters for piece in pieces)
        yield from ((_Slot(pattern, place), pieces) for place, piece in enumerate(pieces) if piece.number)


def _explained_numbers(
    parts: Mapping[Run, Sequence[Sequence[NamePiece]]], with_settings: bool
) -> dict[Run, set[_Slot]]:
    """Find the numbers that count repeats, or that restate one quantity in most of the runs, and so not by chance."""
    uses, restated = Counter[_Slot](), Counter[tuple[_Slot, str]]()
    values, labels = defaultdict[_Slot, set[float]](set), dict[_Slot, str]()
    matches: dict[Run, list[tuple[_Slot, list[str]]]] = {run: [] for run in parts}
    for run, of_run in parts.items():
        numbers = {key: value for key, value in _stated(run, with_settings).items() if type(value) in (int, float)}
        numbers |= {"requests": run.summary.requests, "completed": run.summary.completed, "repetition": run.repetition}
        for slot, pieces in _numbers(of_run):
            labels[slot] = label_of(pieces, slot.place)
            quantities = _quantities_equal_to(pieces[slot.place], labels[slot], numbers, run.summary)
            matches[run].append((slot, quantities))
            uses[slot] += 1
            restated.update((slot, quantity) for quantity in quantities)
            values[slot].add(pieces[slot.place].values[0])
    counters = {slot for slot in uses if _is_counter(labels[slot], bool(slot.pattern[slot.place]), values[slot])}
    # The 8 of `kvfp8` never varies, and its letters name no quantity: it equals a concurrency of 8 by chance.
    in_words = {
        slot
        for slot in uses
        if slot.pattern[slot.place] and len(values[slot]) == 1 and not _says_what_number(labels[slot])
    }
    in_words -= counters
    return {
        run: {
            slot
            for slot, quantities in run_matches
            if slot not in in_words
            if slot in counters or any(restated[slot, quantity] >= _MOST * uses[slot] for quantity in quantities)
        }
        for run, run_matches in matches.items()
    }


def _quantities_equal_to(piece: NamePiece, label: str, numbers: Settings, summary: Summary) -> list[str]:
    values = piece.values
    # A share is often written without its point: `util90` for 0.9.
    equal = [
        key
        for key, value in numbers.items()
        if value in values or (isinstance(value, float) and round(value * 100, 6) in values)
    ]
    for side, tokens in (("input_len", summary.input_tokens), ("output_len", summary.output_tokens)):
        if tokens and summary.completed:
            mean = tokens / summary.completed
            slack = _LENGTH_TOLERANCE * mean + _TEMPLATE_TOKENS * (mean > 5 * _TEMPLATE_TOKENS)
            if any(abs(value - mean) <= slack for value in values):
                equal.append(side)
    if role_of(label) in ("limit", "tuning", "hardware"):  # the 4 of `tp4` is not the rate, even at a rate of 4
        return [key for key in equal if setting_name(key) == setting_name(label)]
    return equal


def _is_counter(label: str, is_attached: bool, values: set[float]) -> bool:
    """Whether a number counts repeats, as in `result-7`, `r2` and `heron_3`, but not in `gpus_2` or `heron_128`."""
    if not all(value.is_integer() for value in values):
        return False
    is_dense = max(values) - min(values) < 1.25 * len(values) and (min(values) <= 1 or len(values) > 2)
    is_generic = label in ("", "r") or bool(_EMPTY_WORD.fullmatch(label))
    return is_dense and (is_generic or not (is_attached or _names_a_quantity(label)))


def _names_a_quantity(label: str) -> bool:
    return is_harmless_key(label) and label not in ("vllm", "sglang", "base")


def _words(pieces: Sequence[NamePiece], explained: set[_Slot], stated: set[str]) -> list[str]:
    """Return the words that are left, each with the gap before it. A number stays with the word that it follows."""
    pattern = tuple(piece.letters for piece in pieces)
    numbers = {slot.place for slot in explained if slot.pattern == pattern}
    words, may_join = list[str](), False
    for place, (gap, letters, number) in enumerate(pieces):
        is_unit = place - 1 in numbers and not gap and not number
        is_label = place in numbers or (place + 1 in numbers and not number and not pieces[place + 1].letters)
        kept_letters = "" if (is_unit or is_label) and _says_what_number(letters) else letters
        text = kept_letters + ("" if place in numbers else number)
        if text and may_join and not (gap and letters):
            words[-1] += gap + text
        elif text:
            words.append((gap or "_") + text)
        may_join = bool(text) and place not in numbers
    return [word for word in words if (text := word[1:].lower()) not in stated and not _is_empty(text)]


def _says_what_number(word: str) -> bool:
    return word.lower() in _LOAD_WORDS or _names_a_quantity(word.lower())


def _is_empty(word: str) -> bool:
    return bool(_EMPTY_WORD.fullmatch(word)) or role_of(word) == "load"


def _without_common_words(names: set[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Join each name's words, without those that it repeats or that all have, unless names would then clash."""

    def joined(words: Iterable[str]) -> str:
        return "".join(words)[1:].strip()

    common = set.intersection(*({word[1:] for word in name} for name in names)) if names else set()
    short = {name: joined({word[1:]: word for word in name if word[1:] not in common}.values()) for name in names}
    whole = {name: joined(name) for name in names}
    return short if len(set(short.values())) == len(set(whole.values())) else whole
