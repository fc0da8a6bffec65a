"""The later stages of reading traces: from the tables that the scan sent, to each trace's figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from inferaudit.results.trace_figures import CacheFigures, TraceFigures
from inferaudit.runtime.execute.buckets import joined
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.traces.cache_curve import Prefixes, cache_figures
from inferaudit.traces.histograms import Histogram, arrival_figures, length_figures

COUNTED = ("input_tokens", "output_tokens", "second", "session")
"""The columns that get a histogram. A histogram's `of` is an index into these."""


@dataclass(frozen=True, slots=True)
class BlockTotals:
    blocks: int
    block_tokens: int
    sampled_share: float


def add_up(tables: list[pa.Table], group: int) -> Keyed[None]:
    """Sum one bucket's histograms. Most lengths occur in every shard, so one task could not hold them all."""
    return Keyed(None, {group: joined(tables).group_by("file", "of", "value").agg(pl.col("count").sum()).to_arrow()})


def with_histograms(tables: list[pa.Table], traces: Mapping[int, TraceFigures]) -> dict[int, TraceFigures]:
    """Add lengths, arrivals and sessions to each trace's figures, from the tables that `add_up` returns."""
    histograms, completed = dict(_histograms(tables)), {}
    for file, trace in traces.items():
        inputs, outputs, seconds, sessions = (histograms.get((file, of)) for of in range(len(COUNTED)))
        added = vars(length_figures(inputs, outputs)) | {"session_count": sessions and len(sessions.values)}
        # Later turns that only give a delay arrive when the server lets them, so their trace has no rate.
        if seconds and seconds.counts.sum() == trace.request_count:
            added |= vars(arrival_figures(seconds, (trace.timestamp_span_ms or 0) / 1000))
        completed[file] = trace.model_copy(update=added)
    return completed


def _histograms(tables: list[pa.Table]) -> Iterator[tuple[tuple[int, int], Histogram]]:
    if tables:
        rows = joined(tables).sort("file", "of", "value")
        values, counts, start = rows["value"].to_numpy(), rows["count"].to_numpy(), 0
        for file, of, length in rows.group_by("file", "of", maintain_order=True).len().iter_rows():
            yield (file, of), Histogram(values[start : start + length], counts[start : start + length])
            start += length


def cache_curves(
    tables: list[pa.Table], traces: Mapping[int, BlockTotals], kv_tokens: int | None
) -> dict[int, CacheFigures]:
    """Replay each trace's sampled prefixes in the order of arrival, or of the file where some have no time."""
    time = pl.col("scheduled_ns")
    requests = joined(tables).sort("file", pl.when(~time.has_nulls().over("file")).then(time), "row")
    hashes = requests["prefix_hashes"].explode().to_numpy()
    lengths = requests["prefix_hashes"].list.len().cast(pl.Int64).to_numpy()
    curves, first_request, first_block = {}, 0, 0
    for file, request_count in requests.group_by("file", maintain_order=True).len().rows():
        per_request = lengths[first_request : first_request + request_count]
        sample = hashes[first_block : first_block + per_request.sum()]
        first_request, first_block = first_request + request_count, first_block + len(sample)
        if totals := traces.get(file):
            prefixes = Prefixes(sample, per_request, totals.sampled_share, totals.blocks, totals.block_tokens)
            curves[file] = cache_figures(prefixes, kv_tokens)
    return curves
