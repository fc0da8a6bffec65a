import pytest

from inferaudit.diagnose.audit import diagnose_queues
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from tests.diagnose.inputs import diagnose, header, only, samples, step, steps


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ({}, "mns"),
        ({"waiting": 0}, "none"),
        ({"tokens": 512}, "both"),
        ({"running": 2, "tokens": 512}, "mbbt"),
        ({"failed": True}, "kv"),
        ({"preemptions": 1}, "kv"),
        ({"running": 2, "usage": 0.9, "failed": None}, "kv"),
        ({"running": 2, "usage": 0.9}, "other"),
        ({"running": 2, "waiting": 0, "deferred": 2}, "deferred"),
        ({"tokens": 0}, "other"),
    ],
)
def test_causes(tmp_path, values, verdict):
    engine = only(tmp_path, [header(), *steps(**values)])
    assert (engine.verdict, engine.source, engine.stalled) == (verdict, "recorder", values.get("tokens") == 0)


@pytest.mark.parametrize(("queued", "verdict"), [(4, "none"), (5, "mns")])
def test_five_percent_is_a_queue(tmp_path, queued, verdict):
    assert only(tmp_path, [header(), *steps(queued), *steps(100 - queued, queued, waiting=0)]).verdict == verdict


def test_without_limits_or_steps_there_is_no_verdict(tmp_path):
    assert only(tmp_path, steps()).verdict == "unknown"
    assert only(tmp_path, [header()]).queued_fraction is None


@pytest.mark.parametrize(
    ("line", "code"),
    [("{oops", "contiguous_step_indexes"), (step(19), "contiguous_step_indexes"), (step(20, 9), "step_above_limit")],
)
def test_damage_leaves_no_verdict(tmp_path, line, code):
    report = diagnose(tmp_path, [header(), *steps(20), line, *steps(20, 21)])
    assert code in report.finding_counts
    assert (report.findings[0].severity, report.findings[0].line) == ("error", 22)
    assert report.engines[0].verdict == report.engines[0].worst_episode.verdict == "unknown"


@pytest.mark.parametrize(("lines", "count"), [([header(), *steps()], 39), (samples(), 9)])
def test_a_growing_file_is_read_as_far_as_the_plan_saw_it(tmp_path, monkeypatch, lines, count):
    (path := tmp_path / "live").write_text("\n".join(lines)[:-60])
    head = storage.head

    def head_then_grow(*arguments):
        with path.open("a") as file:
            file.write("and more\n" * 9)
        return head(*arguments)

    monkeypatch.setattr(storage, "head", head_then_grow)
    report = diagnose_queues(path, mns=None if count == 39 else 32)
    assert (report.engines[0].verdict, report.engines[0].observations) == ("mns", count)
    assert not [finding for finding in report.findings if finding.severity == "error"]


def test_windows(tmp_path):
    lines = [header(wall_ns=1766682000 * 10**9, mono_ns=10**12), *steps(100)]
    assert only(tmp_path, lines, since="2", until="5s").observations == 30
    assert only(tmp_path, lines, since="2025-12-25T17:00:02Z", until="18:00:05+01:00").observations == 30
    with pytest.raises(InputError, match="no wall clock"):
        diagnose(tmp_path, lines[1:], since="17:00")
