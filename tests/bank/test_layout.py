import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

from inferaudit.bank.formats import stores
from inferaudit.bank.planning import layout
from inferaudit.bank.planning.layout import npy_bank
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.storage.inputs import expand

ROWS = np.arange(12, dtype="f2").reshape(3, 4)
TYPES = {"float16": "F16", "uint16": "BF16", "float32": "F32", "float64": "F64", "int64": "I64", "uint8": "F8_E5M2"}


def find_banks(paths):
    with start(None) as runner:
        return layout.find_banks(runner, paths, stores.collapse(expand(paths, layout.INPUT_SUFFIXES)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()


def shards(*names):
    for name in names:
        np.save(f"d/{name}.npy", ROWS)


def safetensors(path, edit=None, **tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": TYPES[array.dtype.name], "shape": array.shape, "data_offsets": offsets} | (edit or {})
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def dump(path, size=24, **meta):
    Path(path).write_bytes(bytes(size))
    Path(f"{path}.meta.json").write_text(json.dumps({"n_tokens": 3, "n_embd": 2, "bg": [0] * 4} | meta))


def header_only(shape):
    head = io.BytesIO()
    npy.write_array_header_1_0(head, {"descr": "<f2", "fortran_order": False, "shape": shape})
    Path("d/a_1.npy").write_bytes(head.getvalue())


def only(paths="d"):
    [bank] = find_banks(paths)
    return bank


def stored(piece):
    return Path(piece.file.uri).read_bytes()[piece.offset :][: piece.rows * piece.row_bytes]


def messages(bank):
    return [finding.message for finding in bank.findings.listed()]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8"])
def test_npy_versions_and_types(version, dtype):
    array = ROWS.astype(dtype)
    with open("a.npy", "wb") as sink:
        npy.write_array(sink, array, version)
    bank = npy_bank(storage.find("a.npy"))
    [piece] = bank.pieces
    assert (bank.name, messages(bank), stored(piece)) == ("a.npy", [], array.tobytes())
    assert (piece.rows, piece.width, piece.dtype, piece.big_endian) == (3, 4, array.dtype.name, dtype[0] == ">")


@pytest.mark.parametrize(("shape", "expected"), [((5,), (5, 1)), ((2, 3, 4), (2, 12)), ((0,), (0, 1)), ((), (1, 1))])
def test_a_row_is_one_index_of_the_first_axis(shape, expected):
    np.save("d/a.npy", np.ones(shape))
    assert [(piece.rows, piece.width) for piece in only().pieces] == [expected]


def test_fortran_order_that_is_also_c_order():
    np.save("d/a.npy", np.ones((3, 1)))
    Path("d/a.npy").write_bytes(Path("d/a.npy").read_bytes().replace(b"False", b"True "))
    assert only().pieces[0].rows == 3


@pytest.mark.parametrize(
    ("write", "remedy"),
    [
        (lambda: np.save("d/a_1.npy", np.asfortranarray(ROWS)), "ascontiguousarray"),
        (lambda: np.save("d/a_1.npy", np.array([{}])), "pickled objects"),
        (lambda: np.save("d/a_1.npy", np.zeros(2, "f4,f4")), "structured"),
        (lambda: np.save("d/a_1.npy", np.arange(3)), "int64"),
        (lambda: header_only((3, 0)), "no values"),
        (lambda: header_only((1, 2**24 + 1)), "shorter rows"),
        (lambda: header_only((2**62, 2)), "2.62 bytes"),
    ],
)
def test_an_unsupported_array_is_refused_alone_and_a_finding_among_shards(write, remedy):
    write()
    with pytest.raises(InputError, match=remedy):
        find_banks("d/a_1.npy")
    assert npy_bank(storage.find("d/a_1.npy")).findings.error_codes() == ["unsupported_array"]
    shards("a_0")
    assert (only().findings.error_codes(), len(only().pieces)) == (["unsupported_array"], 1)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("a.npy.gz", "Decompress"), ("a.hiddens.zst", "Decompress"), ("a.pkl", "not a feature bank")],
)
def test_other_named_files_are_refused(name, remedy):
    Path(name).write_bytes(b"other")
    with pytest.raises(InputError, match=remedy):
        find_banks(name)


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.safetensors", lambda p, a: safetensors(p, x=a))])
def test_cut_extended_and_corrupt_files(name, write):
    write(name, ROWS)
    whole, offset = Path(name).read_bytes(), only(name).pieces[0].offset
    for size in range(len(whole)):
        Path(name).write_bytes(whole[:size])
        bank = only(name)
        expected = (["damaged_header"], []) if size < offset else (["cut_file"], [3])
        assert (bank.findings.error_codes(), [piece.rows for piece in bank.pieces]) == expected
    Path(name).write_bytes(whole + b"xx")
    assert only(name).findings.totals == {
        ("warning", "trailing_bytes") if name == "a.npy" else ("error", "size_mismatch"): 1
    }
    chance = random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(offset)] = chance.choice(b"\0\xff\n\"'(){}[],:-09bO")
        Path(name).write_bytes(damaged)
        try:
            bank = only(name)
        except InputError:
            continue
        assert bank.findings.error_codes() or bank.pieces[0].present_rows == bank.pieces[0].rows


def test_a_negative_shape_is_damage():
    header_only((-1, 4))
    assert only("d/a_1.npy").findings.error_codes() == ["damaged_header"]


@pytest.mark.parametrize("pattern", ["emb_{}", "{}", "layer7_{}.f16", "{}_dim768", "emb_{:03}"])
def test_shards_in_natural_order(pattern):
    names = [pattern.format(number) for number in range(12)]
    shards(*names)
    files = [f"d/{name}.npy" for name in names]
    for paths in ("d", "d/", "d/*.npy", sorted(files)):
        bank = only(paths)
        assert (bank.name, [piece.file.path for piece in bank.pieces], messages(bank)) == ("d", files, [])


@pytest.mark.parametrize(
    ("names", "codes", "said"),
    [
        ("a_0 a_2", ["missing_shard"], "shard 1 is missing"),
        ("a_3 a_4", ["missing_shard"], "shards 1 to 2 are missing"),
        ("a_3", ["missing_shard"], "name it on its own"),
        ("a_0 a_99999999999999", ["missing_shard"], "rows 3:99999999999999"),
        ("a_0 a_1 a_01", ["repeated_shard"], "also shard 1"),
        ("a_1 a_2", [], "start at 1"),
        ("a-01-of-03 a-02-of-03", ["missing_shard"], "shard 3 is missing"),
        ("a-00-of-02", ["missing_shard"], "shard 1 is missing"),
        ("a-1-of-2 a-2-of-2 a-5-of-2", ["extra_shard"], "beyond the 2"),
    ],
)
def test_shard_numbering(names, codes, said):
    shards(*names.split())
    bank = only()
    [message] = messages(bank)
    assert bank.findings.error_codes() == codes
    assert said in message


@pytest.mark.parametrize("names", ["a-0-of-2 a-1-of-2", "a-1-of-2 a-2-of-2", "features.f16", "dim768"])
def test_whole_banks_have_no_findings(names):
    shards(*names.split())
    assert messages(only()) == []


def test_one_named_shard_is_a_bank():
    shards("a_3", "a_4")
    assert (only("d/a_3.npy").name, messages(only("d/a_3.npy"))) == ("d/a_3.npy", [])


def test_several_banks_in_a_folder():
    shards("l1_0", "l1_1", "l2_0", "l2_1", "x.f16", "x.f32")
    assert [bank.name for bank in find_banks("d")] == ["d/l1_*.npy", "d/l2_*.npy", "d/x.f16.npy", "d/x.f32.npy"]


@pytest.mark.parametrize(
    ("first", "codes", "rows"),
    [
        (np.array([]), [], 3),
        (np.ones((0, 9)), [], 3),
        (ROWS[:, :2], ["unequal_shards"], 6),
        (ROWS.astype("f4"), ["unequal_shards"], 6),
    ],
)
def test_empty_and_unequal_shards(first, codes, rows):
    np.save("d/a_0.npy", first)
    shards("a_1")
    assert (only().findings.error_codes(), sum(piece.rows for piece in only().pieces)) == (codes, rows)


def test_unrelated_files_are_skipped():
    np.save("d/labels.npy", np.arange(3))
    for name in ("notes.txt", "._a_0.npy", "hs_0.safetensors.lock"):
        Path("d", name).write_text("other")
    with pytest.raises(InputError, match=r"Looked for \.npy.*labels\.npy was skipped"):
        find_banks("d")
    shards("a_0")
    assert (only().name, only().findings.totals) == ("d", {("warning", "skipped_file"): 1})


def test_each_float_tensor_is_a_bank():
    tensors = {"a": ROWS, "b": ROWS.view("u2"), "c": ROWS.astype("f4"), "d": np.ones((2, 3, 4))}
    safetensors("m.safetensors", ids=np.arange(3), **tensors)
    banks = find_banks("m.safetensors")
    assert [bank.name for bank in banks] == [f"m.safetensors:{name}" for name in tensors]
    assert [bank.pieces[0].dtype for bank in banks] == ["float16", "bfloat16", "float32", "float64"]
    assert [stored(bank.pieces[0]) for bank in banks] == [array.tobytes() for array in tensors.values()]


def test_a_float_tensor_that_cannot_be_scanned_is_not_passed_over():
    safetensors("m.safetensors", a=ROWS.view("u1"), b=ROWS)
    with pytest.raises(InputError, match="F8_E5M2"):
        find_banks("m.safetensors")


@pytest.mark.parametrize("edit", [{"shape": [2, 4]}, {"shape": [-3, -4]}, {"data_offsets": [2, 26]}, {"dtype": 1}])
def test_damaged_safetensors_header(edit):
    safetensors("d/m.safetensors", edit, x=ROWS)
    assert (only().findings.error_codes(), only().pieces) == (["damaged_header"], [])


def test_a_tensor_missing_from_one_shard():
    safetensors("d/hs_0.safetensors", a=ROWS, b=ROWS)
    safetensors("d/hs_1.safetensors", a=ROWS)
    found = [(bank.name, len(bank.pieces), bank.findings.error_codes()) for bank in find_banks("d")]
    assert found == [("d:a", 2, []), ("d:b", 1, ["missing_tensor"])]


def test_a_checkpoint_is_split_by_tensor():
    safetensors("d/model-00001-of-00002.safetensors", a=ROWS)
    safetensors("d/model-00002-of-00002.safetensors", b=np.ones(5))
    assert [(bank.name, messages(bank)) for bank in find_banks("d")] == [("d:a", []), ("d:b", [])]


def test_each_hidden_dump_is_a_bank():
    dump("d/doc1.hiddens")
    dump("d/doc5.hiddens", 12, dtype="bf16")
    dump("free.bin")
    for paths in (["d", "free.bin"], ["d/*.hiddens", "free.bin.meta.json", "free.bin"]):
        assert [(bank.name, bank.pieces[0].dtype, messages(bank)) for bank in find_banks(paths)] == [
            ("d/doc1.hiddens", "float32", []),
            ("d/doc5.hiddens", "bfloat16", []),
            ("free.bin", "float32", []),
        ]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"size": 20}, "cut_file"),
        ({"dtype": "bf16"}, "size_mismatch"),
        ({"bg": [0] * 3}, "damaged_sidecar"),
        ({"n_embd": "two"}, "damaged_sidecar"),
        ({"dtype": "q8"}, "damaged_sidecar"),
    ],
)
def test_a_dump_that_disagrees_with_its_sidecar(change, code):
    dump("d/a.hiddens", **change)
    assert only().findings.error_codes() == [code]


@pytest.mark.parametrize(("lost", "code"), [("a.hiddens", "missing_dump"), ("a.hiddens.meta.json", "missing_sidecar")])
def test_half_of_a_dump(lost, code):
    dump("d/a.hiddens")
    Path("d", lost).unlink()
    assert (only().name, only().findings.error_codes(), only().pieces) == ("d/a.hiddens", [code], [])


def test_clip_retrieval(corpus):
    banks = find_banks(corpus / "banks/clip_retrieval")
    assert [(Path(bank.name).name, messages(bank)) for bank in banks] == [("img_emb", []), ("text_emb", [])]
    for [piece] in (bank.pieces for bank in banks):
        assert (piece.rows, piece.width, stored(piece)) == (9, 512, np.load(piece.file.uri).tobytes())
