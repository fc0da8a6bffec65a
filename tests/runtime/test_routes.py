"""The decoder's two routes give one answer. `by_line` is the reference."""

import json

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from inferaudit.runtime.decode.bulk import decode_bulk
from inferaudit.runtime.decode.by_line import decode_by_line
from inferaudit.runtime.decode.jsonl import decode
from inferaudit.runtime.decode.rows import ANY, lines_of

LIMIT = 2**20
STRICT = pa.schema(
    {
        "n": pa.int64(),
        "x": pa.float64(),
        "ok": pa.bool_(),
        "name": pa.string(),
        "inner": pa.struct({"a": pa.int64()}),
        "ids": pa.list_(pa.int64()),
    }
)
LOOSE = pa.schema({"n": ANY, "x": pa.float64(), "ok": ANY, "name": ANY, "inner": pa.struct({"a": ANY})})
INTEGERS = st.integers(0, 99) | st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
WORDS = st.text("abn", max_size=5)
ODD = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.integers(0, 99).map(float), st.text(max_size=4),
    st.sampled_from(["1", "null", [], [1, None], [1.5], {}, {"a": "b"}]),
)  # fmt: skip
RECORDS = st.fixed_dictionaries(
    {
        "n": INTEGERS,
        "unused": INTEGERS | WORDS | st.none(),
        "x": FLOATS | st.integers(0, 99),
        "ok": st.booleans(),
        "name": WORDS | st.none(),
        "inner": st.fixed_dictionaries({"b": st.booleans(), "a": INTEGERS}),
        "ids": st.lists(INTEGERS, min_size=3, max_size=3),
    }
)
INSERTS = [bytes([byte]) for byte in b' ,"{}[]:0-.e\n\r\\+\x00\xff'] + [b"", b"null", b"nul", b"true", b"9" * 20]
seeded = settings(
    max_examples=250,
    phases=[Phase.generate],
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
)


@st.composite
def blocks(draw):
    """Lines of one shape. One may have a value of another type, and a byte may be inserted or replaced."""
    records = draw(st.lists(RECORDS, min_size=1, max_size=3)) * 100
    if draw(st.booleans()):
        at = draw(st.integers(0, len(records) - 1))
        records[at] = records[at] | {draw(st.sampled_from(list(records[at]))): draw(ODD)}
    separators = draw(st.sampled_from([(",", ":"), (", ", ": ")]))
    block = "".join(json.dumps(record, separators=separators) + "\n" for record in records).encode()
    if draw(st.booleans()):
        at = draw(st.integers(0, 200) | st.integers(0, len(block) - 2))
        block = block[:at] + draw(st.sampled_from(INSERTS)) + block[at + draw(st.integers(0, 1)) :]
    return block


def rows(table):
    return repr(table.to_pylist()).replace("-0.0", "0.0")  # as text, NaN equals itself


def test_the_routes_agree():
    taken = {"bulk": 0, "by_line": 0}

    @seeded
    @given(blocks())
    def check(block):
        expected, bad = decode_by_line(lines_of(block), STRICT, LIMIT)
        if (table := decode_bulk(lines_of(block), STRICT, LIMIT)) is not None:
            assert (rows(table), []) == (rows(expected), bad)
        taken["by_line" if table is None else "bulk"] += 1
        decoded = decode(block, STRICT)
        assert (rows(decoded.table), decoded.bad) == (rows(expected), bad)

    check()
    assert min(taken.values()) > 30


@pytest.mark.parametrize(
    "last",
    [
        b'{"n": 2}',
        b"{}",
        b'{"n": 2, "x": 0.5, "ids": [1], "inner": {"a": 3}}',
        b'{"\\u0078": 0.5}',
        b'{"n": 2.0}',
        b'{"x": "text"}',
        b'{"n": nul}',
        b'{"n": nope}',
        b'{"unused": nope}',
        b'{"n": 2, "unused": 1}',
    ],
)
@pytest.mark.parametrize("first", [b'{"n": 1}', b"{}", b"", b'{"name": "x"}'])
def test_the_routes_agree_on_a_key_that_the_first_line_lacks(first, last):
    block = first + b"\n" + last + b"\n"
    expected, bad = decode_by_line(lines_of(block), STRICT, LIMIT)
    decoded = decode(block, STRICT)
    assert (decoded.table, decoded.bad) == (expected, bad)


@seeded
@given(blocks())
def test_the_routes_agree_on_keys_of_any_type(block):
    expected, bad = decode_by_line(lines_of(block), LOOSE, LIMIT)
    decoded = decode(block, LOOSE)
    assert decoded.bad == bad
    for ours, theirs in zip(decoded.table.to_pylist(), expected.to_pylist(), strict=True):
        assert repr(ours).replace("-0.0", "0.0") == repr(theirs).replace("-0.0", "0.0")
