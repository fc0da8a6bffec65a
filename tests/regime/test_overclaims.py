"""The answer says no more than odd or thin results show."""

import pytest

from inferaudit import audit_regime
from inferaudit.regime.view import view
from inferaudit.regime.views.names import load_name
from inferaudit.view import Command
from tests.regime.stock_sweep import Sweep
from tests.regime.test_results_alone import summary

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
    details = (block for section in shown.sections for block in section.blocks)
    return "\n".join(block for block in (*shown.basis, *details) if isinstance(block, str))


def test_a_crashed_run_does_not_make_the_next_raise_pay(audit):
    report = audit({8: 100, 16: 0, 32: 101})
    assert not any(change.paid for change in report.changes)
    assert "Not ranked, since requests failed, came back empty or were cancelled: MNS 16" in answer(report)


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
    shown = view(audit({8: 100, 16: 150}, slo={"ttft": 100}))
    assert shown.answer.startswith("No config is shown to meet the SLO")
    assert [row[-1] for row in shown.table.rows] == ["SLO unknown"] * 2


def test_a_best_config_that_misses_the_slo_is_called_so(tmp_path):
    sweep = Sweep(tmp_path, {(8, 2048): [2], (32, 2048): [7]})
    shown = view(sweep.audit())
    assert shown.answer.endswith("3.50 req/s of goodput, but it misses the SLO: 35% of its requests met it.")
    assert "lower the load" in shown.next_step[0]
    assert view(sweep.audit(slo={"ttft": 500})).answer.startswith("No config meets the SLO: the nearest is MNS 32")
    assert "misses" not in view(sweep.audit(slo={"ttft": 1000})).answer


def test_the_best_config_within_the_slo_is_named_beside_one_that_misses_it(tmp_path):
    summary(tmp_path / "a/mns8.json", 40, request_goodput=4.0, max_concurrency=16, p99_ttft_ms=100.0)
    summary(tmp_path / "b/mns8.json", 100, request_goodput=6.0, max_concurrency=64, p99_ttft_ms=900.0)
    assert "The best config that meets the SLO: MNS 8 at max_concurrency 16, with 4.00" in answer(
        audit_regime(tmp_path)
    )
    # A saved goodput is under the client's SLO, which may be laxer.
    assert "Best config: MNS 8 at max_concurrency 16" in view(audit_regime(tmp_path, slo={"ttft": 500})).answer


def test_a_raise_that_breaks_the_slo_is_not_advised(tmp_path):
    summary(tmp_path / "mbbt512.json", 100, p99_ttft_ms=400.0)
    summary(tmp_path / "mbbt2048.json", 150, p99_ttft_ms=900.0)
    report = audit_regime(tmp_path, slo={"ttft_p99": 500})
    assert not any(isinstance(block, Command) for block in view(report).basis)
    assert view(report).next_step[1] == Command("--max-num-batched-tokens 512")
    assert [row[-1] for row in view(report).table.rows] == ["highest", "misses SLO"]
    assert "MBBT 2048 has the most output throughput (150 tok/s), but it misses the SLO." in answer(report)
    assert "gained nothing" not in answer(report)


@pytest.mark.parametrize("root", [".", "./", "../.sweep", "../.sweep/"])
def test_hidden_copies_are_skipped_however_the_folder_is_named(tmp_path, monkeypatch, root):
    summary(tmp_path / ".sweep/mns8.json", 100)
    summary(tmp_path / ".sweep/.old/mns16.json", 150)
    monkeypatch.chdir(tmp_path / ".sweep")
    report = audit_regime(root)
    assert ([run.mns for run in report.runs], [file.reason for file in report.skipped]) == ([8], ["a hidden file"])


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
