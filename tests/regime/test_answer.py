"""One recommendation, which agrees with the headline and with `compare`."""

from inferaudit import audit_regime
from inferaudit.regime.view import view
from inferaudit.view import Command
from tests.regime.test_results_alone import summary


def commands(shown):
    return [block.text for block in (*shown.next_step, *shown.basis) if isinstance(block, Command)]


def rate_sweep(folder, served_at_8):
    """Each config keeps up with 4 req/s, serves the given rate of 8, and misses the SLO at 16."""
    for mns, served in served_at_8.items():
        for offered, done, ttft in ((4, 4, 100.0), (8, served, 200.0), (16, 9, 5000.0)):
            summary(folder / f"mns{mns}/{offered}.json", 10 * done, request_rate=offered, p99_ttft_ms=ttft)
    return folder


def test_the_only_command_is_the_best_configs(tmp_path):
    for mns, throughput in {32: 100, 64: 150, 128: 162}.items():
        summary(tmp_path / f"mns{mns}.json", throughput)
    shown = view(audit_regime(tmp_path))
    assert shown.answer == "Best config: MNS 128, with 162 tok/s of output throughput."
    assert commands(shown) == ["--max-num-seqs 128"]
    assert [(row[0], row[-1]) for row in shown.table.rows] == [
        ("MNS 128", "highest"),
        ("MNS 64", "7% less"),
        ("MNS 32", "38% less"),
    ]


def test_a_winner_on_other_hardware_is_not_reduced_to_its_flags(tmp_path):
    for gpus, throughput in {1: 100, 2: 150}.items():
        summary(tmp_path / f"{gpus}.json", throughput, max_num_seqs=64, tensor_parallel_size=gpus)
    shown = view(audit_regime(tmp_path))
    assert "tensor_parallel_size 2" in shown.answer
    assert f"the server of {tmp_path / '2.json'}" in shown.next_step[0]


def test_configs_that_were_offered_one_rate_but_sustained_others_do_not_tie(tmp_path, cli):
    shown = view(audit_regime(rate_sweep(tmp_path, {32: 7.3, 64: 8}), slo={"ttft_p99": 500}))
    assert shown.answer.startswith("Best config: MNS 64") and shown.answer.endswith("holds 8 req/s within the SLO.")
    assert [row[:2] for row in shown.table.rows] == [["MNS 64", "8"], ["MNS 32", "7.3"]]
    assert commands(shown) == ["--max-num-seqs 64"]
    assert "holds 8 req/s" in cli("compare", tmp_path, "--slo", "ttft_p99=500").out


def test_sustained_rates_within_noise_tie(tmp_path):
    shown = view(audit_regime(rate_sweep(tmp_path, {32: 7.3, 64: 7.4}), slo={"ttft_p99": 500}))
    assert "2 of 2 configs hold 7.3 to 7.4 req/s (offered 8) within the SLO, and fail at 16 req/s." in shown.answer
    assert commands(shown) == []


def test_a_tie_that_beats_another_config_gives_the_flags_of_one_leader(tmp_path):
    shown = view(audit_regime(rate_sweep(tmp_path, {16: 7.3, 32: 7.9, 64: 8}), slo={"ttft_p99": 500}))
    assert shown.answer.startswith("Several configs tie: 2 of 3 configs hold 7.9 to 8 req/s")
    assert commands(shown) == ["--max-num-seqs 64"]
