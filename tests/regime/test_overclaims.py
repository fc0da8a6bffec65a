"""The answer says no more than odd or thin results show."""

import pytest

from inferaudit import audit_regime
from inferaudit.regime.names import load_name
from inferaudit.regime.view import view

COLUMNS = {"output_throughput": "tps", "mns": "seqs", "concurrency": "clients"}


@pytest.fixture
def audit(tmp_path):
    def run(throughputs, **options):
        rows = "".join(f"{mns},64,{value}\n" for mns, value in throughputs.items())
        (tmp_path / "runs.csv").write_text(f"seqs,clients,tps\n{rows}")
        return audit_regime(tmp_path, columns=COLUMNS, **options)

    return run


def answer(report):
    shown = view(report)
    return "\n".join(block for block in (*shown.actions, *shown.sections[0].blocks) if isinstance(block, str))


def test_a_crashed_run_does_not_make_the_next_raise_pay(audit):
    report = audit({8: 100, 16: 0, 32: 101})
    assert not any(change.paid for change in report.changes)
    assert "Not ranked, since requests failed, came back empty or were cancelled: mns16" in answer(report)


def test_mns_gets_no_credit_above_the_concurrency(audit):
    text = answer(audit({8: 100, 64: 150, 128: 200}))
    assert "Its lead over MNS 64 (150 tok/s) cannot come from MNS" in text
    assert "Raising MNS from 8 to 64 added 50% output throughput." in text


@pytest.mark.parametrize(
    ("throughputs", "expected"),
    [
        ({8: 100, 64: 150}, "a higher MNS cannot add more"),
        ({8: 100, 16: 100.1}, "from 8 to 16 made no real difference"),
        ({8: 100, "": 150}, "Label its limits"),
        ({8: 100}, "only one config"),
    ],
)
def test_thin_results_are_called_so(audit, throughputs, expected):
    assert expected in answer(audit(throughputs))


def test_an_slo_that_could_not_be_checked_is_not_taken_as_met(audit):
    assert "may miss your SLO" in answer(audit({8: 100, 16: 150}, slo={"ttft": 100}))


def test_to_polars_has_a_row_for_each_config(audit):
    assert audit({8: 100, 16: 150}).to_polars().select("mns", "objective_value").rows() == [(8, 100), (16, 150)]


def test_a_broken_link_is_a_lost_result(audit, tmp_path):
    (tmp_path / "latest").symlink_to("gone")
    assert audit({8: 100, 16: 150}).best_config
    (tmp_path / "more").mkdir()
    (link := tmp_path / "more" / "runs.csv").symlink_to("gone")
    report = audit({8: 100, 16: 150})
    assert report.best_config is None
    assert [(finding.code, finding.path) for finding in report.findings] == [("missing_run", str(link))]


def test_an_empty_stream_is_named(audit, tmp_path):
    (tmp_path / "steps-1-dp0.jsonl").touch()
    assert [finding.code for finding in audit({8: 100, 16: 150}).findings] == ["stream_without_header"]


def test_long_lists_of_settings_give_short_distinct_names(corpus):
    report = audit_regime(corpus / "benchmarks/sglang/pd_sweep")
    names = {load_name(report, load.load) for load in report.loads}
    assert len(names) == len(report.loads) == 3
    assert max(map(len, names)) < 150
