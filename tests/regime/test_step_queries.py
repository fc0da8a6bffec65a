import numpy as np
import polars as pl
import pytest

from inferaudit.runs.streams.step_queries import in_windows


@pytest.mark.parametrize("windows", [0, 3, 30])
@pytest.mark.parametrize("in_order", [True, False])
def test_a_window_holds_the_steps_from_its_start_to_its_stop_in_file_order(windows, in_order):
    rng = np.random.default_rng(0)
    times = rng.integers(0, 100, 200).tolist()
    times = sorted(times) if in_order else times
    starts = sorted(rng.integers(0, 120, windows).tolist())
    stops = [start + 20 for start in starts]
    found = in_windows(pl.DataFrame({"submit_mono_ns": times}).with_row_index("line"), starts, stops)
    assert found.select("window", "line").rows() == [
        (n, line) for n in range(windows) for line, time in enumerate(times) if starts[n] <= time <= stops[n]
    ]
