"""The words by which the first pass notices that a server may have died. `outcomes` then decides."""

ENGINE_DEAD = (
    "EngineDeadError|encountered a fatal error|died unexpectedly|exited unexpectedly|Received sigquit"
    "|Engine background task failed|Segmentation fault"
)
TIMED_OUT = "atchdog timeout|Watchdog caught collective|Engine iteration timed out"
GPU_ERROR = "CUDA error|HIP error|NCCL error"
FATAL_WORDS = (
    f"{ENGINE_DEAD}|{TIMED_OUT}|{GPU_ERROR}"
    "|out of memory|OutOfMemoryError|hit an exception|nitialization failed|failed to start|scheduler is dead"
)
