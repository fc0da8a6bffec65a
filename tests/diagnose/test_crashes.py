"""Servers that died, never started, or logged no statistics."""

import pytest

from inferaudit import diagnose_queues
from inferaudit.diagnose.view import view
from tests.diagnose import inputs
from tests.diagnose.inputs import only, samples, started


def error(message):
    return inputs.vllm(200, message, "EngineCore").replace("INFO", "ERROR")


OOM = error("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
DEAD = error("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.")
HEALTHY = [started(), *samples(waiting=0)]
SGLANG = [inputs.sglang(0, inputs.SGLANG_LIMITS), *(inputs.decode(n, waiting=0) for n in range(1, 9))]


@pytest.mark.parametrize(
    ("lines", "reason", "line"),
    [
        ([*HEALTHY, OOM, DEAD], "out of GPU memory", 12),
        ([*HEALTHY, OOM], "out of GPU memory", 12),
        ([*HEALTHY, OOM, DEAD, inputs.periodic(210, waiting=0)], "out of GPU memory", 12),
        ([*HEALTHY, error("RuntimeError: CUDA error: an illegal memory access"), DEAD], "GPU reported", 12),
        ([*HEALTHY, DEAD, "INFO:     Shutting down"], "engine stopped", 12),
        ([started(), OOM, *samples(waiting=0), DEAD], "engine stopped", 13),
        ([*SGLANG, inputs.sglang(20, "Scheduler hit an exception: Traceback", " TP0")], "engine stopped", 10),
        ([*SGLANG, inputs.sglang(20, "Watchdog timeout (self.watchdog_timeout=300)", " TP0")], "watchdog", 10),
        ([OOM], "out of GPU memory", 1),
        ([started(), error("ValueError: No available memory for the cache blocks.")], "KV cache", 2),
    ],
)
def test_a_crash_has_its_reason_and_no_advice_on_limits(tmp_path, lines, reason, line):
    engine = only(tmp_path, lines)
    assert (engine.crashed, engine.crash_line) == (True, line)
    (advice,) = engine.advice
    assert reason in engine.crash_reason
    assert reason in advice.message


@pytest.mark.parametrize(
    "lines",
    [
        [started(), OOM, *samples(waiting=0)],
        [*HEALTHY, inputs.vllm(199, "[shutdown] EngineCore: trigger received signal=SIGTERM"), DEAD],
        [*HEALTHY, inputs.vllm(199, "Received request 1: prompt: 'ERROR EngineDeadError: CUDA out of memory'")],
        [*HEALTHY, error("ValueError: This model's maximum context length is 1024 tokens")],
    ],
)
def test_other_errors_are_no_crash(tmp_path, lines):
    assert not only(tmp_path, lines).crashed


def test_only_the_start_or_worker_that_died_is_marked(tmp_path):
    restarts = inputs.diagnose(tmp_path, [*HEALTHY, DEAD, started(300), *samples(start=310), started(500), OOM])
    assert [engine.crashed for engine in restarts.engines] == [True, False, True]
    pods = [f"[pod/{pod}/vllm] {line}" for line in samples() for pod in "ab"] + [f"[pod/b/vllm] {DEAD}"]
    assert [engine.crashed for engine in inputs.diagnose(tmp_path, pods).engines] == [False, True]


def test_a_crash_is_not_hidden_in_a_folder(tmp_path):
    for name, lines in {"a": [started(), *samples()], "b": [OOM], "c": HEALTHY, "notes": ["hello"]}.items():
        (tmp_path / f"{name}.log").write_text("\n".join(lines) + "\n")
    report = diagnose_queues(tmp_path)
    shown = view(report)
    table, worst = (section for section in shown.sections if not section.page_only)
    assert [engine.crashed for engine in report.engines] == [False, True, False]
    assert "crashed" in shown.answer
    assert [row[2] for row in table.blocks[0].rows] == ["crashed", "mns", "none"]
    assert "b.log" in worst.title


def test_several_api_servers_get_the_flag_that_turns_statistics_on(tmp_path):
    warning = "AsyncLLM created with api_server_count more than 1; disabling stats logging to avoid incomplete stats."
    engine = only(tmp_path, [started(data_parallel_size=2), inputs.vllm(9, warning, "ApiServer_0")])
    assert [(advice.flag, advice.value) for advice in engine.advice] == [("--api-server-count", 1)]
    assert not engine.crashed
