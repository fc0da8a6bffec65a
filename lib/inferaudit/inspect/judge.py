"""From the kinds of the files to the commands worth running, the most fitting first."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from inferaudit.bank.reading.headers import RAW_ADVICE
from inferaudit.inspect.cover import as_argument, by_subfolder, cover, shared_folder
from inferaudit.inspect.report import Kind, Suggestion
from inferaudit.inspect.survey import Item
from inferaudit.results.detect import may_be_table
from inferaudit.results.setting_names import limits_in_path
from inferaudit.results.tables.hints import column_hint, likely_columns
from inferaudit.split import grouped

# Of one command, and of the unknown tables that are opened for their columns.
_MOST_ALIKE, _MOST_TABLES = 3, 8
_LIKELY_BASELINE = re.compile(r"(?<![a-z])(?:base(?:line)?|bf16|fp16|fp32|before|old)(?![a-z])", re.IGNORECASE)


def suggest(items: Sequence[Item]) -> list[Suggestion]:
    rules = (_regime, _compare, _tables, _predict, _diagnose, _dumps, _served, _bank, _trials, _ingest, _report)
    return list(chain.from_iterable(islice(rule(items), _MOST_ALIKE) for rule in rules))


def notes(items: Sequence[Item]) -> list[str]:
    lines = [f"{item.path} has no header. {RAW_ADVICE}" for item in _of(items, "raw")[:1]]
    for store, parts in grouped(_of(items, "store"), lambda item: item.whole).items():
        if _holds_only_traces(parts):
            lines.append(f"{store} holds only traces. To replay one, add --trace {shlex.quote(store)} to predict.")
    if not _of(items, "runs"):
        tables = [alike[0] for alike in _unknown_tables(items)]
        if not any(likely_columns(item.file) for item in tables):
            lines += islice((f"{item.path}: {hint}" for item in tables if (hint := column_hint(item.file))), 1)
    return lines


def _of(items: Sequence[Item], *kinds: Kind) -> list[Item]:
    return [item for item in items if item.seen.kind in kinds]


def _except(items: Sequence[Item], wanted: Sequence[Item]) -> list[Item]:
    paths = {item.path for item in wanted}
    return [item for item in items if item.path not in paths]


def _wholes(items: Sequence[Item], kind: Kind) -> list[str]:
    return list(dict.fromkeys(item.whole for item in _of(items, kind)))


def command_line(job: str, paths: Sequence[str], *flags: str) -> str:
    return shlex.join(["inferaudit", job, *map(_not_a_flag, paths), *flags])


def _not_a_flag(path: str) -> str:
    return f"./{path}" if path.startswith("-") and path != "-" else path


def _suggestion(question: str, job: str, paths: Sequence[str], *flags: str) -> Suggestion:
    return Suggestion(question=question, command=command_line(job, paths, *flags))


def _regime(items: Sequence[Item]) -> Iterator[Suggestion]:
    question = "Which limit is worth raising?"
    for manifest in _of(items, "pilot"):
        yield _suggestion(question, "regime", [os.path.dirname(manifest.path) or "."])
    for folder, runs in grouped(_of(items, "runs"), lambda item: item.folder).items():
        for sweep in _sweeps(runs) if folder else ():
            yield _suggestion(question, "regime", [as_argument(sweep)])
    for table in [item for item in _of(items, "runs") if item.seen.is_sweep][:1]:
        yield _suggestion(question, "regime", [table.path])


def _sweeps(runs: list[Item]) -> Iterator[str]:
    """The folders whose runs are of one model, and differ in a limit."""
    if not any(len(set(values) - {None}) > 1 for values in zip(*(run.seen.limits for run in runs), strict=True)):
        return
    if len({run.seen.model for run in runs}) == 1 and all(any(run.seen.limits) for run in runs):
        yield shared_folder(runs)
    else:
        for below in by_subfolder(runs)[1]:
            yield from _sweeps(below)


def _compare(items: Sequence[Item]) -> Iterator[Suggestion]:
    if runs := _of(items, "runs"):
        question = "Which config is best?" if len(runs) > 1 else "What did this benchmark measure?"
        yield _suggestion(question, "compare", cover(runs))
    for store, parts in grouped(_of(items, "store"), lambda item: item.whole).items():
        if not _holds_only_traces(parts):
            yield _suggestion("Which config in the store is best?", "compare", [store])


def _holds_only_traces(parts: list[Item]) -> bool:
    """A store's files are named after their tables, and a trace has requests but no measurements."""
    tables = {item.file.name.partition("-")[0] for item in parts}
    return "requests" in tables and "measurements" not in tables


def _unknown_tables(items: Sequence[Item]) -> list[list[Item]]:
    """Group the unknown CSV and JSON files whose names differ only in numbers. The largest groups come first."""
    tables = (item for item in _of(items, "unknown") if may_be_table(item.file))
    groups = grouped(tables, lambda item: re.sub(r"\d+", "0", item.file.name))
    return sorted(groups.values(), key=len, reverse=True)[:_MOST_TABLES]


def _tables(items: Sequence[Item]) -> Iterator[Suggestion]:
    if _of(items, "runs", "pilot"):
        return
    seen, caution = [], "The columns are a guess from their names: check them."
    for tables in _unknown_tables(items):
        if (columns := likely_columns(tables[0].file)) and columns not in seen:
            seen.append(columns)
            flags = [word for name, source in columns.items() for word in ("--column", f"{name}={source}")]
            paths, limits = cover(tables), [limits_in_path(table.path) for table in tables]
            is_swept = any(
                len({stated.get(limit) for stated in limits}) > 1 or limit in columns for limit in ("mns", "mbbt")
            )
            if is_swept and len(paths) == 1:
                yield _suggestion(f"Which limit is worth raising? {caution}", "regime", paths, *flags)
            else:
                yield _suggestion(f"Which config is best? {caution}", "compare", paths, *flags)


def _predict(items: Sequence[Item]) -> Iterator[Suggestion]:
    runs = [run for run in _of(items, "runs") if run.seen.format != "table"]
    models = {run.seen.model for run in runs}
    if len(models) == 1 and all(models) and any(run.seen.can_predict for run in runs):
        question = "If one server ran these, how would it do at other loads?"
        yield _suggestion(question, "predict", cover(runs))


def _diagnose(items: Sequence[Item]) -> Iterator[Suggestion]:
    telemetry = _of(items, "log", "steps", "metrics") + [item for item in items if item.seen.is_log]
    if not all(item.seen.only_starts for item in telemetry):
        yield _suggestion("Why did requests queue?", "diagnose", cover(telemetry))


def _dumps(items: Sequence[Item]) -> Iterator[Suggestion]:
    groups = grouped(_of(items, "dump"), lambda item: (os.path.dirname(item.path), item.seen.chain_length))
    for dumps in sorted(groups.values(), key=len, reverse=True):
        if arms := _arms(dumps):
            baseline, other = arms
            question = "Are more drafts accepted than in the baseline?"
            yield _suggestion(question, "acceptance", [other.path], "--baseline", _not_a_flag(baseline.path))
        else:
            others = [item for item in _except(items, dumps) if may_be_table(item.file) and item.seen.kind != "sidecar"]
            yield _suggestion("How many drafts are accepted?", "acceptance", cover(dumps, others))


def _arms(dumps: list[Item]) -> tuple[Item, Item] | None:
    """Find a baseline and a dump to compare with it, since pooling two builds or drafters would blur them."""
    alike = max(grouped(dumps, lambda item: item.seen.first_targets).values(), key=len)
    is_one_text = len(alike) > 1 and bool(alike[0].seen.first_targets)
    candidates = alike if is_one_text else dumps
    baselines = [item for item in candidates if _LIKELY_BASELINE.search(item.file.name)]
    if not is_one_text and (len(baselines), len(dumps)) != (1, 2):
        return None
    baseline = (baselines or candidates)[0]
    return baseline, next(item for item in candidates if item is not baseline)


def _served(items: Sequence[Item]) -> Iterator[Suggestion]:
    for served in ([item for item in items if item.seen.speculation], _of(items, "answers")):
        if served:
            others = _of(_except(items, served), "dump", "sidecar", "answers")
            yield _suggestion("How many drafts did the server accept?", "acceptance", cover(served, others))


def _bank(items: Sequence[Item]) -> Iterator[Suggestion]:
    if banks := _of(items, "bank"):
        yield _suggestion("Is the bank whole?", "bank", cover(banks, _of(items, "store", "cache")))
    for cache in _wholes(items, "cache"):
        flags = "--cache-dir", _not_a_flag(cache), "--no-update-manifest"
        yield _suggestion("Is the cache whole, and which rows need repair?", "bank", [], *flags)


def _trials(items: Sequence[Item]) -> Iterator[Suggestion]:
    if attempts := _of(items, "attempts"):
        others = [item for item in _except(items, attempts) if may_be_table(item.file)]
        yield _suggestion("Which method is best on quality and cost?", "trials", cover(attempts, others))
    if logs := _of(items, "evaluation"):
        others = [item for item in _except(items, logs) if may_be_table(item.file)]
        yield _suggestion("Did this change hurt quality?", "trials", cover(logs, others))


def _ingest(items: Sequence[Item]) -> Iterator[Suggestion]:
    if traces := _of(items, "trace"):
        paths = cover(traces, _of(items, "runs", "store", "unreadable"))
        question = "What load do the traces hold, and how large a prefix cache do they need?"
        yield _suggestion(question, "ingest", paths)


def _report(items: Sequence[Item]) -> Iterator[Suggestion]:
    for saved in _of(items, "report")[:1]:
        page = _not_a_flag(f"{os.path.splitext(saved.file.name)[0]}.html")
        yield _suggestion("What does the saved report say?", "report", [saved.path], "--html", page)
