"""Acceptance from end to end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from inferaudit.acceptance import judge, sidecars
from inferaudit.acceptance.benchmarked.audit import holds_results, measure_benchmarked
from inferaudit.acceptance.documents import DocumentGroup, Role, groups_of
from inferaudit.acceptance.judge import warn_if_too_low
from inferaudit.acceptance.queries import QuerySettings
from inferaudit.acceptance.ranges import RangeSummary, summarise
from inferaudit.acceptance.report import AcceptanceReport, Comparison, Dump, Gate
from inferaudit.acceptance.scan import READER, DumpPlace, LastPosition, chain_length, scan_dumps
from inferaudit.acceptance.served.audit import measure_served
from inferaudit.acceptance.served.files import are_served
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.scan import ScanResult, scan
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage.inputs import Match, Paths, names

EDGES = (0, 512, 2048, 8192, 16384, 32768, 65536)
MANY_DOCUMENTS = 200


@entry_point
def measure_acceptance(
    paths: Paths,
    *,
    baseline: Paths = (),
    gate: Paths = (),
    buckets: Sequence[int] | None = None,
    draft_cost: float | None = None,
    execution: Execution | None = None,
) -> AcceptanceReport:
    """Acceptance by context depth from dumps, against a baseline arm and a gate dump if given.

    Server logs, saved metrics and Spec-Bench answers give served acceptance instead, and benchmark results the
    measured speed-up too.
    `buckets` are the edges. Damaged dumps make `valid` false. Raises InputError or RunFailed when there can be no
    report.
    """
    edges = _edges(buckets)
    judge.check_draft_cost(draft_cost)
    arms: dict[Role, Paths] = {"dump": paths, "baseline": baseline, "gate": gate}
    matches = {role: sidecars.matches_of(given) for role, given in arms.items() if role == "dump" or names(given)}
    if not buckets and "gate" not in matches and holds_results(matches["dump"]):
        given = [*names(paths), *names(baseline)]
        if report := measure_benchmarked(given, matches, draft_cost, execution):
            return report
    if are_served(matches):
        return measure_served(matches, bool(buckets), draft_cost, execution)
    return _measure_dumps(arms, matches, edges, draft_cost, execution)


def _edges(buckets: Sequence[int] | None) -> tuple[int, ...]:
    edges = tuple(dict.fromkeys([0, *buckets])) if buckets else EDGES
    if list(edges) != sorted(edges) or edges[-1] >= 2**63 or len(edges) > 1000:
        raise InputError("--buckets takes up to 1,000 positions in rising order, such as 512,2048,8192")
    return edges


def _measure_dumps(
    arms: dict[Role, Paths],
    matches: dict[Role, list[Match]],
    edges: tuple[int, ...],
    draft_cost: float | None,
    execution: Execution | None,
) -> AcceptanceReport:
    findings = Findings()
    with start(execution) as runner:
        listings = {role: sidecars.list_arm(runner, arms[role], of_role) for role, of_role in matches.items()}
        checked = {role: sidecars.check(runner, listing, findings) for role, listing in listings.items()}
        try:
            finished = {sidecar.path for arm in checked.values() for sidecar in arm if sidecar.n_rows is not None}
            groups, settings = _plan(runner, listings, finished, edges, findings)
        except InputError:
            if not findings.error_codes():
                raise
            # Nothing is left to read or to pair, and the sidecars say why.
            return AcceptanceReport(
                k=0, valid=False, files=[], findings=findings.listed(), finding_counts=findings.counts()
            )
        scans = {role: _scan(runner, groups, role, settings.k) for role in listings}
        by_group = _summarise(runner, groups, scans, settings)

    listed = [dump for group in groups for dump in _account_for(group, by_group.get(group.name, []), scans, findings)]
    summaries = [(group.first, summary) for group in groups for summary in by_group.get(group.name, [])]
    sidecars.check_rows(chain.from_iterable(checked.values()), listed, settings.k, findings)
    given_cost = draft_cost is not None
    if not given_cost:
        draft_cost = sidecars.measured_draft_cost(checked["dump"])
    valid = all(code.startswith("gate_") for code in findings.error_codes())
    figures = _figures(summaries, listed, settings, draft_cost, findings) if valid else {}
    return AcceptanceReport(
        k=settings.k,
        valid=valid,
        **figures,
        draft_cost=draft_cost,
        draft_cost_source="given" if given_cost else None if draft_cost is None else "measured",
        files=listed,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _plan(
    runner: Runner,
    listings: dict[Role, sidecars.ArmFiles],
    finished: set[str],
    edges: tuple[int, ...],
    findings: Findings,
) -> tuple[list[DocumentGroup], QuerySettings]:
    """Group the documents and find K.

    A `finished` dump has a sidecar, so it is never taken for a cut copy of a longer dump.
    """
    for listing in listings.values():
        if not listing.dumps:
            raise InputError(f"{listing.unpaired_sidecars[0].path}: there is no dump beside this sidecar")
    unfinished = {dump for listing in listings.values() for dump in listing.dumps if dump.path not in finished}
    groups = groups_of(
        {role: without_copies(runner, listing.dumps, findings, unfinished) for role, listing in listings.items()}
    )
    documents = [document for group in groups for document in group.documents]
    k = chain_length([document["dump"] for document in documents if "dump" in document])
    return groups, QuerySettings(k, edges, share_blocks=len(documents) >= MANY_DOCUMENTS)


def _scan(runner: Runner, groups: list[DocumentGroup], role: Role, k: int) -> ScanResult:
    files, members = [], {}
    for group in groups:
        is_gated = role != "baseline" and any("gate" in document for document in group.documents)
        for number, document in enumerate(group.documents):
            if file := document.get(role):
                files.append(file)
                members[file.path] = DumpPlace(group.name, number, is_gated)
    stage = "Reading dumps" if role == "dump" else f"Reading {role} dumps"
    return scan(runner, stage, files, READER, scan_dumps, k, role, contexts=members)


def _summarise(
    runner: Runner, groups: list[DocumentGroup], scans: dict[Role, ScanResult], settings: QuerySettings
) -> dict[str, list[RangeSummary]]:
    """Run the second stage. Return each group's ranges, in order of position."""
    arguments = {}
    for group in groups:
        paths = {
            role: [document[role].path if role in document else "" for document in group.documents] for role in scans
        }
        last = [
            [scans[role].summaries.get(path, LastPosition(-1)).pos for path in paths[role]]
            for role in ("dump", "gate")
            if "gate" in scans
        ]
        arguments[group.name] = paths, settings, list(map(min, *last)) if last else []
    keys = sorted({key for read in scans.values() for key in read.shuffle})
    tasks = [
        keyed_task(key[0], summarise, [s.shuffle[key] for s in scans.values() if key in s.shuffle], *arguments[key[0]])
        for key in keys
    ]
    by_group = defaultdict(list)
    for (name, _), summary in zip(keys, runner.map("Summarising", tasks), strict=True):
        by_group[name].append(summary)
    return by_group


def _account_for(
    group: DocumentGroup, summaries: list[RangeSummary], scans: dict[Role, ScanResult], findings: Findings
) -> list[Dump]:
    """Count the records of a group's dumps, and add what is wrong with them to `findings`."""
    for summary in summaries:
        findings.merge(summary.findings)
        for (role, path), count in summary.repeats.items():
            scans[role].tallies[path].rejected += count
    dumps, sound = [], defaultdict[Role, dict[int, str]](dict)
    for number, document in enumerate(group.documents):
        for role, file in document.items():
            tally = scans[role].tallies.pop(file.path)
            findings.merge(tally.damage())
            if not tally.read:
                findings.error("no_rows", "the dump has no rows", file.path, 1)
            if not tally.rejected:
                sound[role][number] = file.path
            dumps.append(
                Dump(
                    path=file.path,
                    role=role,
                    records_read=tally.read,
                    records_accepted=tally.accepted,
                    records_rejected=tally.rejected,
                )
            )
    for role, paths in sound.items():
        judge.check_strides((summary.spacing.get(role, b"") for summary in summaries), paths, findings)
    return dumps


def _figures(
    summaries: list[tuple[int, RangeSummary]],
    dumps: list[Dump],
    settings: QuerySettings,
    draft_cost: float | None,
    findings: Findings,
) -> dict[str, Any]:
    k = settings.k
    clusters = judge.clusters_of([(number, summary.blocks) for number, summary in summaries], 2 * k, settings)
    unverified = next((summary.unverified for _, summary in summaries if summary.unverified), None)
    verified = _clusters_if(not unverified, [(n, summary.verified_blocks) for n, summary in summaries], settings)
    overall, *buckets = (judge.bucket_of(part, k, draft_cost, next(verified, None)) for part in clusters)
    gate = _gate(summaries, k) if any(dump.role == "gate" for dump in dumps) else None
    baselines = [dump for dump in dumps if dump.role == "baseline"]
    floor = gate.noise_floor if gate else None
    comparison = _comparison(summaries, baselines, overall.n, settings, floor, findings) if baselines else None
    if unverified:
        drafts, because = None, _why_no_length(unverified, any(summary.has_verified for _, summary in summaries))
    else:
        warn_if_too_low(overall, findings, dumps[0].path)
        drafts, because = judge.recommend(overall.survival, draft_cost)
    return {
        "evidence": "teacher_forced" if unverified else "verified",
        "recommended_drafts": drafts,
        "recommended_drafts_because": because,
        "buckets": buckets,
        "overall": overall,
        "gate": gate,
        "comparison": comparison,
    }


def _gate(summaries: list[tuple[int, RangeSummary]], k: int) -> Gate:
    keys = ("rows", "positions_diff", "targets_diff", "slots_diff")
    counts = {key: sum(summary.gate[key] for _, summary in summaries) for key in keys}
    passed, slots = not counts["positions_diff"] and not counts["targets_diff"], k * counts["rows"]
    return Gate(passed=passed, **counts, slots_all=slots, noise_floor=counts["slots_diff"] / slots if passed else None)


def _comparison(
    summaries: list[tuple[int, RangeSummary]],
    baselines: list[Dump],
    dump_rows: int,
    settings: QuerySettings,
    noise_floor: float | None,
    findings: Findings,
) -> Comparison:
    """Compare the dumps with the baseline, on the positions that both have."""
    path = baselines[0].path
    if not any(summary.pairs for _, summary in summaries):
        raise InputError(f"--baseline {path} shares no position with the dump. Replay both at one stride.")
    pairs = judge.clusters_of([(number, summary.pairs) for number, summary in summaries], 4, settings)
    dump_verified = not any(summary.unverified for _, summary in summaries)
    both_verified = dump_verified and all(summary.verified_pairs for _, summary in summaries if summary.pairs)
    verified = _clusters_if(both_verified, [(n, summary.verified_pairs) for n, summary in summaries], settings)
    whole, *by_depth = (judge.difference_of(part, settings.k, noise_floor, next(verified, None)) for part in pairs)
    if dump_verified and not both_verified:
        message = "the baseline has rows that were not verified, so the comparison is teacher-forced"
        findings.warn("unverified_baseline", message, path)
    unpaired = dump_rows - whole.n, sum(dump.records_accepted for dump in baselines) - whole.n
    if any(unpaired):
        findings.warn("unpaired_rows", "{:,} rows, and {:,} of the baseline, have no partner".format(*unpaired), path)
    if whole.target_agreement < judge.MIN_TARGET_AGREEMENT:
        message = f"only {whole.target_agreement:.0%} of targets agree: the corpus or the tokenizer must differ"
        findings.warn("targets_disagree", message, path)
    return Comparison(overall=whole, buckets=by_depth, unpaired_rows=unpaired[0], unpaired_baseline_rows=unpaired[1])


def _clusters_if(
    is_verified: bool, blocks: list[tuple[int, bytes]], settings: QuerySettings
) -> Iterator[judge.Clusters]:
    return judge.clusters_of(blocks, settings.k, settings) if is_verified else iter(())


def _why_no_length(unverified: tuple[str, int], is_mixed: bool) -> str:
    cause = "the dumps are teacher-forced"
    if is_mixed:
        cause = "some rows are only teacher-forced (the first is {}:{})".format(*unverified)
    return (
        f"No draft length is recommended: {cause}. Their later slots were scored against the corpus, not against the "
        "drafts as a server does. Make the dumps again with inferaudit replay, which verifies each chain, or give "
        "a server's log or metrics."
    )
