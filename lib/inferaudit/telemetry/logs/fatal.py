"""The words by which a log shows that a server died or failed to start, and the reason that each gives."""

NO_KV_ROOM = "it had no room for the KV cache"
FEW_MAMBA_BLOCKS = "it had fewer Mamba cache blocks than running requests need"
NOT_FREE = "too little GPU memory was free"
SAMPLER_MEMORY = "it ran out of GPU memory in the sampler's warm-up"
OUT_OF_MEMORY = "it ran out of GPU memory"
WEIGHTS_TOO_LARGE = "it ran out of GPU memory, because the weights do not fit"
GPU_ERROR = "its GPU reported an error"
PORT_IN_USE = "its port was in use"
INVALID = "its settings are invalid"
WARM_UP = "its warm-up request failed"
TIMED_OUT = "a step hung until a watchdog ended it"
KILLED = "one of its processes was killed"
NATIVE_CRASH = "one of its processes crashed in native code"
START_ERROR = "it raised an error during start-up"
START_STOPPED = "its engine stopped during start-up"
DEAD = "its engine stopped with an error"

CAUSES = {
    FEW_MAMBA_BLOCKS: r"exceeds available Mamba cache blocks",
    NO_KV_ROOM: (
        r"No available memory for the cache blocks|(?:larger|more) than the available KV cache memory"
        r"|larger than the maximum number of tokens that can be stored in KV cache"
        r"|Not enough memory\. Please try to increase --mem-fraction-static|no GPU memory for the KV cache"
    ),
    NOT_FREE: r"Free memory on device|The memory capacity is unbalanced",
    SAMPLER_MEMORY: r"out of memory occurred when warming up",
    OUT_OF_MEMORY: (
        r"OutOfMemoryError: |(?:CUDA|HIP|XPU|NPU)(?: error:)? out of memory"
        r"|RESOURCE_EXHAUSTED: .*(?:memory|hbm|HBM|allocat)|Ran out of memory in memory space"  # TPU
    ),
    GPU_ERROR: "CUDA error|HIP error|NCCL error",
    PORT_IN_USE: r"[Aa]ddress already in use",
    INVALID: (
        r"validation errors? for \w+(?:Config|Args)|max_num_batched_tokens \(\d+\) (?:must be|is smaller)"
        r"|User-specified (?:max_model_len|context_length)|(?:vllm(?: serve)?|api_server\.py|launch_server\.py"
        r"|sglang serve): error: "
    ),
    WARM_UP: r"Initialization failed\. warmup error",
}
"""Errors that name their cause. One failure prints several, so the most specific comes first."""
SUDDEN_ENDS = {
    TIMED_OUT: "atchdog timeout|Watchdog caught collective|Engine iteration timed out|RPC call to \\w+ timed out",
    KILLED: r"exit code:? -9\b",
    NATIVE_CRASH: r"Fatal Python error: (?:Segmentation fault|Bus error|Illegal instruction|Aborted|Floating)"
    r"|exit code:? -(?:4|6|7|11)\b",
}
"""These end a process without an exception of its own."""
ENGINE_FAILS = (
    r"EngineCore failed to start|WorkerProc failed to start|encountered a fatal error|Engine background task failed"
    r"| hit an exception"
)
"""The traceback under such a line ends in the exception that ended the engine."""
WORKER_FAILS = "WorkerProc hit an exception|Exception in worker "
"""The traceback under such a line ends in a worker's exception, which the engine may survive."""
START_FAILED = (
    r"Engine core initialization failed|Engine process failed to start|WorkerProc initialization failed"
    r"|Application startup failed|Capture cuda graph failed|Rank \d+ scheduler (?:is dead|died)"
)
ENGINE_GONE = (
    "EngineDeadError|died unexpectedly|exited unexpectedly|Received sigquit|SIGQUIT received|crashed with exit"
    "|terminating server process"
)
"""Other processes print these, and `START_FAILED`, after the engine has died. They do not give the cause."""
COMMAND_FAILS = r'(?:launch_server\.py|api_server\.py|bin/vllm|bin/sglang)\\?", line \d+, in <module>'
"""The first frame of a traceback that ends the server's command."""

FATAL_WORDS = (
    f"{ENGINE_GONE}|{CAUSES[GPU_ERROR]}|encountered a fatal error|Engine background task failed|Fatal Python error"
    "|atchdog timeout|Watchdog caught collective|Engine iteration timed out|out of memory|OutOfMemoryError"
    "|RESOURCE_EXHAUSTED|hit an exception|nitialization failed|failed to start|scheduler is dead"
)
"""The first pass looks for these plain words, which is fast. Only a log that has one is searched for the rest."""
