"""Damaged banks, and what a whole-array check makes of them."""

from itertools import groupby

import numpy as np


def damaged_bank(folder, rng):
    rows, width = rng.randrange(1, 300), rng.choice([1, 3, 64, 700, 2500])
    numbers = np.random.default_rng(rng.randrange(2**32))
    values = numbers.normal(size=(rows, width))
    values *= rng.choice([1 / np.linalg.norm(values, axis=1, keepdims=True), 50, -abs(values) * np.sign(values)])
    values = values.astype(rng.choice(["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]))
    lengths = numbers.choice(rng.choice([[4], [1, 2, 3], range(1, 200), [5, 70_000]]), rows).astype("<i4")
    order = np.argsort(lengths, kind="stable")
    for _ in range(rng.choice([0, 1, 3, 20])):
        row, span = rng.randrange(rows), rng.choice([1, 2, 40])
        match rng.randrange(5):
            case 0:
                values[order[row : row + span]] = 0
            case 1:
                values[row : row + span] = rng.choice([0.0, -0.0])
            case 2:
                values[row : row + 2 * span : 2] = 0
            case 3:
                values[row, rng.randrange(width)] = rng.choice([np.nan, np.inf, -np.inf])
            case 4:
                values.ravel()[(at := row * width + rng.randrange(width)) : at + 9000 // values.itemsize] = 0
    np.save(path := folder / "features.f16.npy", values)
    lengths.tofile(folder / "lengths.i32")
    return values, lengths, path.stat().st_size - values.nbytes


def naive(values, content, offset, unit_norm):
    zero, nonfinite = (values == 0).all(axis=1), ~np.isfinite(values).all(axis=1)
    torn, row_bytes = np.zeros(len(values), bool), values[0].nbytes
    for page in range(4096, len(content), 4096):
        if content[page : page + 4096] == bytes(4096):
            torn[(page - offset) // row_bytes : (page + 4095 - offset) // row_bytes + 1] = True
    torn &= ~zero
    off_norm = unit_norm & (abs(np.linalg.norm(values.astype(float), axis=1) - 1) > 0.01)
    return (zero.sum(), nonfinite.sum(), torn.sum()), zero | nonfinite | torn | off_norm


def partly_written(values, bad, order):
    """The rows that end in a zero, which normal values do only where they were damaged, and lie next to a bad row."""
    beside = np.zeros(len(bad), bool)
    for rows in (np.arange(len(bad)), order):
        beside[rows[1:]] |= bad[rows[:-1]]
        beside[rows[:-1]] |= bad[rows[1:]]
    return beside & (values[:, -1] == 0)


def spans(mask):
    runs = [list(run) for bad, run in groupby(range(len(mask)), mask.__getitem__) if bad]
    return [(run[0], run[-1] + 1) for run in runs]
