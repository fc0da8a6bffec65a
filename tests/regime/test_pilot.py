"""Sound pilot sweeps."""

import gzip
import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pytest

from inferaudit.samples import sweep


def differences(found, wanted, at=""):
    """Every key that is wanted: floats to 1e-9, and the rest exactly."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key, value in wanted.items():
            yield from differences(found.get(key, "(absent)"), value, f"{at}.{key}")
    elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            yield from differences(*pair, f"{at}[{index}]")
    elif type(found) is not type(wanted) or (abs(found - wanted) > 1e-9 if type(wanted) is float else found != wanted):
        yield f"{at} is {found!r}, not {wanted!r}"


def figures(report):
    """The report less what names the stored bytes."""
    stored = {"manifest", "manifest_sha256", "result_path", "result_sha256", "streams", "stream", "stream_sha256"}
    runs, streams = ([{k: item[k] for k in item.keys() - stored} for item in report[n]] for n in ("runs", "streams"))
    return {key: report[key] for key in report.keys() - stored} | {"runs": runs, "streams": streams}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stop_no_new_instrumentation_needed", ""),
        ("open_exact_attribution_ablation", "--kv-tokens 30000"),
        ("stop_binding_not_predictive", "--min-exclusive-fraction 0.99"),
        ("stop_workload_not_crossed", "--rate 16"),
        ("stop_data_invalid", "--rate 4"),
    ],
)
def test_reference_reports_are_reproduced(cli, tmp_path, monkeypatch, name, options):
    monkeypatch.chdir(tmp_path)
    sweep.main(["sweep", *options.split()])
    ended = cli("regime", "--run-root", "sweep", "--manifest", "sweep/manifest.json", "--output", "audit.json")
    wanted = json.loads(gzip.decompress((Path(__file__).parent / "expected" / f"{name}.json.gz").read_bytes()))
    assert list(differences(json.loads(Path("audit.json").read_text()), wanted)) == []
    assert ended.code == (1 if name == "stop_data_invalid" else 0)


def test_a_window_with_no_decode_only_step_is_valid(cli, tmp_path):
    sweep.main([str(tmp_path), "--duration", "8", "--rate", "40", "--seed", "3"])
    ended = cli("regime", "--run-root", tmp_path, "--json")
    report = json.loads(ended.out)
    assert (ended.code, report["findings"], report["sanity"]["red_flags"]) == (0, [], [])
    saturated = [run["mechanism"] for run in report["runs"] if run["mechanism"]["decode_only_steps"] == 0]
    assert {mechanism["decode_only_step_duration_ms"] for mechanism in saturated} == {None}


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        pytest.param("", lambda data: b"\xef\xbb\xbf" + data, id="bom"),
        pytest.param("", lambda data: data.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param("", lambda data: b"\n" + data.replace(b"\n", b"\n\n \t\n", 40) + b"\n\n", id="blank lines"),
        pytest.param("", bytes.rstrip, id="no last newline"),
        pytest.param("", lambda data: data.replace(b"{", b'{"unused": NaN, ', 1), id="nan"),
        pytest.param(".gz", gzip.compress, id="gzip"),
        pytest.param(".zst", lambda data: pa.compress(data, "zstd", asbytes=True), id="zstd"),
    ],
)
def test_the_way_files_are_saved_changes_no_figure(pilot, pilot_report, suffix, save):
    for path in list(Path("sweep").rglob("*.jsonl" if suffix else "*.json*")):
        data = save(path.read_bytes())
        path.unlink()
        Path(f"{path}{suffix}").write_bytes(data)
    report = pilot.audit()
    assert figures(report) == figures(pilot_report)
    stream = report["streams"][0]
    assert stream["stream"] == pilot.STREAM + suffix
    assert stream["stream_sha256"] == hashlib.sha256(Path(stream["stream"]).read_bytes()).hexdigest()


def test_a_line_without_step_index_is_not_a_step(pilot, pilot_report):
    pilot.splice(pilot.STREAM, 10, 9, '{"note": "cache flushed"}\n')
    report = pilot.audit()
    assert (report["findings"], report["runs"]) == ([], pilot_report["runs"])


def test_both_ends_of_a_window_are_inside_it(pilot):
    steps = [json.loads(line)["submit_mono_ns"] for line in pilot.lines(pilot.STREAM)[:101]]
    pilot.edit(pilot.MANIFEST, {"engine.duration_s": (steps[100] - steps[1]) / 1e9})
    counts = []
    for start in (steps[1] - 1, steps[1], steps[1] + 1):
        pilot.edit(pilot.RESULT.replace("rep2", "rep1"), {"interval.start_mono_ns": start})
        counts.append(pilot.audit()["runs"][0]["binding"]["records"])
    assert counts == [99, 100, 99]
