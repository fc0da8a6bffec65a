"""A sweep that a real vLLM server and client wrote."""

import pytest

from inferaudit import Execution, audit_regime


@pytest.fixture(scope="module")
def report(sample):
    return audit_regime(sample)


def figures(report):
    return [(run.config_id, run.repetition, run.binding, run.outcome) for run in report.runs]


def test_it_is_crossed_and_predicted_with_no_manifest(report):
    assert (report.decision, report.layout, report.manifest) == ("STOP_NO_NEW_INSTRUMENTATION_NEEDED", "stock", None)
    assert (len(report.runs), len(report.streams), len(report.decision_audit.regimes)) == (15, 5, 2)
    assert report.findings == []
    assert {run.mechanism.prefill.tokens + run.mechanism.prefix.hits for run in report.runs} == {72_417}
    assert report.best_config.config_id == "mns32_mbbt2048"


@pytest.mark.parametrize(
    ("source", "winner", "counts"), [("mns8_mbbt2048", "mns", (642, 594, 0)), ("mns32_mbbt192", "mbbt", (443, 0, 394))]
)
def test_each_regime(report, source, winner, counts):
    regime = report.decision_audit.regimes[source]
    binding = next(run.binding for run in report.runs if (run.config_id, run.repetition) == (source, 0))
    assert (binding.records, binding.mns_exclusive_count, binding.mbbt_exclusive_count) == counts
    assert regime.expected_winner == regime.recommendation == winner
    first = regime.repetitions[0]
    assert (first.source_goodput_req_s, first.goodput(winner)) == pytest.approx((0.52, 12.65), abs=0.005)


def test_shards_do_not_change_the_report(sample, report):
    assert figures(audit_regime(sample, execution=Execution(shard_size=300_000))) == [
        (config, number, binding.model_copy(update={"kv_usage_mean": pytest.approx(binding.kv_usage_mean)}), outcome)
        for config, number, binding, outcome in figures(report)
    ]


def test_the_untrimmed_sweep_with_its_summaries_gives_the_same(corpus, report):
    whole = audit_regime(corpus / "regime" / "vllm-sweep")
    assert (figures(whole), whole.decision_audit, whole.findings) == (figures(report), report.decision_audit, [])
