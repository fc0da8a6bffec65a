"""The one rule for each question about runs: what is damaged, a workload, a copy, and best."""

import shutil

import pytest

from inferaudit import audit_regime, compare_runs, ingest_files
from tests.runs.made import printed, put, requests, result, server_log

GATE = {"by": ["name"], "baseline": {"name": "before"}, "max_regression": 0.1}
TABLE = {"output_throughput": "tok_s", "mns": "seqs"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def winners(**options):
    """The MNS that each command calls best."""
    audited, compared = audit_regime("b", **options), compare_runs(paths="b", **options)
    best = next((group.key["max_num_seqs"] for group in compared.groups if group.best), None)
    return {audited.best_config and int(audited.best_config.config_id[3:]), best}


def sweep(**results):
    for mns, repeats in results.items():
        for number, saved in enumerate(repeats):
            put(f"b/{mns}/rep{number}.json", saved | {"max_num_seqs": int(mns[3:])})


def test_the_best_group_has_the_best_median():
    sweep(mns32=map(result, (80, 79.2, 114)), mns64=map(result, (86.2, 85.8, 85.3)))
    assert winners() == {32}
    rate = compare_runs(paths="b").groups[0].figures["output_throughput"]
    assert (rate.median, round(rate.mean)) == (1000, 904)


def test_every_repeat_must_meet_the_slo():
    late = [result(60 + n, ttft=(80, tail)) for n, tail in enumerate((300, 300, 600))]
    sweep(mns32=map(result, (80, 81, 82)), mns64=late)
    assert (winners(), winners(slo={"ttft_p99": 500}), winners(slo={"ttft_p99": 50})) == ({64}, {32}, {None})


@pytest.mark.parametrize(("failed", "best"), [(4, 64), (12, 32)])
def test_over_one_percent_of_failures_cannot_be_best(failed, best):
    failing = [result(60 + n, 400 - failed, num_prompts=400, failed=failed) for n in range(3)]
    sweep(mns32=map(result, (80, 81, 82)), mns64=failing)
    assert winners() == {best}


def test_longer_answers_are_not_credited_to_a_limit():
    sweep(mns32=[result(40 + n, answer=100) for n in range(3)], mns64=[result(43 + n, answer=140) for n in range(3)])
    assert (audit_regime("b").changes, len(compare_runs(paths="b").workloads), winners() - {32}) == ([], 2, {None})


def test_a_summary_that_its_requests_contradict_passes_no_gate_and_is_not_stored():
    put("before/r.json", result(40, 40, ttft=(100, 100)) | requests(40, 0.1))
    put("after/r.json", result(39, 40, ttft=(900, 900)) | requests(40, 0.1))
    put("after/s.json", result(41, 40, ttft=(100, 100)) | requests(40, 0.1))
    assert compare_runs(paths=["before", "after"], **GATE).passed is False
    assert [file.status for file in ingest_files("after", "store").files] == ["rejected", "ingested"]


def test_logs_tell_configs_apart():
    for folder, mns, tails in [("a", 16, (210, 1400, 9000)), ("b", 96, (200, 260, 420))]:
        put(f"b/{folder}/server.log", server_log(max_num_seqs=mns))
        for rate, tail in zip((3, 6, 9), tails, strict=True):
            put(f"b/{folder}/{rate}.json", result(900 / rate + 3 + mns / 100, 900, rate, ttft=(80, tail)))
    ingest_files("b", "store")
    for source in ("b", "store"):
        assert [c.max_rate_within_slo for c in compare_runs(paths=source, slo={"ttft_p99": 500}).curves] == [3, 9]
        assert audit_regime(source, slo={"ttft_p99": 500}).best_config.config_id.startswith("mns96")


def test_a_label_named_model_separates_workloads():
    for name, seconds in [("A_small", 60), ("B_small", 75), ("A_huge", 410), ("B_huge", 300)]:
        put(f"b/{name}.txt", printed(result(seconds)))
    report = compare_runs(paths="b", label_from=[r"b/(?P<gpu>.)_(?P<model>.+)\.txt"])
    assert (len(report.workloads), report.best) == (2, None)


def test_a_digit_in_a_folders_name_takes_no_load_off_its_curve():
    for folder, tails in [("tp2", (150, 2200, 9000, 20000)), ("tp4", (120, 240, 3100, 9500))]:
        for rate, tail in zip((1, 4, 7, 10), tails, strict=True):
            put(f"{folder}/r{rate}.json", result(900 / rate + 3 + tail / 1e4, 900, rate, ttft=(80, tail)))
    report = compare_runs(paths=["tp2", "tp4"], slo={"ttft_p99": 500}, target_rate=40)
    assert [(len(curve.points), curve.replicas) for curve in report.curves] == [(4, 40), (4, 10)]


def test_rates_come_from_counts_and_not_from_two_decimals():
    for users, seconds in ((4, 1000), (8, 790)):
        put(f"b/{users}.txt", printed(result(seconds, 36, users=users, answer=6000)))
    assert compare_runs(paths="b", slo={"ttft_p99": 1000}, target_rate=2).curves[0].replicas == 44


@pytest.mark.parametrize(("after", "passed"), [(0.069, True), (0.69, False)])
def test_a_gate_judges_a_mean_where_there_is_no_percentile(after, passed):
    put("t.csv", f"build,ttft\nold,0.071\nnew,{after}\n")
    columns = {"ttft_mean_s": "ttft", "build": "build"}
    assert compare_runs(paths="t.csv", columns=columns, baseline={"build": "old"}, max_regression=0.1).passed is passed


@pytest.mark.parametrize(
    ("revised", "rates"),
    [
        ("32,2270\n64,2640\n128,2750\n", [2270, 2640, 2750]),
        ("128,2750\n64,2640\n32,22700\n", [22700, 2640, 2750]),
        ("32,22700\n64,2640\n128,2750\n256,2800\n", [22700, 2640, 2750, 2800]),
    ],
    ids=["corrected", "sorted", "extended"],
)
def test_a_revised_table_replaces_its_rows(revised, rates):
    for rows in ("32,22700\n64,2640\n128,2750\n", revised):
        ingest_files(put("r.csv", f"seqs,tok_s\n{rows}"), "store", columns=TABLE)
    assert [group.figures["output_throughput"].values for group in compare_runs("store").groups] == [[r] for r in rates]


def test_a_tables_shorter_copy_adds_no_run_but_equal_rows_are_repeats():
    put("b/results.csv", "seqs,tok_s\n32,2270\n32,2270\n64,2640\n128,2750\n")
    put("b/results_old.csv", "seqs,tok_s\n32,2270\n64,2640\n")
    report = compare_runs(paths="b", columns=TABLE)
    assert (report.runs, len(audit_regime("b", columns=TABLE).runs)) == (4, 4)
    assert report.groups[0].figures["output_throughput"].interval is None


@pytest.mark.parametrize("order", [("r.json", "client.log"), ("client.log", "r.json")])
def test_a_result_and_its_printed_table_are_one_run_in_two_ingests(order):
    put("r.json", saved := result(40.123))
    put("client.log", printed(saved))
    for file in order:
        ingest_files(file, "store")
    assert [group.paths for group in compare_runs("store").groups] == [["r.json"]]


def test_a_candidate_that_is_a_copy_of_its_baseline_fails_the_gate():
    shutil.copytree(put("before/r.json", result(40)).parent, "after")
    report = compare_runs(paths=["before", "after"], **GATE)
    assert (report.passed, "candidate_is_copy" in report.finding_counts) == (False, True)


def test_a_repetition_is_no_setting():
    put("r.csv", "seqs,rep,tok_s\n32,1,1000\n32,2,1010\n32,3,990\n64,1,800\n64,2,1100\n64,3,810\n")
    report = compare_runs(paths="r.csv", columns=TABLE | {"repetition": "rep"})
    assert [group.repeats for group in report.groups] == [3, 3]


@pytest.mark.parametrize(
    ("setting", "shown"),
    [("long_prefill_token_threshold", "threshold 8192"), ("chunked_prefill_size", "--chunked-prefill-size 8192")],
)
def test_an_engines_setting_is_shown_in_that_engines_words(cli, setting, shown):
    for value, seconds in [(2048, 80), (8192, 60)]:
        put(f"b/{seconds}.json", result(seconds, backend="openai") | {setting: value})
    assert shown in cli("regime", "b").out.replace(",", "")


def test_a_real_sweep_of_limits_on_an_h200(corpus, cli):
    folder = corpus / "projects/h200-limits/benchmarks"
    answer = cli("regime", folder, "--slo", "ttft_p99=1000", "--slo", "tpot_p99=60", "--verbose").out
    for fact in (
        "5 of 6 configs hold 1.67 to 1.69 req/s (offered 2) within the SLO, and fail at 2.5 req/s",
        "1 of 2 runs missed the SLO (TTFT p99 953 and 1,010 ms)",
        "At 5 req/s, 6 configs give 1,229 to 1,273 tok/s",
    ):
        assert fact in answer
