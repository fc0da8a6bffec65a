"""Servers that died, hung, never started, or logged no statistics."""

import pytest

from inferaudit import InputError, diagnose_queues
from inferaudit.diagnose.view import view
from inferaudit.runtime.execute.execution import Execution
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
    assert [engine.crashed for engine in report.engines] == [False, True, False]
    assert shown.answer.startswith("b.log: The server crashed")
    assert [row[:2] for row in shown.table.rows] == [
        ["b.log", "crashed"],
        ["a.log", "limit on running requests"],
        ["c.log", "rarely queued"],
    ]
    assert "b.log" in shown.basis[0]


def test_several_api_servers_get_the_flag_that_turns_statistics_on(tmp_path):
    warning = "AsyncLLM created with api_server_count more than 1; disabling stats logging to avoid incomplete stats."
    engine = only(tmp_path, [started(data_parallel_size=2), inputs.vllm(9, warning, "ApiServer_0")])
    assert [(advice.flag, advice.value) for advice in engine.advice] == [("--api-server-count", 1)]
    assert not engine.crashed


FAILS = error("EngineCore failed to start.")
WRAPPER = "RuntimeError: Engine core initialization failed. See root cause above."
FRAMES = ['  File "/app/layers.py", line 4, in forward', "    raise ValueError(name)"] * 20
LOADING = inputs.vllm(20, "Starting to load model org/m...")
SGLANG_ARGUMENTS = inputs.sglang(0, "server_args=ServerArgs(model_path='org/m')")
SCHEDULER_FAILS = inputs.sglang(30, "Scheduler hit an exception: Traceback (most recent call last):", " TP0")
SIGQUIT = inputs.sglang(31, "SIGQUIT received. signum=None, frame=None. It usually means one child failed.")


def loaded(gib):
    return inputs.vllm(60, f"Model loading took {gib} GiB memory and 40.1 seconds")


@pytest.mark.parametrize("shard_size", [300, 10**6])
@pytest.mark.parametrize(
    ("before", "root", "after", "time"),
    [
        ([SGLANG_ARGUMENTS, SCHEDULER_FAILS, *FRAMES], "KeyError: 'scale'", [SIGQUIT, "EOFError"], "17:00:30"),
        ([*SGLANG, "ValueError: bad request", SCHEDULER_FAILS], "KeyError: 'scale'", [SIGQUIT], "17:00:30"),
        ([started(), FAILS], error("KeyError: 'scale'"), [error("RuntimeError: NCCL error"), WRAPPER], "17:03:20"),
        ([started(), LOADING], error("KeyError: 'scale'"), ["zmq.error.ZMQError: closed", WRAPPER], "17:03:20"),
        ([*HEALTHY, error("WorkerProc hit an exception.")], error("KeyError: 'scale'"), [DEAD], "17:03:20"),
    ],
)
def test_the_root_exception_is_named_with_its_time(tmp_path, before, root, after, time, shard_size):
    engine = only(tmp_path, [*before, root, *after], execution=Execution(shard_size=shard_size))
    assert (engine.crash_line, engine.crash_error) == (len(before) + 1, "KeyError: 'scale'")
    assert engine.crash_time.endswith(time)


@pytest.mark.parametrize(
    ("message", "flag", "value"),
    [
        ("max_num_seqs (1024) exceeds available Mamba cache blocks (437).", "--max-num-seqs", 437),
        ("CUDA out of memory occurred when warming up sampler with 256 dummy requests.", "--max-num-seqs", 128),
        (
            "To serve at least one request with the model's max seq len (40960), (5.62 GiB KV cache is needed, which "
            "is larger than the available KV cache memory (4.1 GiB). Based on the available memory, the estimated "
            "maximum model length is 29840.",
            "--max-model-len",
            29840,
        ),
    ],
)
def test_an_error_that_names_its_cure_gives_the_flag(tmp_path, message, flag, value):
    (advice,) = only(tmp_path, [started(), FAILS, OOM, error(f"ValueError: {message}"), WRAPPER]).advice
    assert (advice.flag, advice.value) == (flag, value)


@pytest.mark.parametrize(("before", "too_large"), [([LOADING], True), ([loaded(23.12)], True), ([loaded(9.5)], False)])
def test_no_memory_share_is_advised_before_the_cache_exists(tmp_path, before, too_large):
    engine = only(tmp_path, [started(), *before, f"{OOM} GPU 0 has a total capacity of 23.55 GiB", WRAPPER])
    assert ("weights do not fit" in engine.crash_reason) == too_large
    assert "--gpu-memory-utilization" not in engine.advice[0].message


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([started(), error("RuntimeError: NPU out of memory. Tried to allocate 1 GiB")], "out of GPU memory"),
        ([started(), error("XlaRuntimeError: RESOURCE_EXHAUSTED: Error allocating device buffer")], "out of GPU"),
        ([started(), error("ValueError: Ran out of memory in memory space hbm")], "out of GPU memory"),
        ([*SGLANG, inputs.sglang(30, "Subprocess scheduler_0 (pid=4) crashed with exit code -9."), SIGQUIT], "killed"),
        ([*SGLANG, SIGQUIT], "engine stopped"),
        ([*SGLANG, inputs.sglang(30, "DetokenizerManager hit an exception: Traceback")], "engine stopped"),
        ([SGLANG_ARGUMENTS, "RuntimeError: Rank 0 scheduler died during initialization (exit code: -9)"], "killed"),
        ([SGLANG_ARGUMENTS, "Fatal Python error: Bus error"], "native code"),
        ([SGLANG_ARGUMENTS, SCHEDULER_FAILS, "triton.runtime.errors.OutOfResources: shared memory"], "raised an error"),
        (['  File "/app/sglang/launch_server.py", line 24, in <module>', "ValueError: no"], "raised an error"),
        ([*HEALTHY, error("Dumping input data for V1 LLM engine (v0.36.0) with config: "), OOM, DEAD], "out of GPU"),
    ],
)
def test_the_words_of_other_deaths(tmp_path, lines, reason):
    assert reason in only(tmp_path, lines).crash_reason


def test_a_soft_watchdog_ends_nothing(tmp_path):
    watchdog = inputs.sglang(20, "Scheduler watchdog timeout (self.watchdog_timeout=20.0, self.soft=True)")
    assert not only(tmp_path, [*SGLANG, watchdog]).crashed


def test_a_clients_traceback_is_no_server(tmp_path):
    frames = [
        'File "bin/vllm", line 8, in <module>',
        'File "/vllm/entrypoints/cli/benchmark/serve.py", line 2, in cmd',
    ]
    with pytest.raises(InputError, match="no usable line"):
        inputs.diagnose(tmp_path, [*frames, "ValueError: Initial test run failed"])


@pytest.mark.parametrize(
    ("lines", "stage"),
    [
        ([], "reading the model's configuration"),
        ([error("ImportError: a plugin"), LOADING], "loading the weights"),
        ([LOADING, loaded(9.5)], "compiling the model and sizing the KV cache"),
        (["INFO:     Application startup complete."], "ready"),
        (['INFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK'], "serving"),
    ],
)
def test_a_log_without_scheduler_lines_says_how_far_the_server_came(tmp_path, lines, stage):
    engine = only(tmp_path, [started(mns=24), *lines])
    assert (engine.last_stage, engine.verdict, engine.crashed, engine.mns) == (stage, "unknown", False, 24)
    assert ("--disable-log-stats" in engine.advice[0].message) == (stage == "serving")


def zeros(running=9):
    return inputs.periodic(100, running=running, waiting=0, prompt=0, generation=0)


WAITS = [inputs.vllm(100 + 60 * n, "No available shared memory broadcast block found") for n in range(1, 9)]
HEALTH = 'INFO:     127.0.0.1:5 - "GET /health HTTP/1.1" 200 OK'


@pytest.mark.parametrize("shard_size", [300, 10**6])
@pytest.mark.parametrize(
    ("end", "stalled"),
    [
        ([zeros(), *WAITS], True),
        ([f"2025-12-25T09:01:40Z {zeros()}", f"2025-12-25T09:20:00Z {HEALTH}"], True),
        ([f"2025-12-25T23:01:40Z {zeros()}", f"2025-12-25T23:01:50Z {HEALTH}"], False),
        ([zeros(), WAITS[0]], False),
        ([zeros(running=0), *WAITS], False),
        ([zeros(), *WAITS, inputs.periodic(700, waiting=0)], False),
        ([zeros(), inputs.vllm(105, "EngineCore: trigger received signal=SIGTERM"), *WAITS], False),
    ],
)
def test_a_line_of_zeros_and_a_long_silence_are_a_hang(tmp_path, end, stalled, shard_size):
    engine = only(tmp_path, [*HEALTHY, *end], execution=Execution(shard_size=shard_size))
    assert (engine.stalled, engine.stall_time) == (stalled, "12-25 17:01:40" if stalled else None)
