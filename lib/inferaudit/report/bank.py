"""The page of a bank scan."""

from __future__ import annotations

import numpy as np

from inferaudit.bank import wording
from inferaudit.bank.report import BankReport, BankResult
from inferaudit.report import plots
from inferaudit.report.page import MAX_ROWS, MAX_SECTIONS, Page, Section, grid, more


def page(report: BankReport) -> Page:
    results = sorted(report.banks or [report], key=lambda result: result.complete)
    advice, commands = [], report.fill_commands
    if commands:
        advice.append("Run the encoder once with each of these, then scan again:")
    if len(commands) > MAX_ROWS:
        advice.insert(0, f"These are {MAX_ROWS} of {len(commands):,} commands. Merge them with --max-fills N.")
    if report.manifest_updated or report.certificate_withdrawn:
        advice.insert(
            0, "The manifest is certified." if report.manifest_updated else "The manifest now says complete: false."
        )
    advice += more(len(results) - MAX_SECTIONS, "banks")
    sections = [_section(result, bool(report.banks)) for result in results[:MAX_SECTIONS]]
    return Page(
        "bank",
        report.bank,
        "good" if report.complete else "bad",
        wording.answer(report),
        advice,
        commands[:MAX_ROWS],
        sections,
    )


def _section(result: BankResult, among_others: bool) -> Section:
    shape = (
        f"{result.rows:,} rows of {result.width:,} {result.dtype} values." if result.width else "No row could be read."
    )
    text = [f"{shape} {wording.answer(result)}" if among_others else shape]
    if result.damage_by_rank:
        text.append("The encoder works through rows by length, so one gap in its order is scattered across the file.")
    ranks = grid(
        ("Ranks to repair", "Rows", "Tokens in the first"),
        ((f"{r.start}:{r.stop}", f"{r.rows:,}", r.token_length) for r in result.missing_ranges_length_sorted),
    )
    rows = grid(("Rows to repair", "Rows"), ((f"{r.start}:{r.stop}", f"{r.rows:,}") for r in result.missing_ranges))
    commands = result.fill_commands[:MAX_ROWS] if among_others else []
    return Section(result.bank, text, [_map(result)] if result.rows else [], [ranks if ranks.rows else rows], commands)


def _map(result: BankResult) -> str:
    maps = {"row, in file order": result.damage_by_row or [0.0]}
    if result.damage_by_rank:
        maps["rank, in encoding order"] = result.damage_by_rank
    figure, panels = plots.canvas(len(maps), height=1.9 * len(maps))
    for axes, (name, shares) in zip(panels, maps.items(), strict=True):
        edges = np.linspace(0, result.rows, len(shares) + 1)
        axes.stairs(100 * np.array(shares), edges, fill=True, color=plots.RED)
        damaged = np.flatnonzero(shares)  # one bad row in a million must still show
        axes.plot((edges[damaged] + edges[damaged + 1]) / 2, np.full(len(damaged), -5), "|", color=plots.INK, ms=4)
        axes.set(xlim=(0, result.rows), ylim=(-10, 100), xlabel=name, ylabel="% to repair", facecolor="#f4f6f9")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    return plots.svg(figure)
