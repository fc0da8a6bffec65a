"""From sums over blocks of positions to rates, differences and their intervals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.acceptance.queries import MAX_BLOCKS, ONE, QuerySettings
from inferaudit.acceptance.ranges import Spacing
from inferaudit.acceptance.report import Bucket, Difference, Verdict, VerifiedDifference
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.stats.intervals import Interval, Sums, bounded_interval, cluster_intervals, mcnemar, rate_interval
from inferaudit.text import count

_LEAST_TO_PAY = 1.2
"""In tokens a round. Drafting and verifying seldom add less than a fifth to a step."""
Ints = NDArray[np.int64]
# The sums of `queries.teacher_forced_differences`, which follow the row count.
WINS, LOSSES, RUN_DELTA, AGREEING = range(1, 5)
# With fewer, blocks of positions are resampled instead.
MIN_DOCUMENTS = 8
# The same for Kish's effective count, which is low when a few long documents hold most of the rows.
MIN_EFFECTIVE_DOCUMENTS = 4
# With fewer, no sign test can find a difference, however large.
MIN_PAIRED_ROWS = 6
# With less, the arms read different text.
MIN_TARGET_AGREEMENT = 0.5


@dataclass(frozen=True)
class Clusters:
    span: dict[str, Any]
    sums: Ints
    """A row for each: its row count, then sums."""


def clusters_of(blocks: list[tuple[int, bytes]], width: int, settings: QuerySettings) -> Iterator[Clusters]:
    """Yield clusters for all rows, then for each bucket with rows. `blocks` pair a group's first document with sums."""
    rows = np.frombuffer(b"".join(sums for _, sums in blocks), np.int64).reshape(-1, width + 3)
    firsts = np.repeat([first for first, _ in blocks], [len(sums) // (8 * (width + 3)) for _, sums in blocks])
    order = np.argsort(firsts + rows[:, 0], kind="stable")
    documents, rows = (firsts + rows[:, 0])[order], rows[order, 1:]
    yield _clusters(documents, rows[:, 1:], settings.edges[0], None)
    for bucket, (lo, hi) in enumerate(zip(settings.edges, [*settings.edges[1:], None], strict=True)):
        if (inside := rows[:, 0] == bucket).any():
            yield _clusters(documents[inside], rows[inside, 1:], lo, hi)


def _clusters(documents: Ints, sums: Ints, lo: int, hi: int | None) -> Clusters:
    n = int(sums[:, 0].sum())
    starts = np.flatnonzero(np.diff(documents, prepend=-1))
    effective = 1 / np.square(np.add.reduceat(sums[:, 0], starts) / n).sum()
    if not (by_document := len(starts) >= MIN_DOCUMENTS and effective >= MIN_EFFECTIVE_DOCUMENTS):
        # Few and long blocks: they must outlast the correlation between neighbouring positions.
        blocks = min(MAX_BLOCKS, max(4, round(n**0.35)))
        starts = np.flatnonzero(np.diff((np.cumsum(sums[:, 0]) - sums[:, 0]) * blocks // n, prepend=-1))
    span = {"lo": lo, "hi": hi, "n": n, "resampled": "documents" if by_document else "blocks"}
    return Clusters(span, np.add.reduceat(sums, starts))


def bucket_of(clusters: Clusters, k: int, draft_cost: float | None, verified: Clusters | None = None) -> Bucket:
    """Compute a bucket's rates. Survival comes from `verified` if given, while slots and chain stay teacher-forced."""
    rows, hits, forced = np.split(clusters.sums, [1, 1 + k], axis=1)
    survivors = verified.sums[:, 1:] / ONE if verified else forced
    slots, slots_intervals = rates(hits, rows)
    (chain,), (chain_interval,) = rates(forced.sum(axis=1, keepdims=True), k * rows)
    survival, survival_intervals = rates(survivors, rows)
    conditional, conditional_intervals = rates(survivors, np.hstack([rows, survivors[:, :-1]]))
    (accepted,), (spread,) = rates(survivors.sum(axis=1, keepdims=True), k * rows)
    return Bucket(
        **clusters.span,
        slots=slots,
        survival=survival,
        conditional=conditional,
        chain=chain,
        tokens_per_round=1 + k * accepted,
        slots_intervals=slots_intervals,
        survival_intervals=survival_intervals,
        conditional_intervals=conditional_intervals,
        chain_interval=chain_interval,
        tokens_per_round_interval=spread and Interval(low=1 + k * spread.low, high=1 + k * spread.high),
        speedup=speedups(survival, draft_cost),
        speedup_evidence=None if draft_cost is None else "verified" if verified else "teacher_forced",
    )


def rates(above: Sums, below: Sums, min_clusters: int = 2) -> tuple[list[Any], list[Interval | None]]:
    """Return each column's share with its interval. A share is at most 1, even where a log's rounding gives more."""
    bottoms = np.broadcast_to(below, above.shape).sum(0)
    totals = list(zip(np.minimum(above.sum(0), bottoms).tolist(), bottoms.tolist(), strict=True))
    spreads = cluster_intervals(above, below) if len(above) >= min_clusters else [None] * len(totals)
    return (
        [top / bottom if bottom else None for top, bottom in totals],
        [rate_interval(spread, *total) for spread, total in zip(spreads, totals, strict=True)],
    )


def check_draft_cost(draft_cost: float | None) -> None:
    if draft_cost is not None and not 0 <= draft_cost < np.inf:
        raise InputError("--draft-cost is the cost of a draft step divided by that of a target step, such as 0.1")


def speedups(survival: Sequence[float], draft_cost: float | None) -> list[float] | None:
    """Estimate the speed-up over plain decoding for each draft length from 1 to K."""
    if draft_cost is None:
        return None
    return [(1 + sum(survival[:length])) / (1 + length * draft_cost) for length in range(1, len(survival) + 1)]


def recommend(survival: Sequence[float], draft_cost: float | None) -> tuple[int | None, str]:
    """Return the draft length to use and the reason, from verified or served survival. 0 means that none pays."""
    if not survival:
        return None, "No draft length is recommended: the input has no acceptance by draft position."
    if not (gains := speedups(survival, draft_cost)):
        return None, (
            "For a draft length, give --draft-cost: the time of one draft step divided by that of one target step."
        )
    best = max(gains)
    length, cost = gains.index(best) + 1, f"at a draft cost of {draft_cost:.3g}"
    if best <= 1:
        return 0, f"Drafting does not pay {cost}: the best length, {length}, gives an estimated {best:.2f}x."
    untried = " Longer drafts were not tried, and may be faster." if length == len(gains) else ""
    return length, f"Draft {count(length, 'token')} a round, for an estimated speed-up of {best:.2f}x {cost}.{untried}"


def difference_of(
    clusters: Clusters, k: int, noise_floor: float | None, verified: Clusters | None = None
) -> Difference:
    sums, n = clusters.sums, clusters.span["n"]
    deltas = np.column_stack([sums[:, WINS] - sums[:, LOSSES], sums[:, RUN_DELTA] / k])
    agreement = int(sums[:, AGREEING].sum()) / n
    can_judge = n >= MIN_PAIRED_ROWS and agreement >= MIN_TARGET_AGREEMENT
    (slot0, chain), (slot0_spread, chain_spread) = _mean_deltas(deltas, clusters, can_judge)
    wins, losses = int(sums[:, WINS].sum()), int(sums[:, LOSSES].sum())
    p_value = mcnemar(wins, losses)
    return Difference(
        **clusters.span,
        slot0_delta=slot0,
        chain_delta=chain,
        slot0_delta_interval=slot0_spread,
        chain_delta_interval=chain_spread,
        slot0_wins=wins,
        slot0_losses=losses,
        slot0_p_value=p_value,
        target_agreement=agreement,
        # McNemar's test takes rows to be independent and the interval does not, so both must agree.
        verdict=_verdict(slot0, slot0_spread, noise_floor, p_value < 0.05),
        chain_verdict=_verdict(chain, chain_spread, noise_floor),
        verified=verified and _verified_difference(verified, k, noise_floor, can_judge),
    )


def _verified_difference(clusters: Clusters, k: int, noise_floor: float | None, can_judge: bool) -> VerifiedDifference:
    by_slot = clusters.sums[:, 1:] / ONE
    deltas, spreads = _mean_deltas(by_slot, clusters, can_judge)
    (per_slot,), (spread,) = _mean_deltas(by_slot.mean(axis=1, keepdims=True), clusters, can_judge)
    return VerifiedDifference(
        tokens_per_round_delta=k * per_slot,
        tokens_per_round_delta_interval=spread and Interval(low=k * spread.low, high=k * spread.high),
        survival_deltas=deltas,
        survival_delta_intervals=spreads,
        verdict=_verdict(per_slot, spread, noise_floor),
    )


def _mean_deltas(deltas: Sums, clusters: Clusters, can_judge: bool) -> tuple[list[float], list[Interval | None]]:
    """Return each column's mean over the rows, with its interval. Each is a difference of two rates."""
    means = (deltas.sum(axis=0) / clusters.span["n"]).tolist()
    if not can_judge:
        return means, [None] * len(means)
    spreads = zip(cluster_intervals(deltas, clusters.sums[:, :1]), means, strict=True)
    return means, [spread and bounded_interval(spread, mean, clusters.span["n"], -1, 1) for spread, mean in spreads]


def _verdict(delta: float, spread: Interval | None, noise_floor: float | None, significant: bool = True) -> Verdict:
    if spread is None:
        return "unknown"
    if not (significant and spread.excludes_zero()):
        return "within_noise"
    return "below_noise_floor" if noise_floor and abs(delta) <= noise_floor else "real"


def check_strides(spacings: Iterable[bytes], paths: dict[int, str], findings: Findings) -> None:
    """Warn of missing rows in one arm of a group. `paths` has the documents to check."""
    by_document = defaultdict(list)
    for row in np.frombuffer(b"".join(spacings), np.int64).reshape(-1, len(Spacing._fields)).tolist():
        by_document[row[0]].append(Spacing(*row))
    for document, parts in by_document.items():
        if document in paths:
            _check_stride(paths[document], parts, findings)


def _check_stride(path: str, parts: list[Spacing], findings: Findings) -> None:
    """The stride is the least distance between positions. The first row lies one stride in."""
    steps = [(part.least_step, part.least_steps, part.least_step_line) for part in parts if part.least_steps]
    steps += [(_step_between(a, b), 1, b.first_line) for a, b in pairwise(parts)]
    if not steps:
        return
    stride = min(steps)[0]
    gaps = [(line, times) for step, times, line in steps if step != stride]
    gaps += [(part.longer_step_line, part.longer_steps) for part in parts if part.longer_steps]
    if parts[0].first > stride * (1 + parts[0].first_skipped):
        gaps.append((parts[0].first_line, 1))
    if gaps:
        message = (
            f"rows are missing before this one, at a stride of {stride} (gaps in the file: {sum(n for _, n in gaps):,})"
        )
        findings.warn("stride_gap", message, path, min(gaps)[0])


def _step_between(before: Spacing, after: Spacing) -> int:
    """As in `queries.spacing`, where two ranges of positions meet."""
    distance = after.first - before.last
    stride, rest = divmod(distance, after.first_skipped + 1)
    return distance if rest else stride


def warn_if_too_low(overall: Bucket, findings: Findings, path: str) -> None:
    if overall.tokens_per_round < _LEAST_TO_PAY:
        message = (
            f"a round gives only {overall.tokens_per_round:.2f} tokens, which is unlikely to pay for the drafts: "
            "benchmark the server without speculation"
        )
        findings.warn("low_acceptance", message, path)
