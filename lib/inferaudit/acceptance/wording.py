"""Acceptance in plain words, for the terminal and the page."""

from inferaudit.acceptance.report import AcceptanceReport, Gate
from inferaudit.intervals import Interval

INVALID = "No figures: the dumps have errors."
CONVENTIONS = "Slot rates are marginal: earlier misses are ignored. Only slot 0 is comparable with live serving."
VERDICTS = {"real": "real", "within_noise": "within noise", "below_noise_floor": "below the gate's noise floor"}


def interval(spread: Interval | None, sign: str = "") -> str:
    return "no interval" if spread is None else f"{spread.low:{sign}.3f} to {spread.high:{sign}.3f}"


def headline(report: AcceptanceReport) -> str:
    if (whole := report.overall) is None:
        return INVALID
    return (
        f"Slot 0 is accepted at {whole.slots[0]:.3f} (95%: {interval(whole.slots_intervals[0])}) over {whole.n:,} "
        f"positions; a round gives {whole.tokens_per_round:.2f} tokens."
    )


def speedup(report: AcceptanceReport) -> str | None:
    if not (report.overall and (gains := report.overall.speedup)):
        return None
    listed = ", ".join(f"{gain:.2f}x with {length}" for length, gain in enumerate(gains, 1))
    best = f"Draft {gains.index(max(gains)) + 1}." if max(gains) > 1 else "Drafting does not pay."
    return f"Estimated speed-up at a draft cost of {report.draft_cost:g}: {listed} drafts. {best}"


def comparison(report: AcceptanceReport) -> str | None:
    if report.comparison is None:
        return None
    whole = report.comparison.overall
    return (
        f"Against the baseline, the difference in slot 0 is {VERDICTS[whole.verdict]}: {whole.slot0_delta:+.3f} "
        f"(95%: {interval(whole.slot0_delta_interval, '+')}; McNemar p = {whole.slot0_p_value:.2g}) on {whole.n:,} "
        f"paired rows. In the chain it is {VERDICTS[whole.chain_verdict]}: {whole.chain_delta:+.3f}."
    )


def gate(result: Gate) -> str:
    if not result.passed:
        return (
            f"Gate FAILED: {result.positions_diff:,} positions and {result.targets_diff:,} rows of targets depend "
            "on the chunk size. That is an offset bug: do not use these figures."
        )
    differing = f"{result.slots_diff:,} of {result.slots_all:,} draft slots differ"
    return f"Gate passed. Noise floor: {differing} ({result.noise_floor:.2%})."
