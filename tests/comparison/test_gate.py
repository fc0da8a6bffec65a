import numpy as np
import pytest

from inferaudit.compare.gate.judge import judge_gate
from inferaudit.compare.gate.rules import Rules, figure_limits
from inferaudit.compare.gate.view import gate_answer
from inferaudit.compare.judge import summarise
from inferaudit.compare.report import FIGURES, RATES, Axes, CompareReport, Gap
from inferaudit.compare.views.markdown import summary
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.results.parsed import Summary
from inferaudit.runs.groups.group import Group
from inferaudit.runs.run import Run
from inferaudit.runs.settings import label
from inferaudit.store.copies import Content

OLD = {"name": "old"}


def side(name, load=8, repeats=1, failed=0, model="m", group=None, **figures):
    """Returns a group of runs, of 200 requests each. A figure is one value, or one for each run."""
    figures = {"output_throughput": 500, "ttft_p99_ms": 200, "itl_p99_ms": 30} | figures
    values = {f: v if isinstance(v, list) else [v] * repeats for f, v in figures.items() if v is not None}
    key, tokens = {"name": name, "load": load}, (group or {}).get("input_tokens_per_request", 300)
    totals = {
        "requests": 200,
        "failed": failed,
        "completed": 200,
        "input_tokens": 200 * tokens,
        "output_tokens": 20_000,
    }
    summary, runs = Summary(format="vllm", **totals), []
    for n in range(repeats):
        runs.append(run := Run("", "", "r.json", 1, summary, Content(()), figures={f: v[n] for f, v in values.items()}))
        run.settings = key | {"model": model}
        for code in (group or {}).get("broken", ()):
            run.warn(code, "")
    return Group(key, runs, label(key), workload=(group or {}).get("workload", 1))


def gate(*groups, gaps=(), lost=None, limit=0.05, limits=None, **options):
    rules, findings = Rules(OLD, limit=limit, limits=figure_limits(limits or {}), **options), Findings()
    comparisons, passed = judge_gate(groups, rules, False, gaps, lost or {}, findings)
    return CompareReport(
        store="s",
        by=["name", "load"],
        slo=None,
        runs=sum(len(group.runs) for group in groups),
        traces_left_out=0,
        axes=Axes(throughput="output_throughput", latency="ttft_p99_ms", latency_limit_ms=None),
        best=None,
        best_by=None,
        too_close_to_call=[],
        groups=[summarise(group, None, None) for group in groups],
        baseline=OLD,
        candidate=rules.candidate or None,
        max_regression=limit,
        max_regression_by_figure=rules.limits,
        significant_only=rules.significant_only,
        comparisons=comparisons,
        passed=passed,
        gaps=list(gaps),
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ({"itl_p99_ms": 300}, "regressed by over 5%, with itl p99 900.0% worse"),
        ({"failed": 8, "output_throughput": 480}, "regressed, with 4% of requests failing, against 0%"),
        ({"failed": None}, "a run lacks failure_rate"),
        ({"itl_p99_ms": None}, "a run lacks itl_p99_ms"),
        ({"group": {"broken": ["little_text"]}}, "it has a broken run (little_text)"),
        ({"group": {"workload": 2}}, "another workload"),
        ({"model": "other", "group": {"workload": 2, "input_tokens_per_request": 20}}, "another workload"),
    ],
)
@pytest.mark.parametrize("significant_only", [False, True])
def test_what_fails_the_gate(new, reason, significant_only):
    report = gate(side("old"), side("new", **new), significant_only=significant_only)
    assert report.passed is False and reason in gate_answer(report).sentence


def test_a_broken_baseline_fails_and_another_model_warns():
    assert gate(side("old", group={"broken": ["little_text"]}), side("new")).passed is False
    report = gate(side("old"), side("new", model="m-fp8", group={"workload": 2}))
    assert (report.passed, report.finding_counts) == (True, {"different_model": 1})


def test_each_candidate_needs_every_point():
    sides = side("old"), side("old", 64), side("a"), side("a", 64), side("b")
    assert gate_answer(gate(*sides)).sentence == "Gate failed: name=b lacks the baseline's point load=64."
    assert gate(*sides, candidate={"name": "a"}).passed is True
    assert gate(*sides, candidate={"name": "b"}).passed is False
    assert gate(*sides, candidate={"name": "b", "load": 8}).passed is True
    assert [pair.verdict for pair in gate(*sides, limit=None).comparisons] == [None] * 3
    with pytest.raises(InputError, match="--candidate: no run outside the baseline has name=old"):
        gate(*sides, candidate=OLD)


@pytest.mark.parametrize(("owner", "passed"), [("a", False), ("b", True), (None, False)])
def test_only_gaps_that_may_be_the_candidates_count(owner, passed):
    gaps = [Gap(code="rejected_file", message="m", path="r.json", name=owner)]
    assert gate(side("old"), side("a"), side("b"), gaps=gaps, candidate={"name": "a"}).passed is passed


@pytest.mark.parametrize(
    ("limit", "limits", "passed"),
    [
        (0.05, {}, False),
        (0.05, {"ttft_p99": 0.2}, True),
        (0.05, {"ttft": 0.2}, True),
        (0.5, {"ttft_p99": 0.1, "ttft": 0.2}, False),
        (None, {"throughput": 0.05}, True),
        (None, {"ttft_mean": 0.05}, False),
        (None, {"ttft_mean": 0.2}, True),
        (None, {"e2e": 0.5}, False),  # no run has it
        (None, {"ttft_p95": 0.5}, False),
    ],
)
def test_limits_by_figure(limit, limits, passed):
    sides = side("old", ttft_mean_ms=100), side("new", ttft_p99_ms=230, ttft_mean_ms=110)
    assert gate(*sides, limit=limit, limits=limits).passed is passed


def test_names_of_figures():
    for typed in ("ttft_p99", "p99_ttft_ms", " TTFT-P99 ", "ttft p99.0"):
        assert figure_limits({typed: 0.1}) == {"ttft_p99_ms": 0.1}
    assert list(figure_limits({"median_e2el_ms": 0, "Failure-Rate": 0})) == ["e2e_p50_ms", "failure_rate"]
    for given in ({"speed": 1}, {"throughput_p99": 1}, {"ttft": -1}, {"e2e": 1, "e2el": 2}):
        with pytest.raises(InputError, match="--max-regression"):
            figure_limits(given)


@pytest.mark.parametrize(
    ("old", "new", "options", "passed"),
    [
        (2, 2, {}, True),
        (2, 3, {}, False),
        (0, 1, {"limit": None, "limits": {"ttft": 1}}, False),
        (2, 4, {"limits": {"failure_rate": 0.01}}, True),
        (2, 5, {"limits": {"failure_rate": 0.01}}, False),
        (2, 5, {"significant_only": True}, True),
        (2, 20, {"significant_only": True}, False),
        (None, None, {}, True),
        (None, 1, {}, False),
    ],
)
def test_failed_requests(old, new, options, passed):
    assert gate(side("old", failed=old), side("new", failed=new), **options).passed is passed


def test_one_noisy_figure_passes_and_hides_no_other():
    old, noisy = side("old", repeats=3, ttft_p99_ms=[220, 240, 230]), {"repeats": 3, "ttft_p99_ms": [222, 300, 228]}
    assert gate(old, side("new", **noisy)).passed is False
    report = gate(old, side("new", **noisy), significant_only=True)
    assert (
        report.passed and "within the runs' noise: name=new, load=8, with ttft p99 8.7%" in gate_answer(report).basis[0]
    )
    assert gate(old, side("new", **noisy, output_throughput=470), significant_only=True).passed is False


def test_a_single_run_is_no_free_pass():
    report = gate(side("old", repeats=3), side("new", ttft_p99_ms=212), significant_only=True)
    assert report.passed is False and "the noise is unknown, so the means decided" in gate_answer(report).basis[0]


def failed_share(worse, shared, points, builds, noise=0.03):
    """Simulates builds of 3 repeats, in which the figures `worse` are 15% worse at every load point.

    `shared` is the share of the noise's variance that is common to a run's figures.
    """
    random, failed = np.random.default_rng(0), 0
    signs = np.array([[-1 if figure in RATES else 1] for figure in FIGURES])
    shift = 1 + 0.15 * signs * np.array([[figure in worse] for figure in FIGURES])

    def measured(name, load):
        common, own = random.normal(size=3), random.normal(size=(len(FIGURES), 3))
        values = 100 * (1 + noise * (shared**0.5 * signs * common + (1 - shared) ** 0.5 * own))
        values *= shift if name == "new" else 1
        return side(name, load, 3, **dict(zip(FIGURES, values.tolist(), strict=True)))

    for _ in range(builds):
        sides = [measured(name, load) for name in ("old", "new") for load in range(points)]
        failed += not gate(*sides, significant_only=True).passed
    return failed / builds


@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize("points", [1, 5])
def test_simulated_builds(shared, points):
    assert failed_share((), shared, points, 300) <= 0.05
    assert failed_share(FIGURES, shared, points, 100) >= 0.9
    assert failed_share(["ttft_p99_ms"], shared, points, 100) >= 0.8


def test_markdown_starts_with_the_verdict():
    text = summary(gate(side("old"), side("old", 64), side("new", ttft_p99_ms=300, failed=8)))
    assert text.startswith("**Gate failed: name=new, load=8 regressed, with 4% of requests failing, against 0%.**\n")
    assert "| name=new, load=8 | ttft p99 (ms) | 200 | 300 | 50.0% worse | 5% | regressed |" in text
    assert "| name=new, load=64 |  |  |  |  |  | missing |" in text


def test_markdown_without_a_baseline_lists_the_groups():
    report = gate(side("old"), side("new"), limit=None).model_copy(update={"comparisons": []})
    assert "| name=new, load=8 | 1 | 500 | 200 |" in summary(report)


def test_markdown_is_bounded_and_keeps_text_as_text():
    hostile = "a|b <img src=x> [c](http://d.example) @team #1 `e`\n# f" + "x" * 5000
    text = summary(gate(*(side(n, load, ttft_p99_ms=len(n)) for n in ("old", hostile) for load in range(200))))
    assert len(text) < 10_000 and "And 180 more comparisons." in text
    assert not [part for part in ("a|b", "<img", "[c]", "http://", "@team", "#1", " `e", "\n# f") if part in text]
