"""A step stream gives the same reports as Parquet as it does as JSONL."""

import json
import random
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import json as arrow_json
from pyarrow import parquet

from inferaudit import Execution, audit_regime, diagnose_queues
from inferaudit.errors import InputError
from inferaudit.inspect.audit import inspect_files
from tests.regime.stock_sweep import STREAM, editing
from tests.regime.test_rotation import rotate, runs


def convert(path, keep=False, change=lambda table: table, **options):
    path = Path(path)
    parquet.write_table(change(arrow_json.read_json(path)), saved := path.with_suffix(".parquet"), **options)
    if not keep:
        path.unlink()
    return saved


def figures(report):
    """A report without what names the stream's file."""
    text = json.dumps(report) if isinstance(report, dict) else report.model_dump_json(by_alias=True)
    text = re.sub(r'"stream_sha256": ?"\w+"', '"stream_sha256": ""', text.replace(".parquet", ".jsonl"))
    value = json.loads(text, parse_float=lambda number: float(f"{float(number):.10g}"))
    return value | {"findings": sorted(value["findings"], key=lambda finding: finding["path"])}


def reports(root, **execution):
    execution = Execution(**execution)
    return figures(audit_regime(root, execution=execution)), figures(
        diagnose_queues(root / "steps", execution=execution)
    )


def errors(report):
    return [(f["code"], f["line"]) for f in figures(report)["findings"] if f["severity"] == "error"]


@pytest.mark.parametrize(("rows", "shard_size"), [(None, 2**25), (100, 2**25), (37, 9_000), (None, 3_000)])
def test_a_pilot_sweep(pilot, pilot_report, rows, shard_size):
    for path in Path("sweep").rglob("steps.jsonl"):
        convert(path, row_group_size=rows)
    report = pilot.audit(shard_size=shard_size)
    assert report["streams"][0]["stream"].endswith("steps.parquet")
    assert figures(report) == figures(pilot_report)


@pytest.mark.parametrize("seed", range(3))
def test_wrong_steps_are_found_at_the_same_lines(pilot, seed):
    rng = random.Random(seed)
    changes = [{"kv": ...}, {"submit_mono_ns": ...}, {"submit_mono_ns": 1}, {"queues.running": 999}, {"kv.usage": 7}]
    changes += [{"step_index": 5}, {"preemptions": 0.5}, {"prefill_tokens": -1}, {"chunked_prefill.first": 2.0**60}]
    lines = rng.sample(range(2, len(pilot.lines(pilot.STREAM)) - 1), len(changes))
    for line, change in zip(lines, changes, strict=True):
        pilot.edit_line(pilot.STREAM, line, change)
    expected = pilot.audit()
    assert {"wrong_type", "missing_field", "step_above_limit"} <= dict(errors(expected)).keys()
    convert(pilot.STREAM, row_group_size=rng.randrange(20, 90))
    assert figures(pilot.audit(shard_size=rng.randrange(5_000, 20_000))) == figures(expected)


@pytest.mark.parametrize("value", [None, "0", "none", True, [0], "2026-01-02"])
def test_a_column_of_another_type(pilot, value):
    with editing(Path(pilot.STREAM)) as records:
        for record in records[:-1]:
            record["preemptions"] = value
    expected = pilot.audit()
    convert(pilot.STREAM)
    assert figures(pilot.audit()) == figures(expected)


def test_a_pilot_stream_in_both_forms_counts_once(pilot, pilot_report):
    convert(pilot.STREAM, keep=True)
    assert pilot.audit() == pilot_report


def test_a_recorded_stream(root):
    with editing(root / STREAM) as records:
        records[0] |= {"server_id": "2026-01-02", "engine_version": None}
    expected = reports(root)
    saved = convert(root / STREAM, row_group_size=200)
    assert reports(root) == reports(root, shard_size=10_000) == expected
    assert reports(root, work_dir=str(root.with_name(f"{root.name}-work"))) == expected
    assert [group.kind for group in inspect_files([saved]).found] == ["steps"]


def test_narrow_types_and_other_encodings(root):
    def narrow(table):
        types = {
            "preemptions": pa.uint8(),
            "step_index": pa.float64(),
            "record_type": pa.dictionary(pa.int32(), pa.string()),
        }
        return table.cast(pa.schema({field.name: types.get(field.name, field.type) for field in table.schema}))

    expected = reports(root)
    deltas = {"submit_mono_ns": "DELTA_BINARY_PACKED"}
    convert(root / STREAM, change=narrow, compression="zstd", use_dictionary=False, column_encoding=deltas)
    assert reports(root) == expected


def test_parts_in_either_form_or_in_both(root):
    paths = rotate(root)
    expected = reports(root)
    for path in (paths[0], paths[1], paths[3]):
        convert(path)
    convert(paths[4], keep=True).rename(root / "steps/elsewhere.parquet")
    convert(paths[5], keep=True)
    paths[6].with_suffix(".parquet").write_bytes(b"PAR1")  # still being written
    audited, diagnosed = reports(root)
    assert (audited | {"skipped": None}, diagnosed) == (expected[0] | {"skipped": None}, expected[1])


@pytest.mark.parametrize("name", ["steps-1.parquet", "renamed.parquet"])
def test_a_cut_file_is_a_finding(root, name):
    shutil.copy(root / STREAM, root / "steps/whole.jsonl")
    saved = convert(root / STREAM).rename(root / "steps" / name)
    saved.write_bytes(saved.read_bytes()[:-500])
    for report in reports(root):
        assert [Path(f["path"]).stem for f in report["findings"] if f["code"] == "unreadable_file"] == [saved.stem]


@pytest.mark.parametrize("size", [0, 5_000])
def test_a_cut_pilot_stream_is_one_finding(pilot, size):
    saved = convert(pilot.STREAM)
    saved.write_bytes(saved.read_bytes()[:size])
    assert errors(pilot.audit(shard_size=2_000 if size else 2**20)).count(("unreadable_file", 1)) == 1


def test_damage_loses_only_its_row_group(pilot, pilot_report):
    saved = convert(pilot.STREAM, row_group_size=50, write_page_checksum=True)
    group = parquet.read_metadata(saved).row_group(2)
    column = next(c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == "submit_mono_ns")
    data = bytearray(saved.read_bytes())
    data[column.data_page_offset - 9] ^= 1
    saved.write_bytes(data)
    report = pilot.audit()
    assert {("unreadable_file", 101), ("contiguous_step_indexes", 151)} <= set(errors(report))
    assert report["streams"][0]["records"] == pilot_report["streams"][0]["records"] - 50
    assert pilot.audit(shard_size=7_000) == report


def test_changed_bytes_are_a_finding_or_change_nothing(root):
    saved = convert(root / STREAM, row_group_size=500, write_page_checksum=True)
    whole, rng = saved.read_bytes(), random.Random(0)
    expected = figures(diagnose_queues(saved))["engines"]
    for at in rng.sample(range(len(whole) - parquet.read_metadata(saved).serialized_size - 50), 12):
        saved.write_bytes(whole[:at] + rng.randbytes(20) + whole[at + 20 :])
        try:
            report = diagnose_queues(saved)
        except InputError as error:  # the header is lost, and no other file is given
            assert "Parquet" in str(error)
        else:
            assert "unreadable_file" in dict(errors(report)) or figures(report)["engines"] == expected


def test_on_s3(root, s3):
    convert(root / STREAM, row_group_size=200)
    s3.upload(root, "sweep")
    report = audit_regime(f"{s3.url}/sweep", execution=Execution(shard_size=30_000))
    assert (runs(report), report.finding_counts) == (runs(local := audit_regime(root)), local.finding_counts)
