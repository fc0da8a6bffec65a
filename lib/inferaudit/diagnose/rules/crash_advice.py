"""Say what happened to a server that died or never served, and what to try."""

from __future__ import annotations

import re

from inferaudit.diagnose.report import Advice, Engine
from inferaudit.telemetry.logs import fatal, progress

_FLAGS = {
    "vllm": {"share": "--gpu-memory-utilization", "length": "--max-model-len", "ranks": "--tensor-parallel-size"},
    "sglang": {"share": "--mem-fraction-static", "length": "--context-length", "ranks": "--tp-size"},
}
_REMEDIES = {
    fatal.FEW_MAMBA_BLOCKS: "Lower --max-num-seqs to the number of blocks.",
    fatal.NO_KV_ROOM: "Lower {length}, raise {share} if you have set it low, or add a GPU.",
    fatal.NOT_FREE: "End the other processes on its GPUs, or lower {share}.",
    fatal.SAMPLER_MEMORY: "Lower --max-num-seqs: the warm-up samples for that many requests at once.",
    fatal.OUT_OF_MEMORY: "Lower {mbbt} or {share}. If the weights alone do not fit, add a GPU.",
    fatal.WEIGHTS_TOO_LARGE: (
        "No memory share helps. If no other process holds the GPU's memory, spread the weights over more GPUs with "
        "{ranks}, or serve a quantised checkpoint."
    ),
    fatal.GPU_ERROR: (
        "Look for Xid errors in dmesg. Without any, CUDA_LAUNCH_BLOCKING=1 shows which kernel fails, "
        "and NCCL_DEBUG=INFO why NCCL does."
    ),
    fatal.PORT_IN_USE: "End the process that holds the port, or choose another.",
    fatal.INVALID: "Correct the setting that the line names.",
    fatal.TIMED_OUT: "No limit cures that. Look for a rank that died or waits, and for a failing GPU or link.",
    fatal.KILLED: "That is usually the kernel, when host memory runs out. See dmesg, or the container's limit.",
    fatal.NATIVE_CRASH: "See the stack under that line. A bus error usually means that /dev/shm or a disk is full.",
    fatal.START_STOPPED: "No exception says why. See the other nodes' logs, and dmesg for a kill for lack of memory.",
}
# Errors that state the value to use: the flag, the pattern, and what the value is divided by.
_CURES = (
    ("--max-num-seqs", r"Mamba cache blocks \((\d+)\)", 1),
    ("--max-num-seqs", r"warming up \S+ with (\d+) dummy requests", 2),
    ("--max-model-len", r"(?:estimated maximum model length is |stored in KV cache \()(\d+)", 1),
)
_PRICES = {"--max-num-seqs": "Fewer requests run at once.", "--max-model-len": "Longer requests are refused."}
_WITHOUT_STATISTICS = {
    progress.READY: (
        "The server started, but the log shows no answered request and no statistics.",
        "Save the log again after the load has run, and diagnose that.",
    ),
    progress.SERVING: (
        "The server answered requests, but logged no statistics.",
        "They need the log level INFO, and in vLLM a start without --disable-log-stats. Or diagnose its /metrics.",
    ),
}


def what_happened(engine: Engine) -> str:
    """The headline for an engine that has `crashed` or a `last_stage`."""
    if engine.crashed:
        when = f" at {engine.crash_time}" if engine.crash_time else ""
        return f"The server crashed{when}: {engine.crash_reason}."
    if engine.last_stage in _WITHOUT_STATISTICS:
        return _WITHOUT_STATISTICS[engine.last_stage][0]
    return f"The log ends during start-up, while the server was {engine.last_stage}."


def without_scheduler_lines(engine: Engine) -> list[Advice]:
    for stage in progress.STAGES:
        if stage.name == engine.last_stage:
            message = f"It may still be starting. What usually stops a start there is {stage.usual_stop}."
            return [Advice(message=message)]
    return [Advice(message=_WITHOUT_STATISTICS[engine.last_stage or progress.READY][1])]


def after_crash(engine: Engine) -> list[Advice]:
    reason, error = engine.crash_reason or "", engine.crash_error or ""
    log = f" of {engine.same_server[0]}" if engine.source == "recorder" and engine.same_server else ""
    where = f"See line {engine.crash_line}{log}: {reason}" + (f" ({error})." if error else ".")
    for flag, pattern, divisor in _CURES if engine.engine == "vllm" else ():
        if (stated := re.search(pattern, error)) and (value := int(stated[1]) // divisor):
            return [Advice(message=f"{where} Try {flag} {value}.", flag=flag, value=value, price=_PRICES[flag])]
    remedy = _REMEDIES.get(reason, "Fix that before you tune a limit.")
    if reason == fatal.OUT_OF_MEMORY and engine.engine == "vllm" and engine.last_stage == progress.COMPILING.name:
        remedy = "The KV cache did not exist yet, so no memory share helps. Lower {mbbt} or {length}, or add a GPU."
    return [Advice(message=f"{where} {remedy.format(**_FLAGS[engine.engine], mbbt=engine.mbbt_flag)}")]
