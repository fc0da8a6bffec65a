"""A bank's result in plain words, for the terminal and the page."""

from inferaudit.bank.report import BankResult


def answer(result: BankResult) -> str:
    if result.complete:
        return f"Complete: all {result.rows:,} rows were read, and none needs repair."
    if not result.repair_rows:
        return "Not complete: see the findings."
    kinds = {
        "zero": result.zero_rows,
        "non-finite": result.nonfinite_rows,
        "torn": result.torn_rows,
        "not of unit length": result.off_norm_rows,
        "past the end of a file": result.absent_rows,
    }
    detail = ", ".join(f"{rows:,} {kind}" for kind, rows in kinds.items() if rows)
    return f"Not complete: {result.repair_rows:,} of {result.rows:,} rows need repair ({detail})."
