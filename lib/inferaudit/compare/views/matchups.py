"""The matchups in plain words: which config leads at which load, and by how much."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from inferaudit.compare.capacity.view import load_effect
from inferaudit.compare.report import CompareReport, Group
from inferaudit.compare.views.answer import (
    Answer,
    Columns,
    heading,
    in_order,
    is_by_concurrency,
    listed,
    table_of,
    workload_name,
)
from inferaudit.compare.views.charts import matchup_chart
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.runs.groups.names import LOADS, load_name
from inferaudit.runs.report import Matchup
from inferaudit.split import split_by
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.text import count, number
from inferaudit.view import Block, Table

_MAX_NAMED, _MAX_LOAD_COLUMNS, _MAX_OTHER_WORKLOADS = 3, 4, 2
_LATENCIES = ("ttft_p99_ms", "ttft_p95_ms", "e2e_p50_ms", "e2e_mean_ms", "ttft_p50_ms", "ttft_mean_ms")
_CLEAR_LATENCY_GAP = 1.1
_PLACE_OF_TABLE_NOTE = 3  # early enough to stay on a full screen


def matchup_answer(report: CompareReport) -> Answer:
    """Answer for the workload that has the most rivals."""
    matchups, groups = _contests(report)[0], {group.label: group for group in report.groups}
    top, (sentence, *elsewhere) = _deciding(matchups), contest_sentences(report)
    basis = [*_on_other_terms(matchups, groups), *_latency_in_tie(top, groups), *_at_other_loads(matchups, top)]
    basis += [*load_effect(report, top.workload), *elsewhere[:_MAX_OTHER_WORKLOADS]]
    basis.insert(min(len(basis), _PLACE_OF_TABLE_NOTE), _about_table(report, matchups))
    first = next(iter(_leaders(top)), None)
    key_figures = {
        f"Best{_at(top)}": first and _value(top, first),
        "Lead": f"{top.lead:.0%}" if top.winner and top.lead else "a tie" if top.tied else None,
        "Configs": f"{len(_configs(matchups)):,}",
    }
    table = _by_load(matchups) if len(matchups) > 1 else _at_one_load(top)
    return Answer(sentence, basis, table, key_figures, top.workload)


def _about_table(report: CompareReport, matchups: Sequence[Matchup]) -> str:
    top = _deciding(matchups)
    contested = len({matchup.workload for matchup in report.matchups})
    scope = f", for the first of {contested:,} workloads that have rivals" if contested > 1 else ""
    reasons = "; ".join(dict.fromkeys(why for matchup in matchups for why in matchup.set_aside.values()))
    starred = f" A * marks a group that is set aside: {reasons}." if len(matchups) > 1 and reasons else ""
    unit = unit_of(top.figure) + ", by concurrency" * is_by_concurrency(matchups)
    return f"The table has medians of {figure_name(top.figure)} in {unit}{scope}.{starred}"


def contest_sentences(report: CompareReport) -> list[str]:
    """Say who leads in each workload that has rivals."""
    if len(report.workloads) <= 1:
        return [_as_sentence(_who_leads(matchups)) for matchups in _contests(report)]
    return [f"{workload_name(report, matchups[0].workload)}: {_who_leads(matchups)}" for matchups in _contests(report)]


def _as_sentence(words: str) -> str:
    """Capitalise the first word, unless it is a config's name."""
    return re.sub("^(the best|no config) ", lambda start: start[0].capitalize(), words)


def matchup_blocks(report: CompareReport, workload: int) -> list[Block]:
    if not (matchups := [matchup for matchup in report.matchups if matchup.workload == workload]):
        return []
    alike = [matchup for matchup in matchups if matchup.figure == _deciding(matchups).figure]
    chart = matchup_chart(report, alike, _configs(alike))
    table = _winners(matchups) if len(matchups) > 1 else _at_one_load(matchups[0])
    return [_as_sentence(_who_leads(matchups)), chart, table]


def _contests(report: CompareReport) -> list[list[Matchup]]:
    contests = split_by(report.matchups, lambda matchup: matchup.workload)
    return sorted(contests, key=lambda matchups: (-len({name for m in matchups for name in m.configs}), -len(matchups)))


def _deciding(matchups: Sequence[Matchup]) -> Matchup:
    """Return the matchup at the highest load where the leader had a rival that was not set aside."""
    return max(reversed(matchups), key=lambda matchup: bool(matchup.tied or matchup.runner_up))


def _configs(matchups: Sequence[Matchup]) -> list[str]:
    """Return the configs in their order at the deciding load."""
    ordered = (_deciding(matchups), *reversed(matchups))
    return list(dict.fromkeys(m.config_of(label) for m in ordered for label in in_order(m)))


def _leaders(matchup: Matchup) -> list[str]:
    return [matchup.winner] if matchup.winner else matchup.tied


def _leading_configs(matchup: Matchup) -> list[str]:
    return sorted(set(map(matchup.config_of, _leaders(matchup))))


def _who(matchup: Matchup) -> str:
    names = _leading_configs(matchup)
    return listed(names) if len(names) <= _MAX_NAMED else count(len(names), "config")


def _value(matchup: Matchup, label: str) -> str:
    value = f"{number(matchup.median_of(label))} {unit_of(matchup.figure)}"
    return f"{value} of {figure_name(matchup.figure)}" if matchup.figure.endswith("_ms") else value


def _who_leads(matchups: Sequence[Matchup]) -> str:
    """Say who leads at the deciding load and, if they ran at the lowest and lost, who leads there."""
    decided = [matchup for matchup in matchups if _leaders(matchup)]
    if not decided:
        return f"no config is shown to lead{_at(matchups[-1])}."
    top = _deciding(decided)
    if len(decided) > 1 and all(matchup.tied for matchup in decided):
        low, high = (_value(matchup, matchup.tied[0]) for matchup in (decided[0], top))
        who = _who(top) if len({_who(matchup) for matchup in decided}) == 1 else "the best configs"
        return f"{who} tie at {_loads(decided)}, within noise, as they go from {low} to {high}."
    clause = _clause([matchup for matchup in decided if _leading_configs(matchup) == _leading_configs(top)], top)
    lowest, leaders = decided[0], set(_leading_configs(top))
    if leaders.intersection(lowest.configs) and leaders.isdisjoint(_leading_configs(lowest)):
        return f"{clause}, but {_who(lowest)} {'lead' if lowest.tied else 'leads'}{_at(lowest)}."
    return f"{clause}."


def _clause(same: Sequence[Matchup], top: Matchup) -> str:
    """Describe the loads that have the same leaders, by the figures at the deciding one."""
    value, where = _value(top, _leaders(top)[0]), _at_each(same)
    there = _at(top) if len(same) > 1 else ""
    rival = top.runner_up and f"{number(top.median_of(top.runner_up))} for {top.config_of(top.runner_up)}"
    if top.tied:
        ahead = f", {top.lead:.0%} ahead of {rival}" if rival else ""
        return f"{_who(top)} tie{where}, within noise ({value}{there}{ahead})"
    if not rival:
        return f"{_who(top)} is the only config that held up{where} ({value}{there})"
    by = f"{where}, by {top.lead:.0%}{there}" if there else f" by {top.lead:.0%}{where}"
    return f"{_who(top)} leads{by} ({value} against {rival})"


def _at_other_loads(matchups: Sequence[Matchup], top: Matchup) -> Iterator[str]:
    """Say what the table has no room to show."""
    by_leader = split_by(filter(_leaders, matchups), _who)
    if len(matchups) <= _MAX_LOAD_COLUMNS or all(matchup.tied for same in by_leader for matchup in same):
        return
    won = [matchup for matchup in matchups if matchup.winner and _who(matchup) == _who(top) and matchup.lead]
    if (widest := max(won, key=lambda matchup: matchup.lead or 0, default=top)) is not top:
        yield f"The lead of {_who(top)} is largest{_at(widest)}: {widest.lead:.0%}."
    if others := [same for same in by_leader if _who(same[0]) != _who(top)][:_MAX_NAMED]:
        clauses = (f"{_who(same[0])} {'tie' if same[0].tied else 'leads'}{_at_each(same)}" for same in others)
        yield f"At other loads: {'; '.join(clauses)}."


def _latency_in_tie(tie: Matchup, groups: dict[str, Group]) -> list[str]:
    """Compare the latencies of tied configs: servers that keep up with one rate all have its throughput."""
    for figure in _LATENCIES if tie.tied else ():
        values = sorted((groups[label].sound_median(figure) or 0, tie.config_of(label)) for label in tie.tied)
        (lowest, quickest), (highest, slowest) = values[0], values[-1]
        if lowest:
            ends = f"from {number(lowest)} ms for {quickest} to {number(highest)} ms for {slowest}"
            sentence = f"Those that tie{_at(tie)} differ in {figure_name(figure)}: {ends}."
            return [sentence] if highest > _CLEAR_LATENCY_GAP * lowest else []
    return []


def _on_other_terms(matchups: Sequence[Matchup], groups: dict[str, Group]) -> Iterator[str]:
    """Say so where counting GPUs or money changes the winner."""

    def changed(best: Sequence[str], matchup: Matchup) -> bool:
        return bool(best) and set(best) != set(_leaders(matchup))

    def who(labels: Sequence[str], matchup: Matchup) -> str:
        names = listed([matchup.config_of(label) for label in labels[:_MAX_NAMED]])
        return f"{names} {'tie' if len(labels) > 1 else 'leads'}{_at(matchup)}"

    if last := next((m for m in reversed(matchups) if changed(m.best_per_gpu, m)), None):
        value = number(groups[last.best_per_gpu[0]].throughput_per_gpu)
        detail = f", with {value} tok/s" if value else ""
        yield f"Per GPU the winner changes: {who(last.best_per_gpu, last)}{detail}."
    if last := next((m for m in reversed(matchups) if changed(m.cheapest, m)), None):
        cost = number(groups[last.cheapest[0]].cost_per_million_output_tokens)
        detail = f", at {cost} for a million output tokens" if cost else ""
        yield f"By cost the winner changes: {who(last.cheapest, last)}{detail}."


def _at(matchup: Matchup) -> str:
    return f" at {load_name(matchup.load)}" if matchup.load else ""


def _at_each(matchups: Sequence[Matchup]) -> str:
    return f" at {_loads(matchups)}" if len(matchups) > 1 else _at(matchups[0])


def _loads(matchups: Sequence[Matchup]) -> str:
    """Name a few loads, or the range of many. Where one limit varies, its name is given once."""
    first, last = matchups[0].load, matchups[-1].load
    is_range = len(matchups) > _MAX_NAMED
    changing = {name for matchup in matchups for name in LOADS if matchup.load.get(name) != first.get(name)}
    if len(changing) != 1 or any(matchup.load.keys() != first.keys() for matchup in matchups):
        names = [load_name(matchup.load) for matchup in matchups]
        return f"{len(names)} loads ({names[0]} to {names[-1]})" if is_range else listed(names)
    [name] = changing
    values = f"{first[name]:g} to {last[name]:g}" if is_range else listed([f"{m.load[name]:g}" for m in matchups])
    return f"{len(matchups)} loads ({LOADS[name].format(values)})" if is_range else LOADS[name].format(values)


def _at_one_load(matchup: Matchup) -> Table:
    def result(label: str) -> str:
        if label in _leaders(matchup):
            return "ties for the lead" if matchup.tied else "leads"
        return matchup.set_aside.get(label, "")

    labels = in_order(matchup)
    columns: Columns = {
        "Config": [matchup.config_of(label) for label in labels],
        heading(matchup.figure): [number(matchup.median_of(label)) for label in labels],
        "Result": [result(label) for label in labels],
    }
    return table_of(columns, ("Config", "Result"))


def _by_load(matchups: Sequence[Matchup]) -> Table:
    """Show the deciding load and a few of the others, from the highest down."""

    def column(matchup: Matchup) -> list[str | None]:
        rivals = zip(matchup.groups, matchup.configs, matchup.medians, strict=True)
        texts = {name: f"{number(value)}{'*' * (label in matchup.set_aside)}" for label, name, value in [*rivals][::-1]}
        return [texts.get(config) for config in configs]

    top, configs = _deciding(matchups), _configs(matchups)
    others = [matchup for matchup in matchups if matchup is not top and matchup.figure == top.figure]
    step = max(1, ceil_div(len(others), _MAX_LOAD_COLUMNS - 1))
    shown = [matchup for matchup in reversed(matchups) if matchup is top or matchup in others[::step]]
    prefix = "concurrency " if is_by_concurrency(matchups) else ""
    columns = {f"At {load_name(matchup.load).removeprefix(prefix)}": column(matchup) for matchup in shown}
    return table_of({"Config": configs, **columns}, ("Config",))


def _winners(matchups: Sequence[Matchup]) -> Table:
    columns: Columns = {
        "Load": [load_name(matchup.load) for matchup in matchups],
        "Best\nmedian": [next((_value(m, label) for label in _leaders(m)), None) for m in matchups],
        "Lead": [None if matchup.lead is None else f"{matchup.lead:.1%}" for matchup in matchups],
        "Winner": [_winner(matchup) for matchup in matchups],
        "Runner-up": [matchup.runner_up and matchup.config_of(matchup.runner_up) for matchup in matchups],
    }
    return table_of(columns, ("Load", "Winner", "Runner-up"))


def _winner(matchup: Matchup) -> str:
    if not _leaders(matchup):
        return f"undecided: {'; '.join(f'{matchup.config_of(g)}: {why}' for g, why in matchup.set_aside.items())}"
    return "tie of " * bool(matchup.tied) + listed(_leading_configs(matchup))
