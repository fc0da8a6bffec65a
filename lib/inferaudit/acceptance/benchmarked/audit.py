"""Acceptance and measured speed from benchmark results, from end to end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from inferaudit.acceptance.benchmarked import length
from inferaudit.acceptance.benchmarked.points import DRAFTS, IS_BASELINE, MeasuredConfig, measure_loads
from inferaudit.acceptance.benchmarked.report import Benchmarked, Point
from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.judge import warn_if_too_low
from inferaudit.acceptance.report import AcceptanceReport, Bucket, Dump
from inferaudit.errors import InputError
from inferaudit.kinds.detect import read_kind
from inferaudit.runs.groups.grouping import group_runs
from inferaudit.runs.load import load_runs
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run, RunSet
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.storage.inputs import Match

_SAMPLED, _SAMPLED_BYTES = 64, 2**18


def holds_results(matches: Sequence[Match]) -> bool:
    """Decide from a sample of the files. Dumps and answers come first, if a folder also has those."""
    has_result = False
    for match in matches[:: len(matches) // _SAMPLED + 1]:
        kind, _ = read_kind(match.file, _SAMPLED_BYTES)
        if kind.name in ("dump", "sidecar", "answers"):
            return False
        has_result |= kind.name == "result"
    return has_result


def measure_benchmarked(
    paths: Sequence[str], inputs: Mapping[Role, list[Match]], draft_cost: float | None, execution: Execution | None
) -> AcceptanceReport | None:
    """Return None if no result has acceptance, or if the baseline has no result: server logs may still answer."""
    of_baseline = {match.file.path for match in inputs.get("baseline", ())}
    with start(execution) as runner:
        try:
            run_set = load_runs(runner, paths, Options())
        except InputError:
            return None
    runs, findings, has_baseline = run_set.runs, run_set.findings, bool(of_baseline)
    if has_baseline and not any(run.path in of_baseline for run in runs):
        return None
    for run in runs:
        _keep_apart(run, run.path in of_baseline)
    loads = list(measure_loads(group_runs(runs, findings), has_baseline))
    if not (drafting := [rivals for rivals in loads if _drafting(rivals)]):
        return None
    rivals = max(drafting, key=_strength_of_evidence)
    best = _drafting(rivals)[0]
    point, lengths = best.point, length.lengths_of(best, rivals)
    cost = length.inferred_cost(lengths) if draft_cost is None else draft_cost
    drafts, because = length.advise(point, lengths, cost, has_baseline)
    overall, points = _overall(point), [config.point for rivals in loads for config in rivals]
    if point.measured_speedup is None:
        warn_if_too_low(overall, findings, point.paths[0])
    later = drafting[drafting.index(rivals) + 1 :]
    roles: dict[bool, Role] = {True: "baseline", False: "dump"}
    return AcceptanceReport(
        k=point.drafts,
        valid=not findings.error_codes(),
        evidence="served",
        measured_speedup=point.measured_speedup,
        recommended_drafts=drafts,
        recommended_drafts_because=because,
        overall=overall,
        draft_cost=cost,
        draft_cost_source="given" if draft_cost is not None else None if cost is None else "inferred",
        benchmarked=_benchmarked(run_set, points, point, _stops_paying_at(point, later)),
        files=[
            Dump(path=path, role=roles[path in of_baseline], records_read=n, records_accepted=n, records_rejected=0)
            for path, n in Counter(run.path for run in runs).items()
        ],
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _benchmarked(
    run_set: RunSet, points: list[Point], headline: Point, stops_paying_at: dict[str, float] | None
) -> Benchmarked:
    models = {str(model) for run in run_set.runs if (model := run.settings.get("model"))}
    dates = sorted(run.date for run in run_set.runs if run.date)
    return Benchmarked(
        points=points,
        headline=points.index(headline),
        stops_paying_at=stops_paying_at,
        cold_runs=sorted(run.path for run in run_set.runs if run.has_finding("cold_start")),
        skipped=run_set.skipped_files(),
        model=models.pop() if len(models) == 1 else None,
        dates=dates[:1] + dates[-1:],
    )


def _keep_apart(run: Run, is_baseline: bool) -> None:
    """Runs of two arms, or of two draft lengths, are no repeats, even if no setting says so."""
    if is_baseline:
        run.settings[IS_BASELINE], run.sources[IS_BASELINE] = True, "flag"
    if run.speculation and run.speculation.survival:
        run.settings[DRAFTS], run.sources[DRAFTS] = len(run.speculation.survival), "result"


def _drafting(rivals: Sequence[MeasuredConfig]) -> list[MeasuredConfig]:
    return [config for config in rivals if config.point.role == "speculative" and config.point.tokens_per_round]


def _strength_of_evidence(rivals: Sequence[MeasuredConfig]) -> tuple[bool, bool]:
    fastest = _drafting(rivals)[0]
    return fastest.point.measured_speedup is not None, bool(fastest.speeds)


def _stops_paying_at(headline: Point, later: Sequence[Sequence[MeasuredConfig]]) -> dict[str, float] | None:
    for rivals in later if headline.verdict == "faster" else ():
        verdicts = {config.point.verdict for config in rivals if config.point.verdict}
        if "request_rate" in rivals[0].point.load and "within_noise" in verdicts:
            continue  # both kept up with the rate, which says nothing of their speeds
        if rivals[0].point.workload == headline.workload and verdicts and "faster" not in verdicts:
            return rivals[0].point.load
    return None


def _overall(point: Point) -> Bucket:
    """A client gives only totals, so there are no intervals."""
    survival = point.survival
    return Bucket(
        lo=0,
        hi=None,
        n=point.rounds or 0,
        resampled="periods",
        slots=[],
        slots_intervals=[],
        survival=survival,
        survival_intervals=[None] * len(survival),
        conditional=[now / before if before else None for before, now in zip([1, *survival], survival, strict=False)],
        conditional_intervals=[None] * len(survival),
        chain=None,
        chain_interval=None,
        tokens_per_round=point.tokens_per_round or 1,
        tokens_per_round_interval=None,
    )
