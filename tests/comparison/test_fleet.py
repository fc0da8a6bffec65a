"""`compare --trace`. The benchmark's requests have 300 tokens in and 100 out, and a replica holds 2 a second."""

import json

import pytest

from inferaudit import ingest_files
from inferaudit.compare.capacity.fleet.view import fleet_answer, fleet_section
from inferaudit.compare.view import view
from inferaudit.errors import InputError
from inferaudit.runtime.execute.execution import Execution
from inferaudit.view import Command


@pytest.fixture
def sweep(add):
    def write(**changes):
        for rate, ttft in ((1, 200), (2, 400), (4, 3000)):
            add(rate, ttft=ttft, **changes)

    return write


@pytest.fixture
def trace(tmp_path_factory):
    """Writes a trace from each minute's requests. Its last second has a request."""

    def write(*minutes, inputs=None, timed=True):
        times = [
            (minute, 60_000 * minute + (59_999 * n) // (requests - 1))
            for minute, requests in enumerate(minutes)
            for n in range(requests)
        ]
        rows = (
            {"timestamp": ms * timed, "input_length": (inputs or {}).get(minute, 300), "output_length": 100}
            | {"hash_ids": [n]}
            for n, (minute, ms) in enumerate(times)
        )
        path = tmp_path_factory.mktemp("trace") / "day.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


def test_replicas_hours_and_cost(sweep, trace, compare):
    sweep()
    report = compare(trace=trace(120, 0, 601, 240), replica_hour_price=6)
    own = report.trace.fleets[0].replicas
    assert (own.by_window, own.peak, own.peak_at_s) == ([1, 1, 6, 2], 6, 120)
    assert (own.fixed_hours, own.following_hours) == pytest.approx((24 / 60, 10 / 60))
    assert (own.fixed_cost, own.following_cost) == pytest.approx((2.4, 1))
    assert own.peak == compare(target_rate=report.trace.peak_rate).curves[0].replicas
    assert view(report).answer.startswith("This trace needs 6 replicas at its peak")
    [panel] = fleet_section(report).blocks[0].panels
    assert [point.y for point in panel.series[0].points][:-1] == report.trace.fleets[0].replicas.by_window
    assert panel.markers[0].y == 6


@pytest.mark.parametrize(("window", "by_window", "seconds"), [(120, [2, 3], 420), (3600, [3], 540)])
def test_a_short_last_window_is_neither_diluted_nor_billed_in_full(sweep, trace, compare, window, by_window, seconds):
    sweep()
    own = compare(trace=trace(240, 120, 600), window=window).trace.fleets[0].replicas
    assert (own.by_window, own.following_hours) == (by_window, pytest.approx(seconds / 3600))


def test_a_window_of_long_prompts_gets_more_replicas(sweep, trace, compare):
    sweep()
    report = compare(trace=trace(240, 240, 240, 120, inputs={3: 1200}))
    own = report.trace.fleets[0].replicas
    assert (own.by_window, own.peak_by_requests) == ([2, 2, 2, 4], 2)
    assert "14% of requests come in windows" in " ".join(fleet_answer(report).basis)


def test_a_store_and_small_shards_give_the_same(sweep, trace, compare, tmp_path_factory):
    sweep()
    path, store = trace(120, 0, 601, 240), tmp_path_factory.mktemp("stores") / "store"
    assert not ingest_files([path, trace(5, 5)], store).findings
    expected = compare(trace=path).trace.fleets
    assert compare(trace=path, execution=Execution(shard_size=4096)).trace.fleets == expected
    assert compare(trace=store, trace_name=str(path)).trace.fleets == expected


@pytest.mark.parametrize(
    ("changes", "slo", "why"),
    [
        ({"prompt_tokens": 150}, 1000, "150 tokens in and 100 out, far from the trace's 300 in and 100 out"),
        ({"prompt_tokens": 500}, 1000, "far from the trace's"),
        ({"total_input_tokens": None}, 1000, "do not say how long"),
        ({"random_prefix_len": 240}, 1000, "reused 80% of their prompt tokens"),
        ({}, 10, "no load that was tried"),
    ],
)
def test_no_count_but_a_command(sweep, trace, compare, changes, slo, why):
    sweep(**changes)
    report = compare(trace=trace(120, 120), slo={"ttft_p99": slo})
    assert report.trace.fleets[0].replicas is None
    assert why in view(report).answer
    assert Command(report.trace.benchmark_command) in view(report).next_step
    assert "--model toy --dataset-name random --random-input-len 300 --random-output-len 100" in (
        report.trace.benchmark_command
    )


def test_one_load_gives_no_count(add, trace, compare):
    add(2)
    assert "no config ran at several rates" in view(compare(trace=trace(120, 120))).answer


def test_an_untimed_trace_gives_no_count(sweep, trace, compare):
    sweep()
    report = compare(trace=trace(120, timed=False))
    assert (report.trace.fleets[0].replicas, report.trace.benchmark_command) == (None, None)
    assert "arrival time" in view(report).answer


def test_the_smallest_fleet_of_the_matching_workload_leads(add, sweep, trace, compare):
    sweep(max_num_seqs=8)
    for rate in (2, 4):
        add(rate, max_num_seqs=64)
        add(rate * 10, max_num_seqs=64, prompt_tokens=30)
    report = compare(trace=trace(480, 480))
    assert [fleet.replicas and fleet.replicas.peak for fleet in report.trace.fleets] == [2, 4, None]
    assert "2 replicas (toy, 300 in 100 out: max_num_seqs=64)" in view(report).answer


@pytest.mark.parametrize(
    ("options", "says"),
    [({"window": 5}, "need a --trace"), ({"trace": "t", "slo": None}, "SLO"), ({"trace": "t", "window": 0}, "least 1")],
)
def test_unusable_requests(compare, options, says):
    with pytest.raises(InputError, match=says):
        compare(**options)
