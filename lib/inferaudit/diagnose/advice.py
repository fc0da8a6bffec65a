"""Say what to try for a verdict: the engine's own flag, a value, and the price."""

from __future__ import annotations

import shlex

from inferaudit.diagnose.report import Advice, Engine, Verdict

RECORDER_FLAG = "--scheduler-cls inferaudit.recorder.Scheduler"
# Below this, prompts of ordinary length are cut into many chunks, so doubling would not be enough.
_USUAL_MBBT = 2048


def raised_mns(engine: Engine, mns: int) -> int:
    """Twice the limit; four times when the queue was longer than a second batch."""
    return mns * (4 if (engine.peak_waiting or 0) > mns else 2)


def raised_mbbt(mbbt: int) -> int:
    return max(2 * mbbt, _USUAL_MBBT)


def advise(engine: Engine) -> list[Advice]:
    if engine.stalled:
        advice = [Advice(message="The engine has stalled. No limit cures that: restart it, and look for a deadlock.")]
    elif engine.verdict == "none" and (worst := engine.worst_episode) and worst.verdict != "none":
        advice = [Advice(message="Change nothing for the run as a whole. If its worst episode matters:")]
        advice += _remedies(engine, worst.verdict)
    else:
        advice = _remedies(engine, engine.verdict)
    return advice + _better_evidence(engine)


def _remedies(engine: Engine, verdict: Verdict) -> list[Advice]:
    if verdict in ("mns", "mbbt", "both"):
        return [remedy(engine) for name, remedy in (("mns", _mns), ("mbbt", _mbbt)) if verdict in (name, "both")]
    if verdict == "kv":
        return _kv(engine)
    messages = {
        "none": "Leave both limits as they are: requests rarely waited for them.",
        "deferred": "Raise neither limit. Requests wait for a grammar, a remote KV transfer or a LoRA slot.",
        "other": "Raise neither limit: neither explains this queue. "
        + (
            "SGLang reserves KV space for expected output, so look at memory first."
            if engine.engine == "sglang"
            else "Look at LoRA slots, chunked prefill being off, prefill intervals and encoder budgets."
        ),
        "unknown": "Change nothing yet: this input cannot tell."
        + (" Give the limits with --mns and --mbbt." if engine.mns is None or engine.mbbt is None else ""),
    }
    return [Advice(message=messages[verdict])]


def _mns(engine: Engine) -> Advice:
    value = raised_mns(engine, engine.mns) if engine.mns else None
    message = f"Try {engine.mns_flag} {value} (now {engine.mns})." if value else f"Double {engine.mns_flag}."
    command = None
    if value and engine.engine == "vllm" and engine.mbbt and value > engine.mbbt:
        message += f" vLLM needs {engine.mbbt_flag} to be at least as large."
        command = f"{engine.mns_flag} {value} {engine.mbbt_flag} {value}"
    if value and engine.mns and (usage := engine.peak_kv_usage) and usage * value / engine.mns > 1:
        message += f" KV use reached {usage:.0%}, so the cache may fill before that many run."
    price = "Time per token rises with the larger batch, and each request has less KV space."
    return Advice(message=message, flag=engine.mns_flag, value=value, price=price, command=command)


def _mbbt(engine: Engine) -> Advice:
    value = raised_mbbt(engine.mbbt) if engine.mbbt else None
    message = f"Try {engine.mbbt_flag} {value} (now {engine.mbbt})." if value else f"Double {engine.mbbt_flag}."
    price = "Time per token rises while prompts are prefilled, and larger activations shrink the KV space."
    return Advice(message=message, flag=engine.mbbt_flag, value=value, price=price)


def _kv(engine: Engine) -> list[Advice]:
    flag, value = ("--gpu-memory-utilization", 0.95) if engine.engine == "vllm" else ("--mem-fraction-static", 0.92)
    return [
        Advice(
            message=f"The KV cache is full, so raising a limit will not help. Try {flag} {value}, if it is lower now.",
            flag=flag,
            value=value,
            price="Less memory is left for activations, so long batches may run out of it.",
        ),
        Advice(
            message="Or add a GPU, or fit twice the tokens with an 8-bit cache:",
            command="--kv-cache-dtype fp8_e5m2",
            flag="--kv-cache-dtype",
            price="An 8-bit cache can cost accuracy.",
        ),
    ]


def _better_evidence(engine: Engine) -> list[Advice]:
    if engine.evidence == "exact":
        return []
    if engine.engine == "sglang":
        message = "SGLang logs one decode step in 40 by default. To log them all, start it with:"
        return [Advice(message=message, command="python -m sglang.launch_server --decode-log-interval 1 ...")]
    return [
        Advice(
            message="A log misses some steps that reach MNS, and periodic lines do not show MBBT. For exact evidence, "
            "add the recorder to your server, then diagnose its folder:",
            command=f"INFERAUDIT_STEPS_DIR=steps vllm serve {shlex.quote(engine.model or 'MODEL')} {RECORDER_FLAG}",
        )
    ]
