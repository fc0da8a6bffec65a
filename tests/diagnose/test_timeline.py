"""The timeline stands on the input's own clock, and the next step is what the headline says."""

import time
from datetime import UTC, datetime

import pytest

from inferaudit.diagnose.view import view
from inferaudit.diagnose.views.charts import timeline
from inferaudit.view import Command
from tests.diagnose.inputs import diagnose, header, only, periodic, samples, started, steps


def markers(engine, name):
    return [marker.x for marker in timeline(engine).panels[0].markers if marker.name == name]


def as_written(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%m-%d %H:%M:%S}"


def test_a_stall_that_ended_is_marked(tmp_path):
    stalled = samples(6, start=100, prompt=0, generation=0)
    engine = only(tmp_path, [started(), *samples(), *stalled, *samples(start=160)])
    assert not engine.stalled and list(map(as_written, markers(engine, "stall"))) == ["12-25 17:01:40"]


def test_a_log_without_years_goes_on_past_new_year(tmp_path):
    engine = only(tmp_path, samples(start=6 * 86_400 + 7 * 3600 - 30))
    assert (engine.first_time, engine.last_time, engine.time_zone) == ("12-31 23:59:30", "01-01 00:01:00", None)
    assert as_written(timeline(engine).panels[0].series[0].points[9].x) == "01-01 00:01:00"


def test_a_clock_that_was_set_back_is_not_shown(tmp_path):
    engine = only(tmp_path, [*samples(start=3600), *samples()])
    assert engine.first_time is None and timeline(engine).panels[0].x.kind == "elapsed"


def test_a_window_keeps_the_times(tmp_path):
    engine = only(tmp_path, samples(30), since="17:02:00")
    assert as_written(timeline(engine).panels[0].series[0].points[0].x) == "12-25 17:02:00"


@pytest.mark.parametrize(("zone", "name", "hour"), [("UTC0", "UTC", "08"), ("IST-2", "UTC+02:00", "10")])
def test_a_stream_is_shown_in_a_named_zone(tmp_path, zone, name, hour):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        engine = only(tmp_path, [header(wall_ns=1_800_000_000 * 10**9, mono_ns=10**12), *steps()])
    time.tzset()
    panel = timeline(engine).panels[0]
    assert (panel.x.title, as_written(panel.series[0].points[0].x)) == (f"Time, {name}", f"01-15 {hour}:00:00")


def test_both_limits_are_one_command(tmp_path):
    shown = view(diagnose(tmp_path, [header(), *steps(tokens=512)]))
    flags = "--max-num-seqs 16 --max-num-batched-tokens 2048"
    assert shown.answer.endswith(f"; try {flags}.")
    assert [block for block in shown.next_step if isinstance(block, Command)] == [Command(flags)]


def test_a_cache_that_cannot_grow_still_gets_a_step(tmp_path):
    lines = [started(gpu_memory_utilization=0.95), *(periodic(10 * n, running=9, kv=99) for n in range(10))]
    assert Command("--kv-cache-dtype fp8") in view(diagnose(tmp_path, lines)).next_step
