"""Which config wins at each load, and where the winner changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median

from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import FAULTS, Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.report import Crossover, Matchup
from inferaudit.runs.standings.curves import most_known
from inferaudit.runs.standings.ranking import why_not_best
from inferaudit.runs.standings.series import GroupAtLoad, by_config
from inferaudit.split import split_by
from inferaudit.stats.noise import differ

_THROUGHPUTS = ("output_throughput", "request_throughput")
_LATENCIES = tuple(f"{latency}_{statistic}_ms" for latency in ("e2e", "tpot", "ttft") for statistic in ("mean", "p50"))


def find_matchups(grouping: Grouping, slo: Slo | None) -> list[Matchup]:
    """Return a matchup for each workload and load at which several configs ran, from the lowest load up."""
    matchups = []
    for workload, rivals in grouping.rivals():
        loaded = sorted((level for levels in by_config(rivals) for level in levels), key=_load)
        for levels in split_by(loaded, _load):
            groups = [level.group for level in levels]
            if (figure := _figure(groups)) and len({g.config_name for g in groups if g.median(figure)}) > 1:
                matchups.append(_matchup(workload.number, levels, figure, slo))
    return matchups


def _load(level: GroupAtLoad) -> tuple[float, float, float]:
    in_flight = level.group.runs[0].settings.get("requests_in_flight")
    return *level.load, in_flight if isinstance(in_flight, int) else math.inf


def _figure(groups: Sequence[Group]) -> str | None:
    """Throughput or, where fewer than two groups have one, a typical latency."""

    def known(figure: str) -> int:
        return count if (count := sum(bool(group.median(figure)) for group in groups)) > 1 else 0

    return most_known(known, _THROUGHPUTS) or most_known(known, _LATENCIES)


def _matchup(workload: int, levels: Sequence[GroupAtLoad], figure: str, slo: Slo | None) -> Matchup:
    sign = 1 if figure in _THROUGHPUTS else -1
    medians = {level.group: value for level in levels if (value := level.group.median(figure))}
    order = sorted(medians, key=lambda group: -sign * medians[group])
    # Prefixes that every rival shared belong to the workload, and flatter none of them.
    excused = {"shared_prefixes"} if all("shared_prefixes" in group.codes for group in order) else set()
    sound = {group: [value**sign for value in group.sound_values(figure, excused) if value] for group in order}
    failing = {g: why for g in order if (why := why_not_best(g.codes.intersection(FAULTS), g.meets(slo), slo, 1))}
    doubtful = {group: why for group in order if group not in failing and (why := group.why_in_doubt(figure, excused))}
    scores = {group: sound[group] for group in order if group not in failing and group not in doubtful}
    leaders = _leaders(scores, lambda group: 1)
    # A rival in doubt is not beaten: its true figure may be the best.
    is_open = len({group.config_name for group in (*scores, *failing)}) < 2 or any(
        group.is_mixed and leaders and max(sound[group], default=0) > median(scores[leaders[0]]) for group in doubtful
    )
    first = leaders[0] if leaders and not is_open else None
    leading = {group.config_name for group in leaders}
    beaten = [group for group in scores if first and group.config_name not in leading]
    second = max(beaten, key=lambda group: median(scores[group]), default=None)
    loads = zip(("request_rate", "concurrency", "requests_in_flight"), _load(levels[0]), strict=True)
    return Matchup(
        workload=workload,
        load={name: value for name, value in loads if value < math.inf},
        figure=figure,
        groups=[group.label for group in order],
        configs=[group.config_name for group in order],
        ratios=[medians[group] / medians[order[0]] for group in order],
        medians=[median(group.sound_values(figure, excused) or [medians[group]]) for group in order],
        winner=first.label if first and len(leaders) == 1 else None,
        runner_up=second.label if second else None,
        lead=median(scores[first]) / median(scores[second]) - 1 if first and second else None,
        tied=[group.label for group in leaders] if first and len(leaders) > 1 else [],
        set_aside={group.label: why for group, why in (failing | doubtful).items()},
        best_per_gpu=_best_for(scores, lambda group: group.gpus) if sign > 0 else [],
        cheapest=_best_for(scores, lambda group: group.price_per_hour) if sign > 0 else [],
    )


def _leaders(scores: dict[Group, list[float]], cost: Callable[[Group], float | None]) -> list[Group]:
    """Return the group with the best score for its cost, and the other configs' that are within noise of it."""
    scaled = {group: [value / (cost(group) or 1) for value in values] for group, values in scores.items()}
    order = sorted(scaled, key=lambda group: -median(scaled[group]))
    return order[:1] + [
        group
        for group in order
        if group.config_name != order[0].config_name and not differ(scaled[group], scaled[order[0]])
    ]


def _best_for(scores: dict[Group, list[float]], cost: Callable[[Group], float | None]) -> list[str]:
    is_known = len(scores) > 1 and all(map(cost, scores))
    return [group.label for group in _leaders(scores, cost)] if is_known else []


def find_crossovers(matchups: Sequence[Matchup]) -> Iterator[Crossover]:
    """Find where the winner changes from one load to the next. Both configs must have run at both loads."""
    for series in split_by((m for m in matchups if m.winner), lambda matchup: (matchup.workload, *matchup.load)):
        for below, above in pairwise(series):
            before, after = (matchup.config_of(matchup.winner or "") for matchup in (below, above))
            if before != after and before in above.configs and after in below.configs:
                yield Crossover(workload=below.workload, below=below.load, above=above.load, before=before, after=after)
