"""From merged scans to a bank's result."""

from __future__ import annotations

import numpy as np

from inferaudit.bank import ranges
from inferaudit.bank.pieces import Bank
from inferaudit.bank.report import BankResult, RankRange, RowRange
from inferaudit.bank.scan import Scan, Setup

_FAULTS = {
    "zero": "are all zero",
    "nonfinite": "hold NaN or infinity",
    "torn": "overlap a 4 KiB page of zeros (for sparse features, use --no-torn-check)",
    "off_norm": "do not have length 1",
}
_TOTALS = ("rows", "zero_rows", "nonfinite_rows", "absent_rows", "repair_rows", "missing_range_count", "files")


def judge(bank: Bank, scan: Scan, setup: Setup, max_fills: int | None) -> BankResult:
    counts, findings = scan.counts, bank.findings
    if not setup.rows and not findings.error_codes():
        findings.error("no_rows", "the bank has no rows", bank.name)
    for kind, fault in _FAULTS.items():
        if counts[kind]:
            findings.error(f"{kind}_rows", f"{counts[kind]:,} of {setup.rows:,} rows {fault}", bank.name)
    by_row, repair_rows = ranges.ranges_of(scan.by_row), sum(scan.bins.values())
    sizes = np.diff(ranges.bin_edges(setup.rows)).tolist()
    result = BankResult(
        bank=bank.name,
        rows=setup.rows,
        zero_rows=counts["zero"],
        complete=not repair_rows and not findings.error_codes(),
        nonfinite_rows=counts["nonfinite"],
        torn_rows=counts["torn"] if setup.torn else None,
        off_norm_rows=counts["off_norm"] if setup.unit_norm else None,
        absent_rows=counts["absent"],
        repair_rows=repair_rows,
        missing_ranges=[RowRange(start=start, stop=stop, rows=stop - start) for _, start, stop in by_row.listed],
        missing_range_count=by_row.count,
        width=bank.pieces[0].width if bank.pieces else None,
        dtype=bank.pieces[0].dtype if bank.pieces else None,
        files=len({piece.file.uri for piece in bank.pieces}),
        damage_by_row=[scan.bins[index] / size for index, size in enumerate(sizes)] if repair_rows else [],
    )
    if setup.lengths and setup.rows and scan.by_rank.groups[:, ranges.ROWS].sum() == setup.rows:
        if scan.by_rank.groups[0, ranges.LENGTH] < 1:
            message = "some lengths are below 1: if tokenising did not finish, the encoder's ranks will differ"
            findings.warn("lengths_unfinished", message, setup.lengths.path)
        _add_ranks(result, scan.by_rank, max_fills)
    return result


def _add_ranks(result: BankResult, summary: ranges.Runs, max_fills: int | None) -> None:
    found = ranges.ranges_of(summary)
    result.length_sorted_range_count = found.count
    if not found.count:
        return
    result.missing_ranges_length_sorted = [
        RankRange(start=start, stop=stop, rows=stop - start, token_length=length)
        for length, start, stop in found.listed
    ]
    result.fill_commands = [f"--fill-rows {start}:{stop}" for start, stop in ranges.fills(found, max_fills)]
    result.fill_command_hint = " ".join(f"--fill-rows {start}:{stop}" for start, stop in ranges.fills(found, None))
    result.damage_by_rank = ranges.damage_by_rank(summary, found)


def totals(name: str, results: list[BankResult]) -> BankResult:
    tested = {
        key: None if getattr(results[0], key) is None else sum(getattr(result, key) for result in results)
        for key in ("torn_rows", "off_norm_rows")
    }
    sums = {key: sum(getattr(result, key) for result in results) for key in _TOTALS}
    return BankResult.model_validate({"bank": name, "complete": all(r.complete for r in results), **sums, **tested})
