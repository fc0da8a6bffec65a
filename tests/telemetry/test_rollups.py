import numpy as np
import pytest

from inferaudit.telemetry.rollups import weighted


@pytest.mark.parametrize(("value", "weight"), [(0, 300), (2, 64), (127, 127), (128, 256), (10**6, 5000)])
def test_narrow_counts_multiply_without_overflow(value, weight):
    values, weights = (np.array([n], np.min_scalar_type(-n - 1)) for n in (value, weight))
    assert weighted(values, weights).tolist() == [value * weight]
