import gzip
import random

import pytest

from inferaudit.diagnose.audit import diagnose_queues
from inferaudit.kinds.detect import kinds_of
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.telemetry.logs.heads import is_named_as_log
from inferaudit.telemetry.servers import read_server_logs
from tests.diagnose import inputs
from tests.diagnose.inputs import samples, sglang, started, vllm
from tests.diagnose.test_sharding import random_log

ERROR = "(EngineCore pid=12) ERROR 01-05 10:00:25 [core.py:1] "
OOM = ERROR + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB."
DIED = "(APIServer pid=7) RuntimeError: Engine core initialization failed. See root cause above."
READY = "INFO:     Application startup complete."
SGLANG_ARGS = sglang(
    0,
    "server_args=ServerArgs(model_path='m', api_key='secret', mem_fraction_static=0.8, max_running_requests=128, "
    "chunked_prefill_size=-1, quantization=None, tp_size=2, disable_radix_cache=False)",
)


def read_files(*paths, **execution):
    with start(Execution(**execution)) as runner:
        files = [storage.find(str(path)) for path in paths]
        kinds = zip(files, kinds_of(runner, files), strict=True)
        return read_server_logs(runner, [file for file, kind in kinds if kind.name == "log"])


@pytest.fixture
def read(tmp_path):
    def run(lines, ending="\n", **execution):
        (path := tmp_path / "server.log").write_bytes("".join(line + ending for line in lines).encode())
        return read_files(path, **execution)

    return run


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_vllm_settings_and_verdict(read, ending):
    speculative = {"method": "ngram", "num_speculative_tokens": 3}
    arguments = {"model": "m", "gpu_memory_utilization": 0.8, "api_key": ["secret"], "speculative_config": speculative}
    config = "Initializing a V1 LLM engine (v0.25.1) with config: dtype=torch.float16, max_seq_len=4096, "
    lines = [
        started(mns=64, mbbt=None, max_num_active_seqs=32, **arguments),
        vllm(0, "Chunked prefill is enabled with max_num_batched_tokens=8192."),
        vllm(0, config + "quantization=None, enforce_eager=False, seed=0"),
    ]
    (server,), findings = read(lines + samples(), ending)
    assert (server.line, server.engine, server.model, server.mns, server.mbbt) == (1, "vllm", "m", 64, 8192)
    assert server.settings == {
        "max_num_active_seqs": 32,
        "gpu_memory_utilization": 0.8,
        "speculative_method": "ngram",
        "num_speculative_tokens": 3,
        "dtype": "float16",
        "max_model_len": 4096,
        "enforce_eager": False,
    }
    assert (server.queueing.verdict, server.queueing.evidence, server.queueing.observations) == ("mns", "sampled", 10)
    assert not findings.listed()


def test_sglang_limits_are_the_flags_not_the_lowered_values(read):
    (server,), _ = read([SGLANG_ARGS, sglang(1, inputs.SGLANG_LIMITS), inputs.decode(2, running=64)])
    assert (server.engine, server.mns, server.mbbt, server.queueing.verdict) == ("sglang", 128, None, "mns")
    assert server.settings == {"mem_fraction_static": 0.8, "tp_size": 2, "disable_radix_cache": False}


def test_ranks_and_like_workers_are_pooled(read):
    quiet = [started(), *samples(waiting=0, running=3)]
    lines = [f"a-1 | {line}" for line in quiet] + [f"b-1 | {line}" for line in quiet + samples(rank=1)]
    servers, _ = read([*lines, "c-1 | " + started(mns=8)])
    assert [(s.mns, s.queueing and s.queueing.verdict) for s in servers] == [(32, "mns"), (8, None)]


@pytest.mark.parametrize(
    ("lines", "reason", "line"),
    [
        ([OOM], "it ran out of GPU memory", 1),
        (["\ufefftorch.OutOfMemoryError: CUDA out of memory."], "it ran out of GPU memory", 1),
        ([started(), ERROR + "EngineCore failed to start.", OOM, OOM, DIED], "it ran out of GPU memory", 3),
        ([started(), "[rank0]: torch.OutOfMemoryError: HIP out of memory."], "it ran out of GPU memory", 2),
        ([started(), ERROR + "ValueError: No available memory for the cache blocks.", DIED], "it had no room", 2),
        ([started(), "OSError: [Errno 98] Address already in use"], "its port was in use", 2),
        ([started(), "pydantic_core.ValidationError: 1 validation error for SchedulerConfig"], "its settings", 2),
        (["vllm: error: unrecognized arguments: --nope"], "its settings", 1),
        ([started(), DIED], "its engine stopped", 2),
        ([started(), "(APIServer pid=7) OSError: no such model"], "it raised an error", 2),
        ([SGLANG_ARGS, "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."], "it had", 2),
        ([SGLANG_ARGS, sglang(1, "Scheduler hit an exception: Traceback", " TP0")], "its engine stopped", 2),
        ([SGLANG_ARGS, READY, inputs.prefill(1), sglang(2, "Initialization failed. warmup error: x")], "its warm", 4),
    ],
)
def test_failed_start(read, lines, reason, line):
    (server,), findings = read(lines)
    assert server.failed_to_start.startswith(reason)
    assert server.failure_line == line
    assert not findings.listed()


@pytest.mark.parametrize(
    "lines",
    [
        [started()],
        [started(), *samples(), OOM],
        [*samples(), OOM],
        [started(), READY, OOM],
        [started(), 'INFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" 200 OK', OOM],
        [OOM, started(), *samples()],
        [started(), "WARNING 01-05 10:00:25 [x.py:1] RuntimeError: CUDA out of memory, retrying"],
        [started(), ERROR + "ValueError: no such plugin", vllm(1, "Initializing a V1 LLM engine (v1) with config:")],
    ],
)
def test_not_a_failed_start(read, lines):
    (server,), _ = read(lines)
    assert (server.failed_to_start, server.failure_line) == (None, None)


def test_each_start_is_a_server(read):
    servers, _ = read([started(mns=256), OOM, started(mns=32), *samples(), started(mns=32), *samples(waiting=0)])
    assert [(s.line, s.mns, s.failure_line, s.queueing and s.queueing.verdict) for s in servers] == [
        (1, 256, 2, None),
        (3, 32, None, "mns"),
        (14, 32, None, "none"),
    ]


@pytest.mark.parametrize(
    "lines",
    [
        [],
        ["At 0.95 we got torch.OutOfMemoryError: CUDA out of memory", "Decode batch sizes were small"],
        ["Successful requests: 100", "ValueError: Initial test run failed"],
        [READY],
        ["\0" + started()],
    ],
)
def test_other_files_give_nothing(read, lines):
    servers, findings = read(lines)
    assert (servers, findings.listed()) == ([], [])


@pytest.mark.parametrize(
    ("more", "code"),
    [
        (samples(1, running=99), "step_above_limit"),
        ([vllm(1, "Avg prompt throughput: torn")] * 5, "unreadable_line"),
    ],
)
def test_damage_leaves_no_verdict(read, more, code):
    servers, findings = read([started(), *samples(), *more])
    assert [server.queueing.verdict for server in servers if server.queueing] == ["unknown"]
    assert findings.error_codes() == [code]


def test_lines_may_end_in_cr(read):
    servers, findings = read([started(), *samples()], "\r")
    assert ([server.queueing.verdict for server in servers], findings.error_codes()) == (["mns"], [])


def test_cut_archive_is_an_error(tmp_path):
    lines = [started(), *samples(), *["INFO: a line that says nothing of the scheduler"] * 5000]
    (path := tmp_path / "server.log.gz").write_bytes(gzip.compress("\n".join(lines).encode())[:-20])
    assert read_files(path)[1].error_codes() == ["unreadable_file"]


def test_shard_size_changes_nothing(read, tmp_path):
    lines = [started(), OOM, *random_log(random.Random(1))]
    whole = read(lines)
    assert len(whole[0]) > 2
    for _ in ("computed", "from checkpoints"):
        assert read(lines, shard_size=3000, work_dir=tmp_path / "work") == whole


def test_names():
    logs = ["a.log", "A.TXT", "nohup.out", "a.err", "a.log.2", "a.log.1.gz", "a.log-20260101", "stdout", "util0.90"]
    others = ["a.json", "steps.jsonl.gz", "a.csv", "a.log.json", "util0.90.json", "model.safetensors", ".gitignore"]
    assert [name for name in logs + others if is_named_as_log(storage.File(name, name, 1, ""))] == logs


def test_real_logs_agree_with_diagnose(corpus):
    paths = [*corpus.glob("sweeps/4090-mns/*/serve_log_extract.txt"), *corpus.glob("logs/**/server.log")]
    servers, findings = read_files(*paths)
    assert len(servers) == len(paths) > 10
    assert not findings.error_codes()
    for server in servers:
        if "FAILED" in server.path:
            assert (server.failed_to_start, server.mns) == ("it ran out of GPU memory", 256)
            assert server.settings == {"gpu_memory_utilization": 0.95}
            continue
        engine = max(diagnose_queues(server.path).engines, key=lambda engine: engine.queued_fraction)
        assert (server.failed_to_start, server.mns) == (None, engine.mns)
        for name in ("verdict", "evidence", "queued_fraction"):
            assert getattr(server.queueing, name) == getattr(engine, name)
