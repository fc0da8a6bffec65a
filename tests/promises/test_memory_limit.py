"""Under a limit on memory, a command works or exits 4 with a message."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir

import pytest

from tests.promises.commands import each


def under_limit(megabytes, *arguments):
    command = ["bash", "-c", f'ulimit -c 0 -v {megabytes * 1000}; exec "$@"', "-", sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


@each(lambda command: not command.needs_model)
@pytest.mark.parametrize("megabytes", [400, pytest.param(1200, marks=pytest.mark.slow)])
def test_a_command_works_or_exits_4(cli, tmp_path, command, megabytes):
    with chdir(shutil.copytree(".", tmp_path / "unlimited")):
        expected = cli(*command.arguments()).code
    ended = under_limit(megabytes, "-m", "inferaudit", *command.arguments())
    assert "Traceback" not in ended.stderr
    if ended.returncode == 4:
        assert re.search("inferaudit: .*memory", ended.stderr), ended.stderr
    else:
        assert ended.returncode == expected, ended.stderr


@pytest.mark.parametrize(("ending", "code"), [("os.abort()", 4), ("os._exit(1)", 4), ("1 / 0", 4), ("sys.exit(1)", 1)])
def test_only_our_own_exit_code_is_passed_on(ending, code):
    program = f"""import os, sys, tempfile
from inferaudit.cli import app
app._run = lambda *_, **__: (print(tempfile.mkdtemp(), flush=True), {ending})
app.main()"""
    ended = under_limit(8000, "-c", program)
    assert (ended.returncode, "out of memory" in ended.stderr) == (code, code == 4)
    assert not os.path.exists(ended.stdout.strip())
