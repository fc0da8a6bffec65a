"""Sweeps with no step records: summaries, people's own tables, and server logs."""

import json
import shutil

import pytest

from inferaudit import InputError, audit_regime, draw_report

START = "INFO 01-05 10:00:00 [api_utils.py:1] non-default args: {}\n"
SAMPLE = (
    "INFO 01-05 10:01:{}0 [loggers.py:1] Engine 000: Avg prompt throughput: 300.0 tokens/s, Avg generation "
    "throughput: 900.0 tokens/s, Running: {} reqs, Waiting: 9 reqs, GPU KV cache usage: 20.0%, "
    "Prefix cache hit rate: 0.0%\n"
)


def summary(path, throughput, prompt=100, **keys):
    """A result of `vllm bench serve` without details: 100 requests of 10 output tokens."""
    duration = 1000 / throughput
    result = {"model_id": "m", "tokenizer_id": "m", "num_prompts": 100, "completed": 100, "duration": duration}
    result |= {"total_input_tokens": 100 * prompt, "total_output_tokens": 1000, "date": str(path)}
    result |= {"request_throughput": 100 / duration, "output_throughput": throughput}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result | keys))


def log(path, running, **arguments):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(START.format({"model": "m", **arguments}) + "".join(SAMPLE.format(n, running) for n in range(6)))


def steps(report):
    return [(change.limit, change.from_value, change.to, change.paid) for change in report.changes]


@pytest.fixture
def sweep(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "sweep")


def config_folder(sweep, mns, mbbt):
    return next(sweep.glob(f"*={mns}-*={mbbt}"))


def test_results_alone_say_which_change_paid(sweep, cli):
    shutil.rmtree(sweep / "steps")
    report = audit_regime(sweep)
    assert (report.decision, report.evidence, report.objective) == ("STOP_NO_STEP_RECORDS", "none", "goodput")
    assert (report.best_config.config_id, report.findings) == ("mns32_mbbt2048", [])
    assert {(c.source, c.limit) for c in report.changes if c.paid} == {
        ("mns8_mbbt2048", "mns"),
        ("mns32_mbbt192", "mbbt"),
    }
    ended = cli("regime", "--run-root", sweep, "--verbose")
    assert (ended.code, "--scheduler-cls inferaudit.recorder.Scheduler\n" in ended.out) == (0, True)


def test_no_config_meets_the_slo(sample, cli):
    report = audit_regime(sample, slo={"ttft": 1})
    assert (report.best_config, report.loads[0].nearest_to_slo) == (None, "mns32_mbbt2048")
    assert (
        "No config meets the SLO: the nearest is MNS 32, MBBT 2048"
        in cli("regime", "--run-root", sample, "--slo", "ttft=1").out
    )


@pytest.mark.parametrize("name", ["latest", "A"])
def test_a_link_is_no_second_run(sweep, name):
    (sweep / name).symlink_to(config_folder(sweep, 32, 2048).name)
    report = audit_regime(sweep)
    assert (len(report.runs), report.findings) == (15, [])
    assert not any(f"/{name}/" in run.result_path for run in report.runs)


def results_gone(sweep):
    shutil.rmtree(config_folder(sweep, 32, 2048))


def middle_run_gone(sweep):
    (config_folder(sweep, 8, 2048) / "run=1.json").unlink()


def impossible_duration(sweep):
    path = config_folder(sweep, 32, 2048) / "run=2.json"
    result = json.loads(path.read_text())
    path.write_text(json.dumps(result | {"duration": 1000 * result["duration"]}))


@pytest.mark.parametrize(
    ("damage", "code", "named"),
    [
        (results_gone, "results_missing", "steps-433"),
        (middle_run_gone, "missing_run", "run=1.json"),
        (impossible_duration, "self_contradiction", "run=2.json"),
    ],
)
def test_lost_or_impossible_data_has_no_winner(sweep, damage, code, named):
    damage(sweep)
    report = audit_regime(sweep, slo={"ttft": 500})
    assert (report.decision, report.best_config, report.changes) == ("STOP_DATA_INVALID", None, [])
    assert any(named in f"{f.path} {f.message}" for f in report.findings if f.code == code)


def test_a_change_pays_only_if_it_does_in_every_repetition(tmp_path):
    for mns, throughputs in {
        8: (100, 101, 102),
        16: (150, 151, 105),
        32: (200, 201, 202, 90),
        64: (300, 301, 302),
    }.items():
        for number, throughput in enumerate(throughputs, 1):
            summary(tmp_path / f"mns{mns}_rep{number}.json", throughput)
    report = audit_regime(tmp_path)
    assert (report.objective, report.best_config.config_id) == ("output_throughput", "mns64")
    assert steps(report) == [("mns", 8, 16, False), ("mns", 16, 32, False), ("mns", 32, 64, True)]
    assert report.changes[0].gain == pytest.approx(150 / 101 - 1)

    (tmp_path / "mns16_rep2.json").unlink()
    assert [(f.code, f.severity) for f in audit_regime(tmp_path).findings] == [
        ("missing_run", "error"),
        ("mixed_group", "warning"),
        ("outlier_repeat", "warning"),
    ]


def test_loads_and_workloads_are_not_compared(tmp_path):
    summary(tmp_path / "a/mns8.json", 100, max_concurrency=64)
    summary(tmp_path / "a/mns16.json", 104, max_concurrency=64)
    summary(tmp_path / "b/mns32.json", 300, max_concurrency=96)
    summary(tmp_path / "c/mns32.json", 200, max_concurrency=64, prompt=2000)
    report = audit_regime(tmp_path)
    assert steps(report) == [("mns", 8, 16, False)]
    assert (len(report.loads), report.finding_counts) == (3, {"workloads_differ": 1})
    assert (report.loads[0].best[:5], report.loads[0].smallest_within_margin[:5]) == ("mns16", "mns8_")


def test_an_mns_that_cannot_bind_does_not_pay(tmp_path):
    summary(tmp_path / "mns32.json", 100, max_concurrency=32)
    summary(tmp_path / "mns64.json", 150, max_concurrency=32)
    report = audit_regime(tmp_path)
    assert (steps(report), report.finding_counts) == ([("mns", 32, 64, False)], {"limit_never_reached": 1})


def test_an_slo_is_held_against_saved_percentiles(tmp_path):
    summary(tmp_path / "mbbt512.json", 100, p99_ttft_ms=400.0)
    summary(tmp_path / "mbbt2048.json", 150, p99_ttft_ms=900.0)
    report = audit_regime(tmp_path, slo={"ttft": 500})
    assert (report.objective, report.best_config.config_id) == ("output_throughput", "mbbt512")
    assert report.finding_counts == {"goodput_unknown": 2, "slo_not_applied": 1}
    assert report.changes[0].latencies_ms["ttft_p99"].after == 900
    strict = audit_regime(tmp_path, slo={"ttft_p99": 50})
    assert (strict.best_config, strict.loads[0].nearest_to_slo) == (None, "mbbt512")


def test_a_config_whose_requests_failed_does_not_win_on_throughput(tmp_path):
    summary(tmp_path / "mns8.json", 100)
    halved = {"request_throughput": 20.0, "total_output_tokens": 500, "output_throughput": 200}
    summary(tmp_path / "mns16.json", 400, prompt=50, completed=50, **halved)
    report = audit_regime(tmp_path)
    assert (report.best_config.config_id, steps(report)) == ("mns8", [("mns", 8, 16, False)])


def test_runs_that_state_no_limit_show_no_change_until_they_are_labelled(tmp_path):
    summary(tmp_path / "small-8.json", 100)
    summary(tmp_path / "large-64.json", 200)
    report = audit_regime(tmp_path)
    assert (len(report.configs), report.changes, set(report.finding_counts)) == (2, [], {"limits_unknown"})
    assert steps(audit_regime(tmp_path, label_from=r"-(?P<mns>\d+)\.json")) == [("mns", 8, 64, True)]


def test_logs_give_the_settings_and_why_requests_queued(tmp_path):
    for name, mns, throughput in (("a", 8, 100), ("b", 16, 150)):
        log(tmp_path / name / "server.log", mns, max_num_seqs=mns, max_num_batched_tokens=2048)
        summary(tmp_path / name / "load" / "result.json", throughput)
    (tmp_path / "c.log").write_text("ERROR 01-05 10:00:25 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.\n")
    report = audit_regime(tmp_path)
    assert (report.evidence, report.best_config.config_id) == ("sampled", "mns16_mbbt2048")
    assert [(own.verdict, own.config_ids) for own in report.logs[:2]] == [
        ("mns", ["mns8_mbbt2048"]),
        ("mns", ["mns16_mbbt2048"]),
    ]
    assert [(f.code, f.path) for f in report.findings] == [("server_failed_to_start", str(tmp_path / "c.log"))]
    assert audit_regime(tmp_path / "a" / "load").logs == []  # nothing above the root is read


def test_logs_in_one_folder_go_with_the_results_of_their_name(tmp_path):
    for name, mns, throughput in (("small", 8, 100), ("large", 16, 150)):
        log(tmp_path / f"server_{name}.log", mns, max_num_seqs=mns)
        summary(tmp_path / f"{name}.json", throughput)
    assert steps(audit_regime(tmp_path)) == [("mns", 8, 16, True)]


def test_a_log_overrules_a_path_that_contradicts_it(tmp_path):
    for named, real in ((8, 8), (16, 64)):
        log(tmp_path / f"mns{named}" / "server.log", real, max_num_seqs=real)
        summary(tmp_path / f"mns{named}" / "result.json", 10 * real)
    report = audit_regime(tmp_path)
    assert (steps(report), report.finding_counts) == ([("mns", 8, 64, True)], {"path_contradicts_log": 1})


def test_a_doubtful_table_needs_a_map_which_may_leave_out_a_known_setting(tmp_path):
    (table := tmp_path / "grid.csv").write_text(
        "workload,max_num_seqs,rps\nchat,8,1\nchat,16,2\ncode,8,3\ncode,16,3.1\n"
    )
    with pytest.raises(InputError, match=r"workload, max_num_seqs, rps.*--column request_throughput=rps"):
        audit_regime(table)
    columns = {"mns": "max_num_seqs", "request_throughput": "rps"}
    report = audit_regime(table, columns=columns)
    assert (steps(report), report.findings) == ([("mns", 8, 16, True), ("mns", 8, 16, False)], [])


def test_a_tables_end_to_end_latency_names_the_config_with_the_best_tail(tmp_path, cli):
    (table := tmp_path / "grid.csv").write_text("mns,rps,tail\n8,4,2.0\n16,5,3.0\n")
    ended = cli("regime", table, "--verbose", "--column=mns=mns", "--column=goodput=rps", "--column=e2e_p99_s=tail")
    assert "If E2E p99 matters most: MNS 8 gives 2.0 s against 3.0 s" in ended.out


def test_a_manifest_of_another_harness_is_not_a_pilots(tmp_path):
    summary(tmp_path / "mns8.json", 100)
    (tmp_path / "manifest.json").write_text('{"gpu": "L4"}')
    assert audit_regime(tmp_path).layout == "stock"


MAP_4090 = "output_throughput=throughput_tok_s concurrency=concurrency ttft_p99_s=ttft_s.p99 tpot_p50_s=tpot_s.p50"


def test_the_real_4090_sweep_gives_its_authors_conclusion(corpus, cli, tmp_path):
    flags = [word for pair in MAP_4090.split() for word in ("--column", pair)]
    ended = cli("regime", corpus / "sweeps/4090-mns", *flags, "--verbose", "--output", saved := tmp_path / "r.json")
    report = json.loads(saved.read_text())
    assert (ended.code, report["evidence"]) == (0, "sampled")
    assert [(c["from"], c["to"]) for c in report["changes"] if c["paid"]] == [(32, 64)] * 2
    page = draw_report(saved)
    for words in (
        "MNS 128 at concurrency 160, with 2,753 tok/s",
        "it levels off after that",
        "trades latencies: TTFT p99 from 15.3 s to 7.9 s, TPOT p50 from 12.6 ms to 53.3 ms",
        "gpu_memory_utilization 0.9 in place of 0.8 made no real difference",
        "gpu_memory_utilization 0.95 did not start",
    ):
        assert (words in ended.out, words in page) == (True, True), words


@pytest.mark.parametrize(
    ("table", "limits", "says"),
    [
        ("exp5/tables/exp5_fair_c32_btok_max_num_seqs.csv", "mns mbbt", "MNS 32 to 128 made no real difference"),
        ("exp5/tables/exp5_fair_btok_sweep_c32.csv", "mbbt", "Raising MBBT from 256 to 3072 added 38%"),
        ("exp4/tables/exp4_result_summary.csv", "mns", "Smallest setting within 10% of it: MNS 48"),
    ],
)
def test_the_real_l4_sweeps_give_their_authors_conclusions(corpus, cli, table, limits, says):
    sources = {"mns": "max_num_seqs", "mbbt": "max_num_batched_tokens"}
    pairs = [
        "request_throughput=rps",
        "concurrency=concurrency",
        *(f"{name}={sources[name]}" for name in limits.split()),
    ]
    ended = cli("regime", "--verbose", corpus / "sweeps/l4-mns-mbbt" / table, *(f"--column={pair}" for pair in pairs))
    assert (ended.code, says in ended.out) == (0, True), ended.out


def test_a_lost_step_is_not_blamed_on_a_kv_connector(sample, tmp_path):
    sweep, middle_chunk = shutil.copytree(sample, tmp_path / "sweep"), '{"first":0,"middle":1,"final":0,"unsplit":0,'
    stream = next(path for path in sorted(sweep.glob("steps/*.jsonl")) if middle_chunk in path.read_text())
    lines = stream.read_text().splitlines(keepends=True)
    lines.remove([line for line in lines if middle_chunk in line][-1])
    stream.write_text("".join(lines))
    assert audit_regime(sweep).finding_counts.keys() == {"contiguous_step_indexes", "prompt_tokens_covered"}


def scrapes(path, running, kv=0.2, waiting=9):
    values = {"num_requests_running": running, "num_requests_waiting": waiting, "kv_cache_usage_perc": kv}
    path.write_text("".join(f'vllm:{name}{{engine="0"}} {value}\n' for name, value in values.items()) * 6)


@pytest.mark.parametrize("layout", ["mns{}/{}", "{1}_mns{0}"])
def test_metrics_beside_results_are_judged_with_their_limits(tmp_path, layout):
    for mns, running, kv in ((8, 8, 0.2), (32, 20, 0.98)):
        summary(tmp_path / (layout.format(mns, "result") + ".json"), 100 + mns, max_num_seqs=mns)
        scrapes(tmp_path / (layout.format(mns, "metrics") + ".prom"), running, kv)
    scrapes(tmp_path / "idle.prom", 0, 0, 0)
    report = audit_regime(tmp_path)
    limits = {config.config_id: config.mns for config in report.configs}
    verdicts = {limits[name]: log.verdict for log in report.logs for name in log.config_ids}
    assert (report.evidence, verdicts) == ("sampled", {8: "mns", 32: "kv"})
    assert [file.path for file in report.skipped] == [str(tmp_path / "idle.prom")]


def test_damaged_metrics_leave_the_results_standing(tmp_path):
    summary(tmp_path / "result.json", 100, max_num_seqs=8)
    scrapes(tmp_path / "metrics.prom", 8, kv=7)
    report = audit_regime(tmp_path)
    assert [(f.severity, f.line) for f in report.findings if f.code == "impossible_sample"] == [("warning", 3)]
    assert [log.verdict for log in report.logs] == ["unknown"]
