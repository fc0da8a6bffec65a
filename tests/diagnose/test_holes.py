"""Logs that lost lines, and copies of a log."""

import gzip

import pytest

from inferaudit import Execution, diagnose_queues
from inferaudit.samples.workspace import write_samples


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    with (folder / "server.log").open("rb") as log:
        return list(log)


@pytest.mark.parametrize("shard_size", [2**25, 20_011])
def test_iteration_numbers_that_jump_are_a_finding_but_a_restart_is_not(lines, tmp_path, shard_size):
    (log := tmp_path / "server.log").write_bytes(b"".join(lines[:200] + lines[600:] + lines))
    report = diagnose_queues(log, execution=Execution(shard_size=shard_size))
    assert [(finding.code, finding.line) for finding in report.findings] == [("log_hole", 201)]
    assert "Part of this log is lost" in report.engines[0].notes[-1]


@pytest.mark.parametrize("at", [0, 30, 700])
def test_nul_bytes_are_a_finding_and_do_not_hide_a_log_in_a_folder(lines, tmp_path, at):
    (tmp_path / "server.log").write_bytes(b"".join([*lines[:at], bytes(70_000), b"\n", *lines[at:]]))
    report = diagnose_queues(tmp_path)
    assert [(finding.code, finding.line) for finding in report.findings] == [("log_hole", at + 1)]
    assert report.engines[0].verdict == "mns"


def test_copies_of_a_log_are_one_engine(lines, tmp_path):
    (tmp_path / "a.log").write_bytes(text := b"".join(lines))
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(text))
    (tmp_path / "a (1).log").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    (tmp_path / "b.log").write_bytes(text + lines[-1])
    report = diagnose_queues(tmp_path)
    assert [engine.path[-5:] for engine in report.engines] == ["a.log", "b.log"]
    assert report.finding_counts == {"duplicate_file": 2}
