import csv
import json

import polars as pl
import pytest

from inferaudit.compare.audit import compare_runs
from inferaudit.csv_export import write_csv
from inferaudit.errors import InputError
from inferaudit.stats.pareto import on_front
from inferaudit.store import write
from inferaudit.store.copies import Content

USUAL = {"format": "vllm", "model": "m", "requests": 100, "completed": 100, "failed": 0, "duration_s": 10.0}
USUAL |= {"input_tokens": 5000, "output_tokens": 1000, "output_throughput": 100.0, "ttft_p99_ms": 200.0}


@pytest.fixture
def add(tmp_path):
    """Stores a run in tmp_path. Its requests are split over two files."""

    def store(artifact, seqs=8, name=None, rows=(), warning=None, **figures):
        draft, ids = write.begin(str(tmp_path)), {"artifact_id": artifact, "run_id": f"run-{artifact}"}
        run = USUAL | ids | {"name": name, "path": f"{artifact}.json", "parameters": json.dumps({"max_num_seqs": seqs})}
        run |= figures
        tables = [("runs", [run]), *(("requests", [row | ids for row in rows[half::2]]) for half in (0, 1))]
        if warning:
            tables.append(("findings", [ids | {"code": warning, "severity": "warning", "message": "m"}]))
        files = [
            (table, draft.write(table, str(n), pl.DataFrame(data))) for n, (table, data) in enumerate(tables) if data
        ]
        contents = {artifact: {ids["run_id"]: Content((artifact,))}}
        write.commit(draft, 1, [write.CommitRow(artifact, name, run["path"], *file) for file in files], contents)

    return store


def requests(n, ttft_ms=100, **columns):
    ttft_ns = ttft_ms and round(ttft_ms * 1e6)
    return [{"success": True, "output_tokens": 10, "ttft_ns": ttft_ns, "phase": "profiling"} | columns] * n


def test_repeats_get_a_t_interval_and_the_front_is_marked(add, tmp_path):
    for n, rate in enumerate((90, 100, 110)):
        add(f"a_run{n}", output_throughput=rate)
    add("b", 32, output_throughput=300, ttft_p99_ms=900)
    add("c", 128, output_throughput=250, ttft_p99_ms=950)
    add("trace", 1, trace="{}")
    report = compare_runs(tmp_path)
    assert (report.by, report.best, report.traces_left_out) == (["max_num_seqs"], "max_num_seqs=32", 1)
    assert [(group.repeats, group.pareto) for group in report.groups] == [(3, True), (1, True), (1, False)]
    interval = report.groups[0].figures["output_throughput"].interval
    assert (interval.low, interval.high) == pytest.approx((75.1586, 124.8414), abs=1e-4)
    assert report.groups[1].figures["output_throughput"].interval is None
    assert report.findings == []


def test_failed_and_unknown_groups_never_win(add, tmp_path):
    add("a")
    add("b", 16, completed=0, failed=100, output_throughput=900, ttft_p99_ms=0, warning="all_failed")
    add("c", 32, output_throughput=None, duration_s=None, ttft_p99_ms=1)
    for slo in (None, {"ttft": 500}):
        report = compare_runs(tmp_path, slo=slo)
        assert [(group.best, group.pareto) for group in report.groups] == [(True, True), (False, False), (False, False)]
        assert report.finding_counts["all_failed"] == 1


def test_goodput_counts_failures_as_misses_and_leaves_out_warmup(add, tmp_path):
    add("a", rows=requests(95, 333.3) + requests(5, 333.301) + requests(9, phase="warmup"), goodput=1)
    add("b", 32, rows=requests(94) + requests(6, success=False), duration_s=1, output_throughput=900)
    report = compare_runs(tmp_path, slo={"ttft": 333.3})
    assert [(g.mean("goodput"), g.attainment, g.best) for g in report.groups] == [(9.5, 0.95, True), (94, 0.94, False)]
    assert (report.best_by, report.axes.latency, report.axes.latency_limit_ms) == ("goodput", "ttft_p99_ms", 333.3)


@pytest.mark.parametrize(
    ("rows", "why"), [([], "no per-request"), (requests(99), "only 99"), (requests(100, None), "have no ttft")]
)
def test_goodput_is_unknown_from_partial_data(add, tmp_path, rows, why):
    add("a", rows=rows, goodput=7)
    report = compare_runs(tmp_path, slo={"ttft": 500})
    assert (report.groups[0].figures["goodput"], report.groups[0].attainment) == (None, None)
    assert why in report.findings[0].message


@pytest.mark.parametrize(
    ("saved", "meets"),
    [
        ({"ttft_p99_ms": 500}, True),
        ({"ttft_p99_ms": 900, "ttft_p95_ms": 400}, True),
        ({"ttft_p99_ms": 900}, None),
        ({"ttft_p99_ms": 900, "ttft_p95_ms": 600}, False),
        ({"completed": 90, "failed": 10}, False),
    ],
)
def test_saved_percentiles_stand_in_for_requests(add, tmp_path, saved, meets):
    add("a", **saved)
    (group,) = compare_runs(tmp_path, slo={"ttft": 500}).groups
    assert (group.meets_slo, group.best) == (meets, bool(meets))


def test_one_file_under_two_names_is_one_repeat(add, tmp_path):
    for name in ("x", "y"):
        add("a", name=name, rows=requests(100), warning="client_queueing")
    report = compare_runs(tmp_path, by=["--Max-Num-Seqs"], slo={"ttft": 500})
    assert [(group.repeats, group.mean("goodput")) for group in report.groups] == [(1, 10)]
    assert report.finding_counts == {"client_queueing": 1, "duplicate_run": 1}
    assert [group.mean("goodput") for group in compare_runs(tmp_path, slo={"ttft": 500}).groups] == [10, 10]


def test_unfair_comparisons_warn(add, tmp_path):
    add("a")
    add("b-run1", 32, output_tokens=1100)
    assert compare_runs(tmp_path, by=["model"]).finding_counts == {"mixed_group": 1, "unequal_work": 1}
    add("b-run2", 32)
    assert "the repeats of max_num_seqs=32 did unequal work" in str(
        [f.message for f in compare_runs(tmp_path).findings]
    )


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ({"output_throughput": 95, "ttft_p99_ms": 210}, "pass"),
        ({"output_throughput": 94.9}, "regressed"),
        ({"ttft_p99_ms": 211}, "regressed"),
        ({"ttft_p99_ms": None}, "unknown"),
        ({"seqs": 64}, "unknown"),
    ],
)
def test_gate_pairs_on_the_other_keys(add, tmp_path, after, verdict):
    add("a", name="before")
    add("b", 32, name="before", output_throughput=500)
    add("c", name="after", **after)
    add("d", 32, name="after", output_throughput=501)
    report = compare_runs(tmp_path, baseline={"Name": "before"}, max_regression=0.05)
    assert ({pair.verdict for pair in report.comparisons}, report.passed) == ({verdict, "pass"}, verdict == "pass")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": ["seqs"]}, "Choose from model, format, name, path, max_num_seqs"),
        ({"baseline": {"max_num_seqs": 9}}, "Choose from 8"),
        ({"baseline": {"max_num_seqs": "8.0"}}, "nothing to compare"),
        ({"max_regression": 0.05}, "needs a baseline"),
    ],
)
def test_unusable_requests(add, tmp_path, settings, message):
    add("a")
    with pytest.raises(InputError, match=message):
        compare_runs(tmp_path, **settings)


def test_command(add, tmp_path, cli):
    for n in range(2):
        add(f"a-run{n}", rows=requests(100), output_throughput=12_000 + n)
        add(f"b-run{n}", 32, rows=requests(100), duration_s=20)
    arguments = ["compare", "--store", tmp_path, "--slo", "ttft=500", "--baseline", "max-num-seqs=8"]
    ended = cli(*arguments, "--max-regression", "5%", "--csv", tmp_path / "t.csv")
    assert ended.code == 1
    assert ended.out.startswith(
        "Gate failed: max_num_seqs=32 regressed by over 5%, with output throughput 99.2% worse."
    )
    assert "goodput (req/s) 10 5 50.0% worse 5% regressed" in " ".join(ended.out.split())
    assert "best" not in cli(*arguments, "--max-regression", "5%", "--verbose").out.lower()
    best = "Best within ttft <= 500 ms for 95% of requests: max_num_seqs=8, with median goodput 10"
    assert cli(*arguments[:-2]).out.startswith(best)
    exported = pl.read_csv(tmp_path / "t.csv").select("max_num_seqs", "goodput_mean", "verdict")
    assert exported.rows() == [(8, 10, None), (32, 5, "regressed")]
    table = compare_runs(tmp_path, slo={"ttft": 500}).to_polars()
    assert table.select("max_num_seqs", "goodput_mean", "meets_slo").rows() == [(8, 10, True), (32, 5, True)]
    assert json.loads(cli(*arguments, "--json").out)["passed"] is None
    assert cli(*arguments, "--max-regression", "100%").code == 0
    assert cli(*arguments, "--max-regression", "0.5").code == 2


def test_csv_text_cannot_run_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+1", "-x", "@a", "\tb", " =c", "a=b"]
    write_csv(str(tmp_path / "t.csv"), pl.DataFrame({"=h": texts, "n": [-1.5] * 7}))
    with open(tmp_path / "t.csv", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [["'=h", "n"], *([f"'{text}", -1.5] for text in texts[:-1]), ["a=b", -1.5]]


def test_front_keeps_ties_and_drops_the_dominated():
    points = [(2, 2), (2, 2), (2, 3), (1, 2), (1, 1), (9, None)]
    assert on_front(points) == [True, True, False, False, True, False]
