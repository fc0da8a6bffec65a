"""`inferaudit acceptance`: its terminal output."""

from inferaudit.acceptance import wording
from inferaudit.acceptance.report import AcceptanceReport, Bucket, Comparison
from inferaudit.acceptance.table import engine_table
from inferaudit.cli import terminal
from inferaudit.cli.terminal import say


def show(report: AcceptanceReport) -> None:
    if report.overall:
        print(engine_table(report))
        say()
    say(wording.headline(report), "bold")
    if report.gate:
        say(wording.gate(report.gate), "" if report.gate.passed else "bold red")
    if report.overall:
        say(wording.CONVENTIONS)
        say()
        _conventions(report.overall)
    if speedup := wording.speedup(report):
        say(speedup)
    if report.comparison:
        say()
        say(wording.comparison(report) or "", "bold")
        _differences(report.comparison)
    terminal.findings(report.findings, report.finding_counts)


def _conventions(whole: Bucket) -> None:
    rates = zip(whole.slots, whole.survival, whole.conditional, strict=True)
    rows = ([str(slot), *(None if rate is None else f"{rate:.3f}" for rate in own)] for slot, own in enumerate(rates))
    terminal.table(("Slot", "Marginal", "Survival (vLLM)", "Conditional (EAGLE)"), rows)


def _differences(comparison: Comparison) -> None:
    rows = (
        (
            own.label,
            f"{own.n:,}",
            f"{own.slot0_delta:+.3f}",
            wording.interval(own.slot0_delta_interval, "+"),
            f"{own.slot0_p_value:.2g}",
            f"{own.chain_delta:+.3f}",
            f"{own.target_agreement:.0%}",
            {"real": "real", "within_noise": "noise", "below_noise_floor": "floor"}[own.verdict],
        )
        for own in comparison.buckets
    )
    terminal.table(("Depth", "n", "Slot 0", "95%", "p", "Chain", "Agree", ""), rows)
    say("Agree is the share of equal targets. Buckets are not corrected for being many: trust the overall line.", "dim")
