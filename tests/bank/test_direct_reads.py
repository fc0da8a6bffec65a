import numpy as np

from inferaudit import verify_bank
from inferaudit.bank.reading import blocks


def test_a_bank_larger_than_memory_gets_the_same_verdict(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((5001, 999)).astype("f2")
    rows[[7, 5000]] = 0
    np.save(path := tmp_path / "bank.npy", rows)
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 2**20)
    assert [(gap.start, gap.stop) for gap in verify_bank(path).missing_ranges] == [(7, 8), (5000, 5001)]
