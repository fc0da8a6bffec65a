"""A rotated stream gives the answer of the file that it would have been, in `regime` and in `diagnose`."""

import json

import pytest

from inferaudit import Execution, audit_regime, diagnose_queues
from tests.regime.stock_sweep import STREAM, read_lines, write_lines

PARTS = 7


def rotate(root, first_kept=0, starts=None):
    """Split the stream as the recorder would, into files whose names are in the wrong order."""
    header, *steps = (root / STREAM).read_text().splitlines()
    (root / STREAM).unlink()
    starts = starts or [len(steps) * number // PARTS for number in range(PARTS)]
    paths = [root / f"steps/{len(starts) - number}.jsonl" for number in range(len(starts))]
    for number in range(first_kept, len(starts)):
        own = json.loads(header) | {"stream_id": "s", "part": number, "first_kept_part": first_kept}
        lines = steps[starts[number] : [*starts, None][number + 1]]
        footer = {"record_type": "footer", "written_records": len(lines), "dropped_records": 0}
        lines += [json.dumps(footer)] if number + 1 < len(starts) else []
        paths[number].write_text("\n".join([json.dumps(own), *lines, ""]))
    return paths


def runs(report):
    return [(run.binding.records, run.binding.mns_exclusive_count, run.mechanism, run.coverage) for run in report.runs]


def severities(report, code):
    return [finding.severity for finding in report.findings if finding.code == code]


@pytest.mark.parametrize("execution", [None, Execution(shard_size=60_000)])
def test_parts_read_as_one_stream(root, execution):
    audited, (engine,) = audit_regime(root), diagnose_queues(root / "steps").engines
    paths = rotate(root)
    again, diagnosed = audit_regime(root, execution=execution), diagnose_queues(paths, execution=execution)
    assert (runs(again), again.finding_counts) == (runs(audited), audited.finding_counts)
    assert [stream.stream for stream in again.streams] == again.runs[0].streams == list(map(str, paths))
    assert sum(stream.records for stream in again.streams) == audited.streams[0].records
    assert (diagnosed.engines, diagnosed.findings) == ([engine.model_copy(update={"path": str(paths[0])})], [])


def test_a_capped_stream_is_not_damaged(root):
    header, *steps = read_lines(root / STREAM)
    earlier = 50  # steps before the first run, which fill the part that is deleted
    steps = [step | {"step_index": index} for index, step in enumerate(steps[:1] * earlier + steps)]
    write_lines(root / STREAM, [header, *steps])
    rotate(root, first_kept=1, starts=[0, earlier, 500])
    for report in (audit_regime(root), diagnose_queues(root / "steps")):
        assert severities(report, "stream_capped") == ["warning"]
        assert [f.code for f in report.findings if f.severity == "error" or f.code == "starts_midway"] == []


def test_a_run_that_the_cap_cut_into_gets_no_answer(root):
    rotate(root, first_kept=1)
    assert audit_regime(root).decision == "STOP_DATA_INVALID"


@pytest.mark.parametrize(("lost", "in_diagnose"), [(0, "warning"), (3, "error"), (PARTS - 1, "warning")])
def test_a_lost_part_is_named(root, lost, in_diagnose):
    rotate(root)[lost].unlink()
    audited, diagnosed = audit_regime(root), diagnose_queues(root / "steps")
    assert (audited.decision, severities(audited, "missing_part")) == ("STOP_DATA_INVALID", ["error"])
    assert severities(diagnosed, "missing_part") == [in_diagnose]
    assert any(f"lacks part {lost}" in finding.message for finding in diagnosed.findings)
    assert [engine.verdict for engine in diagnosed.engines] == ["unknown" if in_diagnose == "error" else "mns"]


def test_a_finding_names_its_part_and_line(root):
    path = rotate(root)[3]
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    lines[200]["chunked_prefill"]["tokens"] += 1
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    report = audit_regime(root, execution=Execution(shard_size=60_000))
    assert [(f.path, f.line) for f in report.findings if f.severity == "error"] == [(str(path), 201)]


def test_a_part_that_lost_its_end_is_damage(root):
    paths = rotate(root)
    paths[2].write_bytes(paths[2].read_bytes()[:-2000])
    found = [(f.code, f.path, f.line) for f in diagnose_queues(root / "steps").findings]
    assert found == [("contiguous_step_indexes", str(paths[3]), 2)]
