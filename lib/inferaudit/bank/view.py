"""A bank scan's answer, the repairs to run, and a map of the damage."""

from __future__ import annotations

from collections.abc import Sequence

from rich.filesize import decimal

from inferaudit.bank.report import BankReport, BankResult, Check
from inferaudit.bank.views import charts, repairs
from inferaudit.text import count, listed
from inferaudit.view import MAX_ROWS, MAX_SECTIONS, Block, Choice, Note, Section, Table, View, more

_MAX_NAMES = 10
_FIRST_CODES = ("looks_padded", "possibly_repeated_ids", "unequal_companions", "shared_openings", "lengths_unfinished")
_MORE_RANGES = Note("The JSON report has the rest.")
_RANKS = "Ranks count rows from the shortest text to the longest, the order in which they are encoded."


def view(report: BankReport) -> View:
    if report.check:
        return _check_view(report, report.check)
    results = sorted(report.banks or [report], key=lambda result: result.complete)
    ranks = repairs.ranks_to_repair(report)
    return View(
        report.bank,
        _verdict(report),
        [*_about_manifest(report), _what_was_read(report), *_about(report), Note(_RANKS) if ranks else None],
        _sections(report, results),
        "good",
        next_step=_next_step(report),
        table=ranks or repairs.damaged_files(report) or _bank_table(report.banks),
        key_figures={
            "Rows": f"{report.rows:,}",
            "Rows to repair": f"{report.repair_rows:,}" if report.repair_rows or report.complete else None,
            "Files": f"{report.files:,}",
            "Width": f"{report.width:,}" if report.width else None,
        },
        first_codes=_FIRST_CODES,
    )


def _next_step(report: BankReport) -> list[Block]:
    if report.complete:
        return ["Nothing to do: no row needs repair."]
    if report.fill_commands:
        return repairs.fill_step(report.fill_commands)
    if not report.repairs:
        return ["Mend what the errors name, from a copy or by writing it again. Then scan again."]
    return [
        "Write the damaged rows again, or restore their files from a copy. Then scan again.",
        Note("--verbose and the page have the ranges to copy."),
    ]


def _about_manifest(report: BankReport) -> list[Block]:
    blocks: list[Block] = []
    if report.manifest_updated or report.certificate_withdrawn:
        blocks.append("The manifest is certified." if report.complete else "The manifest now says complete: false.")
    if report.bytes_trusted:
        blocks.append("No manifest is certified on trust: a memory map can change a file without a trace.")
    return blocks


def _about(result: BankResult) -> list[Block]:
    files = count(result.files, "file")
    if isinstance(result, BankReport) and result.banks:
        return [f"There are {len(result.banks):,} banks, with {result.rows:,} rows in {files}."]
    shape = f"The bank is {result.rows:,} x {result.width or 0:,} {result.dtype} in {files}."
    ids = f" Ids were checked for repeats: {result.id_column}." if result.id_column else ""
    return [(shape if result.width else "No row could be read.") + ids]


def _bank_table(results: Sequence[BankResult]) -> Table:
    rows = (
        (result.bank, "yes" if result.complete else "no", f"{result.repair_rows:,}", f"{result.rows:,}")
        for result in sorted(results, key=lambda result: result.complete)
    )
    return Table(("Bank", "Complete", "To repair", "Rows"), rows, text_columns=2, paths=0)


def _sections(report: BankReport, results: Sequence[BankResult]) -> list[Section]:
    if not report.banks:
        return [
            Section("Where the damage is", charts.damage_maps(report)),
            Section("All ranges to repair", repairs.ranges_to_copy(report)),
        ]
    options = [
        Section(
            result.bank,
            [_verdict(result), *_about(result), *charts.damage_maps(result), repairs.ranks_to_repair(result)],
        )
        for result in results[:MAX_SECTIONS]
    ]
    is_in_answer = not repairs.damaged_files(report)
    ranges = [block for result in results if result.repairs for block in repairs.ranges_to_copy(result)]
    return [
        Section("Each bank", [Choice("Bank", options), more(len(results) - MAX_SECTIONS, "banks")]),
        Section("All banks", [None if is_in_answer else _bank_table(results)]),
        Section("All ranges to repair", [*ranges[:MAX_ROWS], _MORE_RANGES if len(ranges) > MAX_ROWS else None]),
    ]


def _check_view(report: BankReport, check: Check) -> View:
    caveat = "No row was read. A write through a memory map can leave a file's size and times alone."
    rows = ((name, kind) for kind, names in _by_kind(check).items() for name in names)
    return View(
        report.bank,
        check_answer(check),
        [caveat if report.complete and not check.exact else None],
        tone="good",
        next_step=["Nothing to do." if report.complete else "Scan the bank again, with --output for a new report."],
        table=Table(("File", "Since it passed"), rows, text_columns=2),
    )


def check_answer(check: Check) -> str:
    if not check.passed:
        return "Not certified: the bank did not pass in that report."
    if not check.has_file_list:
        return "Not certified: that report lists no files. It is from an earlier release, or from --check."
    if kinds := [f"{count(len(names), 'file')} {kind}" for kind, names in _by_kind(check).items() if names]:
        return f"Not the bank that passed: {', '.join(kinds)}."
    return "Unchanged: the bank has the same files, sizes and versions as when it passed."


def changes(check: Check) -> list[str]:
    return [f"{kind.capitalize()}: {listed(names, _MAX_NAMES)}" for kind, names in _by_kind(check).items() if names]


def _by_kind(check: Check) -> dict[str, list[str]]:
    return {"added": check.added, "removed": check.removed, "changed": check.changed}


def answer(report: BankReport) -> str:
    """One line to go with the JSON."""
    return " ".join(filter(None, (_verdict(report), _what_was_read(report))))


def _what_was_read(report: BankReport) -> str | None:
    if not report.bytes_reused:
        return None
    parts = {
        "read": report.bytes_read or 0,
        "unchanged since an earlier scan": report.bytes_reused - report.bytes_trusted,
        "trusted to be unchanged": report.bytes_trusted,
    }
    return ", ".join(f"{decimal(size)} {how}" for how, size in parts.items() if size or how == "read") + "."


def _verdict(result: BankResult) -> str:
    if result.complete and isinstance(result, BankReport) and result.bytes_reused:
        return f"Complete: none of {result.rows:,} rows needs repair."
    if result.complete:
        return f"Complete: all {result.rows:,} rows were read, and none needs repair."
    if not result.repair_rows:
        return "Not complete: rows or files are missing or unreadable."
    kinds = {
        "zero": result.zero_rows,
        "non-finite": result.nonfinite_rows,
        "torn": result.torn_rows,
        "not of unit length": result.off_norm_rows,
        "partly written": result.partial_rows,
        "repeated": result.repeated_rows,
        "with a repeated id": result.repeated_id_rows,
        "not matching their token ids": result.token_mismatch_rows,
        "null": result.null_rows,
        "of another width": result.other_width_rows,
        "cut off or unreadable": result.absent_rows,
        "missing": result.missing_rows,
    }
    detail = ", ".join(f"{rows:,} {kind}" for kind, rows in kinds.items() if rows)
    return f"Not complete: {result.repair_rows:,} of {result.rows + result.missing_rows:,} rows need repair ({detail})."
