"""From merged scans to a bank's result."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from inferaudit.bank.checks import ranges
from inferaudit.bank.reading.pieces import Bank
from inferaudit.bank.report import BankResult, RankRange, Repair, RowRange
from inferaudit.bank.scan import ScanOptions, ScanSummary
from inferaudit.text import common_folder, count

_FAULTS = {
    "zero": "are all zero",
    "nonfinite": "hold NaN or infinity",
    "torn": "overlap a 4 KiB page of zeros (for sparse features, use --no-torn-check)",
    "off_norm": "do not have length 1",
    "partial": "were only partly written: they end in zeros where the other rows do not",
    "repeated": "are copies of other rows: {example} (if the corpus itself repeats so, use --no-repeats)",
    "null": "are null or hold a null",
    "other_width": "have another width than the bank",
    "repeated_id": "have the id of an earlier row (if ids may repeat, use --id-column none)",
    "token_mismatch": "are of samples that do not have a vector for each token id",
}
_TOTALS = (
    *(
        f"{kind}_rows"
        for kind in ("zero", "nonfinite", "absent", "missing", "partial", "null", "other_width", "repair")
    ),
    *("repeated_id_rows", "token_mismatch_rows"),
    *("rows", "missing_range_count", "files"),
)
_ZERO_VECTORS = "are samples that were only partly written (if their zero vectors are padding, use --padded)"
_FILES_NAMED = 3
_HOLES = "have zeros before their last token: a whole token, or a 4 KiB page"


def judge(bank: Bank, scan: ScanSummary, setup: ScanOptions, max_fills: int | None) -> BankResult:
    counts, findings, rows = scan.counts, bank.findings, bank.rows
    by_row, repair_rows = ranges.ranges_of(scan.by_row), sum(scan.bins.values())
    repairs = list(_repairs(bank, by_row))
    _add_findings(bank, scan, setup, _files_to_repair(bank, repairs))
    sizes = np.diff(ranges.bin_edges(rows)).tolist()
    result = BankResult(
        bank=bank.name,
        rows=rows,
        zero_rows=counts["zero"],
        complete=not repair_rows and not findings.error_codes(),
        nonfinite_rows=counts["nonfinite"],
        torn_rows=counts["torn"] if setup.torn or setup.padded else None,
        off_norm_rows=counts["off_norm"] if setup.unit_norm else None,
        absent_rows=counts["absent"],
        partial_rows=counts["partial"],
        repeated_rows=counts["repeated"] if setup.repeats else None,
        null_rows=counts["null"],
        other_width_rows=counts["other_width"],
        repeated_id_rows=counts["repeated_id"],
        token_mismatch_rows=counts["token_mismatch"],
        id_column=bank.id_column,
        repair_rows=repair_rows,
        repairs=repairs,
        missing_ranges=[RowRange(start=start, stop=stop, rows=stop - start) for _, start, stop in by_row.listed],
        missing_range_count=by_row.count,
        width=bank.pieces[0].vector_width if bank.pieces else None,
        dtype=bank.pieces[0].dtype if bank.pieces else None,
        files=len({piece.file.uri for piece in bank.pieces}),
        damage_by_row=[scan.bins[index] / size for index, size in enumerate(sizes)] if repair_rows else [],
    )
    _add_missing(result, bank)
    if setup.lengths and rows and scan.by_rank.groups[:, ranges.ROWS].sum() == rows:
        if scan.by_rank.groups[0, ranges.LENGTH] < 1:
            message = "some lengths are below 1: if tokenising did not finish, the ranks to repair may be wrong"
            findings.warn("lengths_unfinished", message, setup.lengths.path)
        _add_ranks(result, scan.by_rank, max_fills)
    return result


def _add_findings(bank: Bank, scan: ScanSummary, setup: ScanOptions, damaged_files: str | None) -> None:
    counts, findings, rows = scan.counts, bank.findings, bank.rows
    if not rows and not findings.error_codes():
        findings.error("no_rows", "the bank has no rows", bank.name)
    of_samples = any(piece.vectors for piece in bank.pieces)
    wording = _FAULTS | ({"torn": _HOLES} if setup.padded else {}) | ({"partial": _ZERO_VECTORS} if of_samples else {})
    is_only_fault = sum(bool(counts[kind]) for kind in (*wording, "absent")) == 1
    which = "They" if is_only_fault else "Rows with this or another fault"
    where = f". {which} are in {damaged_files}" if damaged_files else ""
    for kind, fault in wording.items():
        if counts[kind]:
            message = f"{counts[kind]:,} of {rows:,} rows {fault.format(example=scan.repeat_example)}{where}"
            findings.error(f"{kind}_rows", message, bank.name)
    if counts["absent"] and not {"cut_file", "size_mismatch", "missing_file"} & set(findings.error_codes()):
        message = f"{counts['absent']:,} of {rows:,} rows are in chunks that are lost or cannot be decoded"
        findings.error("unreadable_rows", message, bank.name)
    if not setup.padded and counts["padded"] >= max(2, (counts["torn"] + counts["partial"]) / 2) and counts["torn"]:
        message = f"{counts['padded']:,} rows end in zero tokens. If that is padding, scan again with --padded."
        findings.warn("looks_padded", message, bank.name)


def _files_to_repair(bank: Bank, repairs: list[Repair]) -> str | None:
    """Name the first few, if the bank has several files."""
    paths = list(dict.fromkeys(repair.path for repair in repairs if repair.exact))
    if not paths or len(all_paths := {piece.file.path for piece in bank.pieces}) == 1:
        return None
    folder = common_folder(all_paths)
    named = ", ".join(path.removeprefix(f"{folder}/") for path in paths[:_FILES_NAMED])
    others = f" and {count(len(paths) - _FILES_NAMED, 'more file')}" if len(paths) > _FILES_NAMED else ""
    return named + others + ("" if repairs[-1].exact else ", and perhaps in later ones")


def _add_missing(result: BankResult, bank: Bank) -> None:
    result.missing_rows = bank.missing_rows
    result.repair_rows += bank.missing_rows
    if not bank.missing_at_end:
        return
    start, stop, listed = result.rows, result.rows + bank.missing_rows, result.missing_ranges
    if listed and listed[-1].stop == start:
        start = listed.pop().start
        result.missing_range_count -= 1
    if len(listed) < ranges.MAX_RANGES:
        listed.append(RowRange(start=start, stop=stop, rows=stop - start))
    result.missing_range_count += 1


def _repairs(bank: Bank, by_row: ranges.Ranges) -> Iterator[Repair]:
    """Cut the ranges at the borders between files."""
    spans = [(start, stop, True) for _, start, stop in by_row.listed] + ([(*by_row.rest, False)] if by_row.rest else [])
    rows_by_path: Counter[str] = Counter()
    for piece in bank.pieces if spans else ():  # a file's pieces are consecutive
        rows_by_path[piece.file.path] += piece.rows
    paths, ends = list(rows_by_path), list(accumulate(rows_by_path.values()))
    for start, stop, exact in spans:
        for place in range(bisect_right(ends, start), bisect_left(ends, stop) + 1):
            first = ends[place] - rows_by_path[paths[place]]
            low, high = max(start, first) - first, min(stop, ends[place]) - first
            yield Repair(path=paths[place], start=low, stop=high, rows=high - low, exact=exact)


def _add_ranks(result: BankResult, summary: ranges.BadRuns, max_fills: int | None) -> None:
    by_rank = ranges.ranges_of(summary)
    result.length_sorted_range_count = by_rank.count
    if not by_rank.count:
        return
    result.missing_ranges_length_sorted = [
        RankRange(start=start, stop=stop, rows=stop - start, token_length=length)
        for length, start, stop in by_rank.listed
    ]
    result.fill_commands = [f"--fill-rows {start}:{stop}" for start, stop in ranges.fills(by_rank, max_fills)]
    result.fill_command_hint = " ".join(f"--fill-rows {start}:{stop}" for start, stop in ranges.fills(by_rank, None))
    result.damage_by_rank = ranges.damage_by_rank(summary, by_rank)


def totals(name: str, results: list[BankResult]) -> BankResult:
    tested = {
        key: None if getattr(results[0], key) is None else sum(getattr(result, key) for result in results)
        for key in ("torn_rows", "off_norm_rows", "repeated_rows")
    }
    sums = {key: sum(getattr(result, key) for result in results) for key in _TOTALS}
    whole = {"bank": name, "complete": all(result.complete for result in results)}
    repairs = [repair for result in results for repair in result.repairs]
    return BankResult.model_validate({**whole, **sums, **tested, "repairs": repairs})
