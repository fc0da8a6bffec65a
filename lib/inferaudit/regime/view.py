"""A sweep in plain words: the best config and the flags to copy, and then each workload and load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.regime import ranking
from inferaudit.regime.report import ConfigResult, RegimeReport
from inferaudit.regime.views import basis, capacity, charts, queueing, tables
from inferaudit.regime.views.answer import Headline, answer_of
from inferaudit.regime.views.names import (
    FIGURES,
    UNITS,
    amount,
    config_name,
    duration,
    full_name,
    latency_name,
    load_name,
    main_workload,
    pairs,
    rate,
    rivals_of,
    traffic,
)
from inferaudit.regime.views.tradeoffs import about_load
from inferaudit.split import grouped
from inferaudit.text import count
from inferaudit.view import MAX_ROWS, MAX_SECTIONS, Block, Choice, Note, Section, Table, View, date_range, more

_FIRST_CODES = (
    *("all_failed", "high_failure_rate", "run_left_out", "server_failed_to_start"),
    *("slo_not_applied", "limits_unknown", "cold_start", "unequal_work"),
)
ConfigsById = dict[str, ConfigResult]


def view(report: RegimeReport) -> View:
    dates = date_range(run.date for run in report.runs)
    if report.sanity.red_flags:
        return _damaged(report, dates)
    report = ranking.with_comparisons(report, {})
    by_id = {config.config_id: config for config in report.configs}
    answer, main = answer_of(report), main_workload(report)
    by_load = [_loads_held(report), _loads(report, answer.config)]
    return View(
        report.run_root,
        answer.sentence,
        basis.paragraphs(report, answer),
        [
            *(by_load if answer.by_load_held else by_load[::-1]),
            Section(
                "The best config for each workload", [_workloads(report, by_id)] if len(report.workloads) > 1 else []
            ),
            Section("The best config at each load", _all_loads(report, by_id) if len(report.loads) > 1 else []),
            Section("Where raising a limit did not pay", list(_unpaid_raises(report, by_id))),
            *queueing.sections(report),
            _read(report),
        ],
        next_step=answer.next_step,
        table=_main_table(report, answer, by_id),
        model=main.model if main else None,
        dates=dates,
        key_figures=_key_figures(report, answer),
        first_codes=_FIRST_CODES,
    )


def _damaged(report: RegimeReport, dates: str | None) -> View:
    """Show the errors of damaged streams first, since they also fail the checks of the runs in them."""
    streams = {stream.stream for stream in report.streams}
    errors = [finding for finding in report.findings if finding.severity == "error"]
    checks = ", ".join(name.replace("_", " ") for name in report.sanity.red_flags)
    return View(
        report.run_root,
        "No recommendation: the data failed the audit.",
        [] if errors else [f"These checks failed: {checks}."],
        [_read(report)],
        next_step=[
            "Restore the damaged or missing files from a copy, or run those configs again. Then repeat the audit."
        ],
        dates=dates,
        first_codes={error.code for error in errors if error.path in streams},
    )


def _main_table(report: RegimeReport, answer: Headline, by_id: ConfigsById) -> Table | None:
    if answer.by_load_held:
        return capacity.table(report, capacity.curves_of(report, main_workload(report)))
    if not answer.config and len(report.workloads) > 1:
        return _workloads(report, by_id)
    return (
        tables.of_configs(report, rivals_of(report, answer.config or report.configs[0]), answer.config)
        if by_id
        else None
    )


def _key_figures(report: RegimeReport, answer: Headline) -> dict[str, str | None]:
    if answer.by_load_held:
        return capacity.key_figures(report)
    if not (config := answer.config):
        return {}
    figures: dict[str, str | None] = {FIGURES[report.objective].capitalize(): rate(report, config.objective_value)}
    for key in tables.main_latencies(report, [config])[:2]:
        figures[latency_name(key)] = duration(config.latencies_ms[key])
    return figures


def _one_or_choice(label: str, options: Sequence[Section]) -> list[Block]:
    if len(options) == 1:
        return list(options[0].blocks)
    return (
        [Choice(label, options[:MAX_SECTIONS]), more(len(options) - MAX_SECTIONS, f"{label.lower()}s")]
        if options
        else []
    )


def _loads_held(report: RegimeReport) -> Section:
    main = main_workload(report)
    options = [
        Section(workload.name, [charts.over_loads(report, curves), *capacity.details(report, curves)])
        for workload in sorted(report.workloads, key=lambda workload: workload is not main)[:MAX_SECTIONS]
        if (curves := capacity.curves_of(report, workload))
    ]
    scope = f", for {options[0].title}" if len(options) == 1 and len(report.workloads) > 1 else ""
    return Section(f"The highest load within the SLO{scope}", _one_or_choice("Workload", options))


def _loads(report: RegimeReport, leader: ConfigResult | None) -> Section:
    """Show the load that the answer is about, and then the others of its workload, from the heaviest down."""
    by_id = {config.config_id: config for config in report.configs}
    first = [by_id[name] for load in report.loads[::-1] if (name := load.best or load.nearest_to_slo)]
    ordered = [*([leader] if leader else []), *first, *report.configs]
    ordered.sort(key=lambda config: bool(leader) and config.workload != (leader and leader.workload))
    loads = [
        alike[0] for alike in grouped(ordered, lambda config: (config.workload, *traffic(config).items())).values()
    ]
    options = [_load(report, config, leader) for config in loads[:MAX_SECTIONS]]
    return Section("Configs and changes", [*_one_or_choice("Load", options), more(len(loads) - MAX_SECTIONS, "loads")])


def _load(report: RegimeReport, member: ConfigResult, leader: ConfigResult | None) -> Section:
    """Show `member` and its rivals."""
    rivals = rivals_of(report, member)
    ordered = tables.best_first(report, rivals, leader)
    best = None if ranking.why_not_ranked(ordered[0], report.slo) else ordered[0]
    result = next(load for load in report.loads if load.load == ordered[0].load)
    alike = [config for config in rivals if config.load == result.load]
    workload = [report.workloads[member.workload - 1].name] if len(report.workloads) > 1 else []
    blocks: list[Block] = [
        *charts.at_load(report, rivals, best),
        *about_load(report, result, alike),
        tables.of_configs(report, rivals, ordered[0]),
        more(len(rivals) - MAX_ROWS, "configs"),
        tables.of_changes(report, rivals),
    ]
    return Section(", ".join([*pairs(traffic(member)), *workload]) or "no stated load", blocks)


def _workloads(report: RegimeReport, by_id: ConfigsById) -> Table:
    rows = (
        (
            workload.name,
            amount(report, best.objective_value) if (best := by_id.get(workload.best or "")) else None,
            capacity.held_by_best(report, workload) or (full_name(report, best) if best else "none is best"),
        )
        for workload in report.workloads[:MAX_ROWS]
    )
    return Table(("Workload", UNITS[report.objective], "Best"), rows, (0, 2)).without_empty_columns()


def _all_loads(report: RegimeReport, by_id: ConfigsById) -> list[Block]:
    rows = [
        (
            load_name(report, load.load),
            amount(report, by_id[load.best].objective_value),
            *(config_name(report, by_id[name]) for name in (load.best, load.smallest_within_margin or load.best)),
        )
        for load in report.loads[::-1][:MAX_ROWS]
        if load.best
    ]
    smallest = f"Smallest within {report.gates.minimum_relative_winner_margin:.0%}"
    table = Table(("Load", UNITS[report.objective], "Best", smallest), rows, (0, 2, 3))
    return [table, more(len(report.loads) - MAX_ROWS, "loads")]


def _unpaid_raises(report: RegimeReport, by_id: ConfigsById) -> Iterator[str]:
    audit, figure, margin = (
        report.decision_audit,
        FIGURES[report.objective],
        report.gates.minimum_relative_winner_margin,
    )
    kept = [regime for regime in audit.regimes.values() if regime.recommendation == "keep"]
    for regime in kept[:MAX_SECTIONS]:
        name = full_name(report, by_id[regime.source])
        yield f"From {name}, raising a limit did not add {margin:.0%} {figure} in every repeat."
    if report.changes and not kept and not any(change.paid for change in report.changes):
        yield f"No single raise of a limit reliably added {margin:.0%} {figure}."
    if audit.misleading_regimes:
        names = ", ".join(audit.misleading_regimes[:MAX_SECTIONS])
        gain = f"gained nothing (under {margin:.0%})"
        yield f"A limit binds, but raising it {gain}, in {audit.misleading_count} of the regimes: {names}."
    if len(report.configs) > 1 and not report.changes:
        yield "No two configs differ in one limit alone, so no change can be judged."


def _read(report: RegimeReport) -> Section:
    amounts = {
        "run": len(report.runs),
        "stream": len(report.streams),
        "step": sum(stream.records for stream in report.streams),
        "server log": len({log.path for log in report.logs}),
    }
    read = ", ".join(count(number, noun) for noun, number in amounts.items() if number or noun == "run")
    skipped = (
        f" Skipped {count(len(report.skipped), 'other file')}: the JSON report says why." if report.skipped else ""
    )
    return Section("Input", [Note(f"Read {read}.{skipped}")])
