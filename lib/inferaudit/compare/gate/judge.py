"""Compares groups with their baselines. A group that cannot be judged fails the gate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from inferaudit.compare.gate import noise
from inferaudit.compare.gate.changes import decide, measure
from inferaudit.compare.gate.rules import Rules
from inferaudit.compare.report import Comparison
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.group import Group
from inferaudit.runs.loading.copies import copies_among
from inferaudit.runs.report import Gap
from inferaudit.runs.settings import identity, label

MAX_MISSING_POINTS = 1000
# Two models' tokenizers count the same text differently.
_MAX_TOKEN_RATIO = 1.25


def judge_gate(
    groups: Sequence[Group],
    rules: Rules,
    has_slo: bool,
    gaps: Sequence[Gap],
    lost: Mapping[str, str],
    findings: Findings,
) -> tuple[list[Comparison], bool | None]:
    """Return the comparisons, and whether the gate passed, which is None without a limit.

    Groups' keys include those of the baseline and the candidate. `lost` maps a group's label to a missing file that
    may belong to it.
    """
    bases = [side for side in groups if _has(side, rules.baseline)]
    candidates = [side for side in groups if not _has(side, rules.baseline) and _has(side, rules.candidate)]
    lacking = _candidates_gaps(gaps, groups, candidates, rules, lost)
    if not bases:
        raise InputError(f"--baseline: no run has all of {label(rules.baseline)}")
    if not candidates and not lacking:
        if rules.candidate:
            raise InputError(f"--candidate: no run outside the baseline has {label(rules.candidate)}")
        raise InputError(f"--baseline: every run has {label(rules.baseline)}, so there is nothing to compare with it")

    build_keys = _build_keys(bases, rules)
    point_keys = [key for key in groups[0].key if key not in build_keys]
    chosen = {key: value for key, value in rules.candidate.items() if key in point_keys}
    points = {identity(base.key, point_keys): base for base in bases if _has(base, chosen)}
    pairs = [(points.get(identity(side.key, point_keys)), side) for side in candidates]
    paired = {base.label for base, _ in pairs if base}
    for unpaired in (base.label for base in points.values() if base.label not in paired):
        findings.warn("unpaired_baseline", f"no group is compared with the baseline {unpaired}")

    comparisons = _compare(pairs, point_keys, rules, has_slo, lost, findings)
    if not rules.gated:
        return comparisons, None
    comparisons += islice(_missing(list(points.values()), candidates, build_keys, point_keys), MAX_MISSING_POINTS)
    return comparisons, not lacking and all(pair.verdict == "pass" for pair in comparisons)


def _has(side: Group, settings: Mapping[str, Parameter]) -> bool:
    return identity(side.key, settings) == identity(settings, settings)


def _build_keys(bases: Sequence[Group], rules: Rules) -> list[str]:
    """Return the keys that tell builds apart. A candidate's key that varies in the baseline picks points instead."""
    constant = [key for key in rules.candidate if len({identity(base.key, [key]) for base in bases}) == 1]
    return list(dict.fromkeys([*rules.baseline, *constant]))


def _candidates_gaps(
    gaps: Sequence[Gap], sides: Sequence[Group], candidates: Sequence[Group], rules: Rules, lost: Mapping[str, str]
) -> list[Gap]:
    """Leave out the gaps that are known to be the baseline's, or another build's."""
    lacking = [gap for gap in gaps if not gap.of_baseline]
    if not rules.candidate or any(side.label in lost for side in candidates):
        return lacking
    if "name" in rules.candidate:
        lacking = [gap for gap in lacking if gap.name in (None, rules.candidate["name"])]
    names, candidate_names = (
        {run.settings.get("name") for side in groups for run in side.runs} for groups in (sides, candidates)
    )
    others, placed = names - candidate_names - {None}, set(lost.values())
    return [gap for gap in lacking if gap.name not in others and gap.path not in placed]


def _missing(
    bases: Sequence[Group], candidates: Sequence[Group], build_keys: Sequence[str], point_keys: Sequence[str]
) -> Iterator[Comparison]:
    builds = defaultdict(list)
    for side in candidates:
        builds[identity(side.key, build_keys)].append(side.key)
    for keys in builds.values():
        build = {name: keys[0].get(name) for name in build_keys}
        measured = {identity(key, point_keys) for key in keys}
        for base in (side for side in bases if identity(side.key, point_keys) not in measured):
            point = label({name: base.key[name] for name in point_keys})
            yield Comparison(
                group=label(base.key | build),
                baseline=base.label,
                changes=[],
                verdict="unknown",
                unknown_because=f"{label(build)} lacks the baseline's point {point}",
                missing=True,
            )


def _compare(
    pairs: Sequence[tuple[Group | None, Group]],
    point_keys: Sequence[str],
    rules: Rules,
    has_slo: bool,
    lost: Mapping[str, str],
    findings: Findings,
) -> list[Comparison]:
    comparisons, samples = [], []
    for base, side in pairs:
        pair = Comparison(
            group=side.label,
            baseline=base.label if base else None,
            changes=[],
            verdict=None,
            unknown_because=None,
        )
        comparisons.append(pair)
        if base is None:
            pair.unknown_because = f"no baseline group has the same {', '.join(point_keys)} (choose the keys with --by)"
        elif "all_failed" in base.broken or not all(any(run.figures.values()) for run in base.runs):
            pair.unknown_because = "the baseline has a run that measured nothing"
        else:
            pair.changes, of_pair = measure(base, side, rules, has_slo)
            samples.append(of_pair)
            pair.unknown_because = _unfit(base, side, findings) or _lacks(pair, rules)
        if not pair.unknown_because and (file := lost.get(pair.group)):
            pair.unknown_because = f"{file}, which may be one of its runs, was rejected, is missing or failed"
    if rules.gated:
        noise.weigh(samples)
        for pair in comparisons:
            for change in pair.changes:
                decide(change, rules.significant_only)
            regressed = any(change.verdict == "regressed" for change in pair.changes)
            pair.verdict = "regressed" if regressed else "unknown" if pair.unknown_because else "pass"
    return comparisons


def _lacks(pair: Comparison, rules: Rules) -> str | None:
    needed = [change for change in pair.changes if change.limit is not None or not rules.gated]
    missing = [change.figure for change in needed if change.baseline is None or change.value is None]
    if not pair.changes:
        return "the baseline has none of the figures that a gate judges (name one with --max-regression)"
    return f"a run lacks {', '.join(missing)}" if missing else None


def _unfit(base: Group, side: Group, findings: Findings) -> str | None:
    """Say why the figures of this pair cannot show that nothing got worse."""
    if copies := copies_among([*base.runs, *side.runs]):
        message = "a run of the candidate is a copy of one of the baseline, so it does not measure the candidate"
        for copy, original in copies.items():
            findings.warn("candidate_is_copy", message, (copy if copy in side.runs else original).path)
        return "its results are copies of the baseline's"
    if side.broken:
        return f"it has a broken run ({', '.join(side.broken)})"
    if base.broken:
        return f"the baseline has a broken run ({', '.join(base.broken)})"
    if base.workload == side.workload:
        return None
    models = {run.settings.get("model") for run in (*base.runs, *side.runs)}
    tokens = [
        [group.ratio(total, "completed") for group in (base, side)] for total in ("input_tokens", "output_tokens")
    ]
    if len(models) == 1 or any(a and b and max(a, b) > _MAX_TOKEN_RATIO * min(a, b) for a, b in tokens):
        return "it ran another workload than the baseline"
    # Pairing across models takes --by or --baseline, so the user asked for it.
    findings.warn("different_model", f"{side.label} ran another model than its baseline")
    return None
