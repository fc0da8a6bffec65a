"""Served acceptance in plain words: tokens per round, a collapse, the baseline, and the draft length."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.acceptance.report import AcceptanceReport, Bucket
from inferaudit.acceptance.served import charts, tables
from inferaudit.acceptance.served.report import Served, ServedComparison
from inferaudit.acceptance.views.names import both_arms, subject_of
from inferaudit.acceptance.views.next_step import draft_length, next_step, other_advice
from inferaudit.acceptance.views.words import in_brackets, outcome
from inferaudit.stats.noise import differ
from inferaudit.text import count
from inferaudit.view import Block, Note, Section, Table, View, date_range

_CATEGORY_NOTE = Note("Categories are tested one by one: trust the overall line.")


def served_view(report: AcceptanceReport, served: Served) -> View:
    skipped = Table(("File", "Why"), ((file.path, file.reason.partition(". ")[0]) for file in served.skipped), 2, 0)
    last = [Section("Skipped", [skipped])] if skipped else []
    if (whole := report.overall) is None:
        remedy = "Restore those files, or remove the damaged lines."
        return View(subject_of(report), "No figures: the input has errors.", sections=last, next_step=[remedy])
    comparison = report.comparison if isinstance(report.comparison, ServedComparison) else None
    answer, *support = _sentences(report, served, whole, comparison)
    unread = f"Skipped: {count(len(served.skipped), 'file')} with no acceptance to read." if skipped else None
    table, sections = _table_and_sections(served, whole, comparison)
    return View(
        subject_of(report),
        answer,
        [*support, other_advice(report), " ".join(served.notes), both_arms(report.files), unread and Note(unread)],
        [*sections, *last],
        "bad" if any(engine.collapses for engine in served.engines) else "act",
        next_step=[next_step(report)],
        table=table,
        dates=date_range(charts.dated(period.time) for engine in served.engines for period in engine.periods),
        key_figures={
            "Speed against the baseline": f"{report.measured_speedup:.2f}x" if report.measured_speedup else None,
            "Tokens a round": _range_over_engines(served) or f"{whole.tokens_per_round:.2f}",
            "Baseline's tokens a round": f"{comparison.overall.baseline_tokens_per_round:.2f}" if comparison else None,
            "Best draft length": draft_length(report),
        },
        first_codes=("drafter_collapsed", "low_acceptance", "failed_answer"),
    )


def _sentences(
    report: AcceptanceReport, served: Served, whole: Bucket, comparison: ServedComparison | None
) -> Iterator[str]:
    """The most important first. The findings say when each collapse was."""
    yield from _collapse(served)
    baseline_collapsed = any(engine.collapses for engine in served.baseline_engines)
    if baseline_collapsed and not comparison:
        yield "The baseline's drafter collapsed, and there are no healthy periods to compare."
    if report.measured_speedup:
        yield _speed(report.measured_speedup)
    if comparison:
        yield _against_baseline(comparison, " while both are healthy" if baseline_collapsed else "")
        if baseline_collapsed:
            yield "The baseline's drafter collapsed, so only healthy periods are compared."
        if comparison.paired:
            yield f"It is paired with the baseline on {count(comparison.overall.questions or 0, 'question')}."
        else:
            yield "The baseline's traffic may differ, and that alone can change acceptance."
    yield from _rate(whole, served)


def _collapse(served: Served) -> Iterator[str]:
    collapsed = [engine for engine in served.engines if engine.collapses]
    if len(collapsed) > 1:
        yield f"The drafter collapsed or never worked on {len(collapsed):,} of {len(served.engines):,} engines."
    elif collapsed and (last := collapsed[0].collapses[-1]).tokens_per_round_before is None:
        yield f"The drafter of {collapsed[0].label} does not work."
    elif collapsed:
        ending = "recovered" if last.recovered else "did not recover"
        yield f"The drafter of {collapsed[0].label} collapsed, and {ending}."


def _speed(speedup: float) -> str:
    opening = "About as fast as" if not differ([speedup], [1]) else "Faster than" if speedup > 1 else "Slower than"
    return f"{opening} the baseline: {speedup:.2f}x its tokens a second, by the answers' wall times."


def _against_baseline(comparison: ServedComparison, when: str) -> str:
    overall = comparison.overall
    change = f"{overall.tokens_per_round:.2f} tokens a round against {overall.baseline_tokens_per_round:.2f}{when}"
    if overall.verdict == "unknown":
        return f"Whether it differs from the baseline is unknown: {change}, from too little data for an interval."
    delta = overall.tokens_per_round_delta
    opening = f"{outcome('real', delta).capitalize()} than" if overall.verdict == "real" else "No clear difference from"
    spread = in_brackets(overall.tokens_per_round_delta_interval, "+.2f")
    return f"{opening} the baseline: {change}, a change of {delta:+.2f}{spread}."


def _rate(whole: Bucket, served: Served) -> Iterator[str]:
    amount = count(whole.n, "reading" if served.rounds is None else "round")
    mean = f"a round gives {whole.tokens_per_round:.2f} tokens{in_brackets(whole.tokens_per_round_interval)}"
    if spread := _range_over_engines(served):
        yield f"As served, a round gives {spread} tokens on {len(served.engines):,} engines with mixed draft lengths."
        yield f"Taken together, {mean}, over {amount}."
    else:
        yield f"As served, {mean}, over {amount}."


def _range_over_engines(served: Served) -> str | None:
    """Where draft lengths differ, the mean describes none of the engines."""
    if len({engine.k for engine in served.engines if engine.k}) < 2:
        return None
    tokens = [engine.tokens_per_round for engine in served.engines]
    return f"{min(tokens):.2f} to {max(tokens):.2f}"


def _table_and_sections(
    served: Served, whole: Bucket, comparison: ServedComparison | None
) -> tuple[Table | None, list[Section]]:
    """The first table that has rows is that of the answer, and leaves its section."""
    engines, changes = (
        tables.by_engine(served),
        tables.against_baseline(comparison),
    )
    lengths, categories = tables.by_draft_length(whole), tables.by_category(served)
    engines_first = len(engines.rows) > 1 or any(engine.collapses for engine in served.engines)
    main = next(filter(None, (changes, engines if engines_first else None, categories, lengths, engines)), None)
    parts: dict[str, list[Block]] = {
        "Tokens a round, over time": [charts.over_time(served.engines), engines],
        "The baseline, over time": [charts.over_time(served.baseline_engines)],
        "By draft length": [charts.survival(whole) if lengths else None, lengths],
        "By category": [categories, _CATEGORY_NOTE if changes else None],
    }
    remaining = {title: [block for block in blocks if block and block is not main] for title, blocks in parts.items()}
    return main, [Section(title, blocks) for title, blocks in remaining.items() if blocks]
