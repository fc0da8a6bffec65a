"""compare on files: workloads, names, filters, clusters and trends."""

import json

import pytest

from inferaudit import InputError, compare_runs, ingest_files
from inferaudit.compare.view import view
from inferaudit.runs.groups.repeats import two_clusters


@pytest.fixture
def result(tmp_path):
    def write(name, tokens_per_s=1000.0, prompt=128, day=1, **more):
        fields = {"date": f"202601{day:02}-120000", "backend": "vllm", "model_id": "org/m", "tokenizer_id": "m"}
        fields |= {"num_prompts": 200}
        fields |= {"request_rate": "inf", "max_concurrency": 8, "completed": 200, "failed": 0}
        fields |= {"duration": 20_000 / tokens_per_s, "total_input_tokens": 200 * prompt, "total_output_tokens": 20_000}
        fields |= {"request_throughput": tokens_per_s / 100, "output_throughput": tokens_per_s}
        fields |= {"mean_ttft_ms": 90.0, "median_ttft_ms": 80.0, "p99_ttft_ms": 200.0}
        (path := tmp_path / "runs" / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(fields | more))
        return tmp_path / "runs"

    return write


def test_files_and_a_store_agree(result, tmp_path):
    for n, rate in enumerate((900, 1000, 1100, 1500)):
        runs = result(f"r{n}", rate, max_concurrency=8 if n < 3 else 16)
    ingest_files([runs], tmp_path / "store")
    direct, stored = compare_runs(paths=runs), compare_runs(paths=tmp_path / "store")
    assert direct.best == stored.best == "max_concurrency=16"
    assert [group.figures for group in direct.groups] == [group.figures for group in stored.groups]
    with pytest.raises(InputError, match="give them to ingest"):
        compare_runs(tmp_path / "store", label={"tp": 2})
    with pytest.raises(InputError, match="either"):
        compare_runs()


def test_prompt_lengths_make_two_workloads(result):
    for n in range(2):
        result(f"short_run{n}", 2000 + n)
        runs = result(f"long_run{n}", 500 + n, prompt=2048)
    report = compare_runs(paths=runs)
    assert [(group.repeats, group.workload, group.best) for group in report.groups] == [(2, 1, True), (2, 2, True)]
    assert (report.best, report.findings) == (None, [])
    assert "not rivals" in view(report).answer
    assert compare_runs(paths=runs, where={"prompt_tokens": 2048}).runs == 2


def test_a_fixed_length_is_another_workload_than_a_dataset_near_it(result):
    for n, prompt in enumerate((128, 170.5, 185.25)):
        runs = result(f"r{n}", 1000 + n, prompt=prompt, total_input_tokens=int(200 * prompt))
    assert [group.repeats for group in compare_runs(paths=runs).groups] == [1, 2]


def test_an_offline_benchmark_is_no_rival_of_a_server(result):
    offline = {"elapsed_time": 1.0, "num_requests": 80, "total_num_tokens": 8000}
    offline |= {"requests_per_second": 80.0, "tokens_per_second": 8000.0}
    ((runs := result("served")) / "offline.json").write_text(json.dumps(offline))
    assert len(compare_runs(paths=runs).workloads) == 2


def test_models_are_rivals_only_when_asked(result):
    result("a", 1000)
    runs = result("b", 3000, model_id="org/small")
    assert compare_runs(paths=runs).best is None
    assert compare_runs(paths=runs, by=["model"]).best == "model=org/small"


def test_two_deployments_are_told_apart_by_their_folders(result):
    for n in range(3):
        result(f"tp2/{n}", 800 + 10 * n)
        runs = result(f"tp4/{n}", 1500 + 10 * n)
    assert compare_runs(paths=runs).best == "tp=4"
    labelled = {"paths": runs, "label_from": [r"tp(?P<tp>\d+)/"]}
    assert (compare_runs(**labelled).best, compare_runs(**labelled).findings) == ("tp=4", [])
    assert [group.repeats for group in compare_runs(**labelled, where={"TP": "4"}).groups] == [3]
    with pytest.raises(InputError, match=r"--where: no run has tp=8\. Choose from 2, 4"):
        compare_runs(**labelled, where={"tp": 8})


@pytest.mark.parametrize("values", [[100, 101, 102, 160], [100, 110, 120, 130, 140, 150], [100, 101, 108, 109]])
def test_an_outlier_a_spread_or_a_small_gap_is_not_two_clusters(values):
    assert two_clusters(values) is None


def test_no_interval_goes_below_zero(result):
    result("run1", 1000, p99_ttft_ms=100.0)
    report = compare_runs(paths=result("run2", 1010, p99_ttft_ms=900.0))
    assert report.groups[0].figures["ttft_p99_ms"].interval.low == 0


def test_names_are_short_and_labels_whole(result):
    for size in (1, 2):
        settings = {"max_num_seqs": 8 * size, "max_num_batched_tokens": 512 * size, "tensor_parallel_size": size}
        runs = result(f"r{size}", 1000 * size, **settings)
    report = compare_runs(paths=runs)
    assert [group.name for group in report.groups] == ["max_num_seqs=8", "max_num_seqs=16"]
    assert report.best == "max_num_batched_tokens=1024, max_num_seqs=16, tensor_parallel_size=2"


def test_the_latest_day_is_judged_against_the_one_before(result):
    for day, rate in ((3, 900), (1, 500), (2, 1000)):
        runs = result(f"day{day}", rate, day=day)
    report = compare_runs(paths=runs, baseline="previous", max_regression=0.05)
    assert (report.baseline, report.candidate, report.passed) == ({"date": "2026-01-02"}, {"date": "2026-01-03"}, False)
    assert [point.figures["output_throughput"] for point in report.trends[0].points] == [500, 1000, 900]
    assert compare_runs(
        paths=runs, where={"date": "2026-01-01,2026-01-02"}, baseline="previous", max_regression=0
    ).passed


def test_the_previous_build_is_not_guessed_among_equal_dates(result):
    for name, day in (("a", 1), ("b", 1), ("c", 2)):
        runs = result(f"{name}/r", day=day)
    with pytest.raises(InputError, match="which two builds are the latest"):
        compare_runs(paths=sorted(runs.iterdir()), baseline="previous")


def test_a_failed_gate_names_the_limit_of_its_figure(result):
    result("old/r")
    runs = result("new/r", p99_ttft_ms=202.0)
    limits = {"max_regression": 0.05, "max_regression_by_figure": {"ttft_p99": 0}}
    answer = view(compare_runs(paths=sorted(runs.iterdir()), baseline={"name": "old"}, **limits))
    assert "regressed by over 0%, with ttft p99 1.0% worse" in answer.answer
    assert answer.tone == "bad"


def test_workloads_of_equal_lengths_are_named_by_their_settings(result):
    result("a", 1000)
    result("b", 1001, dataset_name="sonnet")
    report = compare_runs(paths=result("c", 1002, dataset_name="random"))
    names = {workload.name.removeprefix("m, 128 in 100 out, ") for workload in report.workloads}
    assert names == {"dataset_name=random", "dataset_name=sonnet", "no dataset_name"}


def test_folders_name_builds(result):
    result("old/r", 1000)
    runs = result("new/r", 990)
    report = compare_runs(paths=[runs / "old", runs / "new"], baseline={"name": "old"}, max_regression=0.05)
    assert (report.passed, report.best) == (True, "name=old")


def test_key_figures_write_a_latency_in_capitals(result):
    figures = view(compare_runs(paths=result("only"))).key_figures
    assert (figures["Output throughput"], figures["TTFT p99"]) == ("1,000 tok/s", "200 ms")
