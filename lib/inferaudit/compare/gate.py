"""Compares groups with their baselines. A group that cannot be judged fails the gate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inferaudit.benchmarks.parameters import Parameter, as_given, normalise
from inferaudit.compare.loaded import StoredRun
from inferaudit.compare.report import FIGURES, RATES, Change, Comparison, Gap, Group, Verdict, shown
from inferaudit.compare.runs import identity, label
from inferaudit.errors import InputError
from inferaudit.findings import Findings


def stored_value(key: str, given: Parameter, runs: Sequence[StoredRun]) -> Parameter:
    """Find the stored value that the user means: as typed, else in another case or spelling of a number."""
    values = {shown(value := run.settings.get(key)): value for run in runs}
    if (text := shown(given).strip()) in values:
        return values[text]
    spellings = {text.lower(), shown(as_given(text)), *map(shown, normalise({key: text}).values())}
    if len(matches := [value for name, value in values.items() if name.lower() in spellings]) == 1:
        return matches[0]
    raise InputError(f"--baseline: no run has {key}={text}. Choose from {', '.join(sorted(values)[:20])}.")


def against_baseline(
    groups: Sequence[Group],
    baseline: Mapping[str, Parameter],
    limit: float | None,
    has_slo: bool,
    gaps: Sequence[Gap],
    lost: Mapping[str, str],
    findings: Findings,
) -> list[Comparison]:
    """`gaps` may be the candidates' runs. `lost` maps a group's label to a missing file that may belong to it."""
    others = [key for key in groups[0].key if key not in baseline]
    wanted = identity(baseline, baseline)
    bases = {identity(group.key, others): group for group in groups if identity(group.key, baseline) == wanted}
    candidates = [group for group in groups if identity(group.key, baseline) != wanted]
    if not bases:
        raise InputError(f"--baseline: no run has all of {label(baseline)}")
    if not candidates and not gaps:
        raise InputError(f"--baseline: every run has {label(baseline)}, so there is nothing to compare with it")
    paired = {identity(group.key, others) for group in candidates}
    for base in (base for key, base in bases.items() if key not in paired):
        findings.warn("unpaired_baseline", f"no group is compared with the baseline {base.label}")
    return [
        _compare(group, bases.get(identity(group.key, others)), others, limit, has_slo, lost.get(group.label))
        for group in candidates
    ]


def _compare(
    group: Group, base: Group | None, others: Sequence[str], limit: float | None, has_slo: bool, lost: str | None
) -> Comparison:
    changes, unknown = [], None
    if base is None:
        unknown = f"no baseline group has the same {', '.join(others)} (choose the keys with --by)"
    elif base.all_failed_runs or not any(map(base.mean, FIGURES)):
        unknown = "the baseline has a run that measured nothing"
    else:
        changes = [
            _change(figure, base.mean(figure), group.mean(figure), limit)
            for figure in FIGURES
            if base.figures[figure] or (has_slo and figure == "goodput")
        ]
        if missing := [change.figure for change in changes if change.baseline is None or change.value is None]:
            unknown = f"a run lacks {', '.join(missing)}"
    if lost and not unknown:
        unknown = f"the store lacks {lost}, which may be one of its runs"
    verdict: Verdict = (
        "regressed" if any(c.verdict == "regressed" for c in changes) else "unknown" if unknown else "pass"
    )
    return Comparison(
        group=group.label,
        baseline=base.label if base else None,
        changes=changes,
        verdict=None if limit is None else verdict,
        unknown_because=unknown,
    )


def _change(figure: str, before: float | None, after: float | None, limit: float | None) -> Change:
    worse_by = None
    verdict: Verdict = "unknown"
    if before is not None and after is not None:
        loss = before - after if figure in RATES else after - before
        worse_by = loss / before if before else None
        # The slack keeps a change of exactly the limit from failing on a rounding error.
        verdict = "regressed" if loss > ((limit or 0) + 1e-12) * before else "pass"
    return Change(
        figure=figure, baseline=before, value=after, worse_by=worse_by, verdict=None if limit is None else verdict
    )
