"""The command as a real process, on a terminal of 80 columns and in a pipe."""

import contextlib
import os
import pty
import re
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from rich.cells import cell_len

from inferaudit import ingest_files
from inferaudit.samples.workspace import write_samples

PROGRAM = Path(sys.executable).with_name("inferaudit")
RUNS = {
    "regime --run-root sweep --slo ttft=500": 0,
    "diagnose server.log": 0,
    "diagnose sweep/steps": 0,
    "ingest sweep --store another": 0,
    "compare --store store --slo ttft=500 --baseline max_num_seqs=8": 0,
    "acceptance dumps/quantised.jsonl --baseline dumps/bf16.jsonl --draft-cost 0.1": 0,
    "predict sweep/*=2048/run=0.json --try mns=8,32 --try rate=12,inf": 0,
    "trials attempts --baseline A1": 0,
    "bank cache/features.f16.npy": 1,
    "bank embeddings": 0,
}
ESCAPE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]|10)\d(?:;\d+)*m")
TO_COPY = re.compile(r"\s*(\S+=\S+ )*(vllm|inferaudit) ")


def variables(**extra):
    return {"PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8", **extra}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    ingest_files([str(folder / "sweep")], str(folder / "store"))
    return folder


def on_terminal(folder, command, **extra):
    """The exit code, and all that was sent to the terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 80))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([PROGRAM, *command.split()], cwd=folder, env=variables(**extra), **streams) as process:
        os.close(theirs)
        sent = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO
            while piece := os.read(ours, 65536):
                sent += piece
    os.close(ours)
    return process.returncode, sent.decode()


def piped(folder, command, **extra):
    arguments = [PROGRAM, *command.split()]
    return subprocess.run(arguments, cwd=folder, env=variables(**extra), capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", RUNS)
def test_output_fits_80_columns(samples, command):
    code, sent = on_terminal(samples, command)
    lines = ESCAPE.sub("", sent).splitlines()
    assert code == RUNS[command], sent
    assert any(line.strip() for line in lines)
    assert [line for line in lines if cell_len(line) > 80 and not TO_COPY.match(line)] == []


def test_the_progress_bar_has_a_rate_and_the_time_left(samples):
    _, sent = on_terminal(samples, "acceptance dumps/bf16.jsonl --shard-size 16KiB --workers 1")
    assert re.search(r"━+ +\d+% [\d.]+ [kMG]B/s \d+:\d\d:\d\d", ESCAPE.sub("", sent))
    assert COLOUR.search(sent)


def test_no_color_leaves_out_the_colours(samples):
    code, sent = on_terminal(samples, "regime --run-root sweep", NO_COLOR="1")
    assert code == 0
    assert "100%" in sent
    assert not COLOUR.search(sent)


def test_a_pipe_gets_plain_text_and_no_progress(samples):
    ended = piped(samples, "regime --run-root sweep")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "Best config" in ended.stdout
    assert "\x1b" not in ended.stdout


@pytest.mark.parametrize("command", RUNS)
def test_every_view_is_plain_off_a_terminal(samples, command, cli, monkeypatch):
    monkeypatch.chdir(samples)
    ended = cli(*command.split())
    assert (ended.code, ended.err) == (RUNS[command], "")
    assert ended.out
    assert "\x1b" not in ended.out


@pytest.mark.parametrize(("typed", "offered"), [("reg", "regime"), ("regime --run", "--run-root")])
def test_bash_completes_commands_and_flags(typed, offered):
    script = f"""
        eval "$(inferaudit --show-completion)"
        COMP_WORDS=(inferaudit {typed}); COMP_CWORD={len(typed.split())}
        _inferaudit_completion inferaudit; echo "${{COMPREPLY[@]}}"
    """
    path = f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"
    ended = subprocess.run(["bash", "-c", script], env=variables(PATH=path), capture_output=True, text=True, timeout=60)
    assert (ended.stdout.split(), ended.stderr) == ([offered], "")
