import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def test_sigterm_while_ray_starts_and_stops_leaves_nothing():
    command = [sys.executable, "-m", "inferaudit", "diagnose", "server.log", "--ray", "local"]
    seen, folder = set(), None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in psutil.Process(run.pid).children(recursive=True):
                    seen.add(process)
                    # A process that has only just started shows no environment yet.
                    if not folder and process.name() == "gcs_server" and (home := process.environ().get("HOME")):
                        folder = Path(home)
            if folder:  # from the first of Ray's processes until the end
                os.kill(run.pid, signal.SIGTERM)
            time.sleep(0.1)
        said = run.stderr.read()
    assert (run.returncode, said) == (4, "inferaudit: Stopped. No verdict was written.\n")
    _, alive = psutil.wait_procs(seen, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not folder.exists()
