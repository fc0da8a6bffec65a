"""Whatever happens to the recording, serving goes on; whatever happens to the server, the recording is on disk."""

import ast
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from vllm.config import DiffusionConfig
from vllm.v1.core.sched.diffusion_scheduler import DiffusionAsyncScheduler, DiffusionScheduler

from inferaudit import recorder
from tests.recorder.rig import Engine, prompts

LOAD = prompts(10, 100)
ANSWERS = 40 * len(LOAD)


def replace_file(engine, descriptor):
    """Points the open stream at another file."""
    (link,) = (link for link in Path("/proc/self/fd").iterdir() if link.resolve() == engine.stream)
    os.dup2(descriptor, int(link.name))
    os.close(descriptor)


def test_a_full_disk(tmp_path, warnings, wait_for):
    engine = Engine(tmp_path)
    wait_for(lambda: engine.stream.stat().st_size)
    replace_file(engine, os.open("/dev/full", os.O_WRONLY))
    engine.serve(LOAD)
    wait_for(lambda: warnings)
    engine.serve(LOAD).finish()
    assert engine.generated == 2 * ANSWERS
    assert ["No space left on device" in warning.getMessage() for warning in warnings] == [True]


def test_a_disk_that_hangs(tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG", 500)
    engine = Engine(tmp_path)
    unread, pipe = os.pipe()
    replace_file(engine, pipe)
    for _ in range(30):
        engine.serve(LOAD)
    os.close(unread)
    engine.finish()
    assert engine.generated == 30 * ANSWERS
    assert ["500 steps behind" in warning.getMessage() for warning in warnings] == [True]


@pytest.mark.parametrize(("folder", "cause"), [("", "INFERAUDIT_STEPS_DIR"), ("/dev/null/steps", "Not a directory")])
def test_nowhere_to_write(warnings, folder, cause):
    engine = Engine(folder).serve(LOAD)
    engine.scheduler.shutdown()
    assert engine.generated == ANSWERS
    assert [cause in warning.getMessage() for warning in warnings] == [True]


def test_a_version_without_the_queues_that_are_recorded(tmp_path, warnings, monkeypatch):
    def hide_queues(scheduler, name):
        """Only from the recorder, since this version of vLLM needs them itself."""
        if name in ("deferred_waiting", "skipped_waiting") and sys._getframe(1).f_globals is vars(recorder):
            raise AttributeError(name)
        return object.__getattribute__(scheduler, name)

    monkeypatch.setattr(recorder.vllm, "__version__", "0.15.1")
    monkeypatch.setattr(recorder.Scheduler, "__getattribute__", hide_queues)
    engine = Engine(tmp_path, log_stats=False).serve(LOAD)
    engine.scheduler.shutdown()
    assert engine.generated == ANSWERS
    assert ["does not support vLLM 0.15.1" in warning.getMessage() for warning in warnings] == [True]
    assert not list(tmp_path.iterdir())
    assert "allocate_slots" not in vars(engine.scheduler.kv_cache_manager)


def test_a_version_without_an_async_scheduler(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm.v1.core.sched.async_scheduler", None)
    copied = runpy.run_path(recorder.__file__)["Scheduler"]
    assert Engine(tmp_path, overlap=False, scheduler_cls=copied).serve(LOAD).generated == ANSWERS


@pytest.mark.parametrize(("overlap", "stock"), [(True, DiffusionAsyncScheduler), (False, DiffusionScheduler)])
def test_a_diffusion_model_keeps_its_own_scheduler(tmp_path, warnings, overlap, stock):
    def adjust(config):
        config.diffusion_config = DiffusionConfig(canvas_length=4)

    engine = Engine(tmp_path, overlap=overlap, adjust=adjust).serve(LOAD)
    assert (type(engine.scheduler), engine.generated) == (stock, ANSWERS)
    assert ["diffusion model" in warning.getMessage() for warning in warnings] == [True]
    assert not list(tmp_path.iterdir())


def test_an_attribute_that_the_header_needs_is_missing(tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(recorder, "vllm", object())
    assert Engine(tmp_path).serve(LOAD).generated == ANSWERS
    assert ["__version__" in warning.getMessage() for warning in warnings] == [True]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("overlap", [True, False])
def test_an_attribute_that_a_step_needs_is_missing(tmp_path, warnings, wait_for, monkeypatch, overlap):
    engine = Engine(tmp_path, overlap=overlap, log_stats=False).serve(LOAD)
    monkeypatch.delattr(type(engine.scheduler.kv_cache_manager), "usage")  # without stats, vLLM never reads it
    assert engine.serve(LOAD).generated == 2 * ANSWERS
    assert ["'usage'" in warning.getMessage() for warning in warnings] == [True]
    wait_for(lambda: ends_idle(engine.stream))  # the earlier steps are kept


def ends_idle(stream):
    text = stream.read_text()
    last = json.loads(text.splitlines()[-1]) if text.endswith("\n") else {}
    return last.get("model_executed") is False and not any(last["queues"].values())


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("aborted", [True, False])
def test_an_idle_engine_has_flushed_an_idle_step(tmp_path, wait_for, monkeypatch, overlap, aborted):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 3600)
    engine = Engine(tmp_path, overlap=overlap)
    wait_for(lambda: engine.stream.stat().st_size)
    requests = [engine.add(prompt, 40) for prompt in LOAD]
    engine.step()
    if aborted:
        engine.core.abort_requests([request.request_id for request in requests])
    engine.serve()
    wait_for(lambda: ends_idle(engine.stream))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sigkill_during_a_hung_step_loses_at_most_a_second(tmp_path):
    if (child := os.fork()) == 0:  # a fresh interpreter would spend most of a minute on importing vLLM
        try:
            engine = Engine(tmp_path, overlap=False)
            engine.add(LOAD[0], 40)
            for _ in range(5):
                engine.step()
            time.sleep(1)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    (stream,) = tmp_path.iterdir()
    assert [json.loads(line).get("step_index") for line in stream.read_text().splitlines()] == [None, 0, 1, 2, 3, 4]


def test_the_warning_names_the_version_that_these_tests_use():
    assert recorder.vllm.__version__ in recorder.TESTED_VERSIONS


def test_the_file_stands_alone():
    nodes = list(ast.walk(ast.parse(Path(recorder.__file__).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == {"vllm", "pyarrow"}
    # Importing it runs the package's __init__. That takes a fresh process to check, since other tests import more.
    code = "import sys, inferaudit; print(*(name for name in sys.modules if name.startswith('inferaudit')))"
    library = Path(recorder.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=library, text=True).split() == ["inferaudit"]
