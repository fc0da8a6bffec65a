from types import SimpleNamespace

import pytest

from inferaudit.regime.views.tradeoffs import latencies_against_slo
from inferaudit.results.slo import slo_from


@pytest.mark.parametrize(("ms", "words"), [(1012.0, "1,012 ms against 1,000 ms"), (1600.0, "1.6 s against 1.0 s")])
def test_rounding_does_not_hide_a_near_miss(ms, words):
    report, config = SimpleNamespace(slo=slo_from({"ttft": 1000})), SimpleNamespace(latencies_ms={"ttft_p95": ms})
    assert latencies_against_slo(report, config) == f", with TTFT p95 of {words}"
