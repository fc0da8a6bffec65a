"""A seeded simulation of the intervals, on positions that are correlated in passages."""

import numpy as np
import polars as pl
import pytest

from inferaudit.acceptance import judge
from inferaudit.acceptance.queries import QuerySettings
from inferaudit.acceptance.ranges import summarise
from inferaudit.samples.dumps import RATES, draw_hits, passages

SETTINGS, TRIALS = QuerySettings(4, (0,)), 400
PATHS = {"dump": ["a"], "baseline": ["b"]}


def table(hits, role):
    index = np.arange(len(hits))
    columns = {"pos": index, "line": index, "hits": hits @ (1 << np.arange(4)), "draft": index, "target": index}
    return pl.DataFrame(columns | {"document": 0 * index}).to_arrow().replace_schema_metadata({"role": role})


@pytest.mark.parametrize(("documents", "rows"), [(1, 127), (1, 4095), (8, 100)])
@pytest.mark.slow
def test_intervals_cover_the_truth_and_noise_is_rarely_called_real(documents, rows):
    rng, covered, naive, real = np.random.default_rng(0), 0, 0, 0
    for _ in range(TRIALS):
        summaries = []
        for _ in range(documents):
            ease = passages(rng, rows)
            # Each arm also has passages of its own in which it does better or worse.
            tables = [table(draw_hits(rng, (ease + passages(rng, rows)) / 1.8), role) for role in PATHS]
            summaries.append(summarise(tables, PATHS, SETTINGS, []))
        bucket = judge.bucket_of(
            next(judge.clusters_of(list(enumerate(s.blocks for s in summaries)), 8, SETTINGS)), 4, None
        )
        pairs = next(judge.clusters_of(list(enumerate(s.pairs for s in summaries)), 4, SETTINGS))
        covered += bucket.slots_intervals[0].low <= RATES[0] <= bucket.slots_intervals[0].high
        naive += abs(bucket.slots[0] - RATES[0]) <= 1.96 * np.sqrt(RATES[0] * (1 - RATES[0]) / bucket.n)
        real += judge.difference_of(pairs, 4, None).verdict == "real"
    print(f"covered {covered / TRIALS:.1%}, binomial {naive / TRIALS:.1%}, called real {real / TRIALS:.1%}")
    assert 0.925 <= covered / TRIALS <= 0.985
    assert naive / TRIALS < 0.9  # the correlation matters
    assert real / TRIALS <= 0.06
