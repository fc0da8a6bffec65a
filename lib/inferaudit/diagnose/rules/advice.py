"""Say what to try for a verdict: the engine's own flag, a value, and the price."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.diagnose.report import Advice, Engine, UnderDefault, Verdict
from inferaudit.diagnose.rules.crash_advice import after_crash, without_scheduler_lines
from inferaudit.diagnose.rules.slowness import outranks_queues
from inferaudit.engines import accepted, versions
from inferaudit.engines.limits import MBBT_ARGUMENTS, MNS_ARGUMENTS, flag_of, largest_batch
from inferaudit.telemetry.verdicts import CAUSE_NAMES

RECORDER_FLAG = "--scheduler-cls inferaudit.recorder.Scheduler"
# Below this, prompts of ordinary length are cut into many chunks, so doubling would not be enough.
_USUAL_MBBT = 2048
# The KV use that a raised MNS may lead to, and the smallest rise that is worth a restart.
_KV_TARGET, _LEAST_RISE = 0.9, 1.1
_MNS_PRICE = "Time per token rises with the larger batch, and each request has less KV space."
_MBBT_PRICE = "Time per token rises while prompts are prefilled, and larger activations shrink the KV space."
_SHARE_BY_VERSION = (
    f"From vLLM {versions.SINCE['extensible cache']} it is largest without --gpu-memory-utilization. "
    "In an earlier version, raise that flag."
)
_MESSAGES = {
    "none": "Leave both limits as they are: requests rarely waited for them.",
    "deferred": "Raise neither limit. Requests wait for a grammar, a remote KV transfer or a LoRA slot.",
    "other": "Raise neither limit: neither explains this queue.",
    "unknown": "Change nothing yet: this input cannot tell.",
}
_SUSPECTS = {
    "sglang": " SGLang reserves KV space for expected output, so look at memory first.",
    "vllm": " Look at LoRA slots, chunked prefill being off, prefill intervals and encoder budgets.",
}


def raised_mns(engine: Engine, mns: int) -> int | None:
    """Return the MNS to try, or None if the KV cache has no room for more requests.

    That is twice the limit, or four times if more than MNS requests waited, as far as the cache has room.
    """
    wanted = mns * (4 if (engine.peak_waiting or 0) > mns else 2)
    if not engine.peak_kv_usage or (room := int(mns * _KV_TARGET / engine.peak_kv_usage)) >= wanted:
        return wanted
    room -= room % 8 if mns >= 64 else 0
    return room if room >= _LEAST_RISE * mns else None


def raised_mbbt(mbbt: int) -> int:
    return max(2 * mbbt, _USUAL_MBBT)


def advise(engine: Engine) -> list[Advice]:
    if engine.crashed:
        return after_crash(engine)
    if engine.statistics_off:
        message = "With several API servers vLLM logs no statistics. Diagnose its /metrics, or start it with:"
        price = "One API server may not keep up with many ranks."
        return [Advice(message=message, flag="--api-server-count", value=1, price=price)]
    if engine.last_stage:
        return without_scheduler_lines(engine)
    if engine.stalled:
        advice = [Advice(message="The engine has stalled. No limit cures that: restart it, and look for a deadlock.")]
    elif outranks_queues(engine) or (engine.slowdowns and engine.verdict in ("none", "unknown")):
        return [slowdown.advice for slowdown in engine.slowdowns]
    elif engine.verdict == "none" and (worst := engine.worst_episode) and worst.verdict != "none":
        advice = _for_worst_episode(engine, worst.verdict)
    else:
        advice = _remedies(engine, engine.verdict)
        advice += [_under_default(engine, default) for default in engine.defaults]
        advice += [slowdown.advice for slowdown in engine.slowdowns]
    return advice + _unknown_version(engine) + _better_evidence(engine)


def _for_worst_episode(engine: Engine, verdict: Verdict) -> list[Advice]:
    if verdict == "unknown":
        return [Advice(message="Change nothing: requests rarely waited, and this input cannot tell why they did.")]
    lead = Advice(message="Change nothing for the run as a whole. If its worst episode matters:")
    return [lead, *_remedies(engine, verdict)]


def _unknown_version(engine: Engine) -> list[Advice]:
    if engine.engine != "vllm" or not versions.is_newer_than_known(engine.version):
        return []
    message = f"vLLM {engine.version} is newer than inferaudit knows ({versions.NEWEST}), so no default is assumed."
    return [Advice(message=message)]


def _remedies(engine: Engine, verdict: Verdict) -> list[Advice]:
    if verdict == "kv":
        return _kv(engine, "The KV cache is full, so raising a limit will not help.")
    if verdict in ("mns", "mbbt", "both"):
        return _raise_limits(engine, verdict)
    if verdict == "deferred" and engine.source == "batch_lines":
        return [Advice(message="Raise neither limit. Check the other disaggregated server, and the link to it.")]
    message = _MESSAGES[verdict] + (_SUSPECTS[engine.engine] if verdict == "other" else "")
    if (
        verdict == "unknown"
        and engine.peak_waiting
        and not engine.doubts
        and (engine.mns is None or engine.mbbt is None)
    ):
        message += " Give the limits with --mns and --mbbt."
    return [Advice(message=message)]


def _raise_limits(engine: Engine, verdict: Verdict) -> list[Advice]:
    advice: list[Advice] = []
    raised: dict[str, int] = {}
    now = _flag_values(engine)
    mns_name, mbbt_name = _name_of(engine.mns_flag), _name_of(engine.mbbt_flag)
    if verdict != "mbbt":
        if engine.running_cap:
            advice.append(_capped(engine))
        elif not engine.mns:
            advice.append(Advice(message=f"Double {engine.mns_flag}.", flag=engine.mns_flag, price=_MNS_PRICE))
        elif value := raised_mns(engine, engine.mns):
            raised[mns_name] = value * engine.ranks
        else:
            full = (
                f"KV use reached {engine.peak_kv_usage:.0%}, so the cache has no room for a higher {engine.mns_flag}."
            )
            advice += _kv(engine, full)
    if verdict != "mns":
        if engine.long_prompt:
            advice.append(_long_prompt(engine))
        elif not engine.mbbt or not now[mbbt_name]:
            advice.append(Advice(message=f"Double {engine.mbbt_flag}.", flag=engine.mbbt_flag, price=_MBBT_PRICE))
        else:
            per_rank = now[mbbt_name] if engine.mbbt_after_drafts else engine.mbbt
            raised[mbbt_name] = raised_mbbt(per_rank) * (now[mbbt_name] // per_rank)
    values = accepted.with_outer_limits(engine.engine, engine.arguments | now, raised)
    tries = [_try(engine, name, value, now.get(name), name in raised) for name, value in values.items()]
    if len(values) > len(raised):  # the first flag alone would not work
        tries[0].command = " ".join(f"{item.flag} {item.value}" for item in tries)
    return tries + advice


def _flag_values(engine: Engine) -> dict[str, int]:
    """Return the values of the two limits' flags, which the log shows per rank."""
    ranks = 1 if engine.mbbt_flag == "--max-prefill-tokens" else engine.ranks
    mbbt = engine.arguments.get(_name_of(engine.mbbt_flag)) if engine.mbbt_after_drafts else engine.mbbt
    return {
        _name_of(engine.mns_flag): (engine.mns or 0) * engine.ranks,
        _name_of(engine.mbbt_flag): (mbbt or 0) * ranks,
    }


def _name_of(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _try(engine: Engine, name: str, value: int, now: int | None, was_reached: bool) -> Advice:
    flag, is_mns = flag_of(name), name in MNS_ARGUMENTS[engine.engine]
    if not was_reached:
        message = f"With it, set {flag} {value}: this limit must be at least as large."
    else:
        message = f"Try {flag} {value} (now {now})."
        if engine.ranks > 1 and name != MBBT_ARGUMENTS["sglang"][1]:
            message += f" SGLang divides it among {engine.ranks} ranks, and logs each rank's share."
        if is_mns and now and (usage := (engine.peak_kv_usage or 0) * value / now) > 0.75:
            message += f" KV use would then be about {usage:.0%}."
        if (
            is_mns
            and engine.graph_batch
            and largest_batch(value // engine.ranks, engine.arguments) > engine.graph_batch
        ):
            message += (
                f" Its CUDA graphs now hold up to {engine.graph_batch} requests, and a larger batch is slower:"
                " check that they grow with it."
            )
    return Advice(message=message, flag=flag, value=value, price=_MNS_PRICE if is_mns else _MBBT_PRICE)


def _capped(engine: Engine) -> Advice:
    message = (
        f"Running requests are held at {engine.running_cap} by {engine.running_cap_reason}, "
        f"so raising {engine.mns_flag} will not help."
    )
    if "mamba" in message:
        message += " Enlarge that cache with --max-mamba-cache-size or --mamba-full-memory-ratio."
        return Advice(message=message, price="The KV cache shrinks by as much.")
    return Advice(message=message)


def _long_prompt(engine: Engine) -> Advice:
    message = (
        "One long prompt took the whole token budget, step after step, while the others waited. "
        f"A higher {engine.mbbt_flag} would do the same work in fewer steps. Send long prompts to a server of their own"
    )
    other = ", or limit their share of a step with --long-prefill-token-threshold." if engine.engine == "vllm" else "."
    return Advice(message=message + other)


def _kv(engine: Engine, why: str) -> list[Advice]:
    name, most = accepted.MEMORY_SHARE[engine.engine]
    flag, share = flag_of(name), engine.arguments.get(name)
    extensible = accepted.has_extensible_cache(engine.engine, engine.version, engine.arguments)
    price = "Less memory is left for activations, so long batches may run out of it."
    if fixed := next((size for size in accepted.KV_SIZE_ARGUMENTS if engine.arguments.get(size)), None):
        message = f"{why} {flag_of(fixed)} fixes its size: raise that, or leave it out."
        first = Advice(message=message, flag=flag_of(fixed), price=price)
    elif extensible and isinstance(share, int | float) and share < 1:
        message = f"{why} Leave out {flag} (now {share}): on CUDA and ROCm this vLLM then takes all free memory."
        first = Advice(message=message, flag=flag, price="No memory is left for other processes on its GPUs.")
    elif extensible:
        first = Advice(message=f"{why} On CUDA and ROCm it has all free memory already, and {flag} can only shrink it.")
    elif extensible is None and not share:
        first = Advice(message=f"{why} {_SHARE_BY_VERSION}")
    elif isinstance(share, int | float) and share > most - 0.015:
        first = Advice(message=f"{why} {flag} is {share} already, which is near its top.")
    else:
        message = f"{why} Try {flag} {most}" + (f" (now {share})." if share else ", if it is lower now.")
        first = Advice(message=message, flag=flag, value=most, price=price)
    if accepted.has_quantised_cache(engine.arguments):
        return [first, Advice(message="The cache is quantised already. For more room, add a GPU or a replica.")]
    smaller = Advice(
        message="For more room, add a GPU, or fit twice the tokens with an 8-bit cache:",
        command=f"--kv-cache-dtype {accepted.KV_8_BIT[engine.engine]}",
        flag="--kv-cache-dtype",
        price="An 8-bit cache can cost accuracy.",
    )
    return [first, smaller]


def _under_default(engine: Engine, default: UnderDefault) -> Advice:
    """No `flag` or `value` is given, because the advice holds only on that hardware."""
    unstated = (("MNS", engine.mns, default.mns), ("MBBT", engine.mbbt, default.mbbt))
    limits = " and ".join(f"{name} {value}" for name, stated, value in unstated if value and not stated)
    message = f"On {default.hardware}, the default is {limits}"
    if default.verdict is None:
        return Advice(message=f"{message}. More requests than that ran, so it does not apply.")
    cause = CAUSE_NAMES.get(default.verdict)
    then = f"The verdict is then: {cause}." if cause else "Requests then rarely queued."
    if default.verdict not in ("mns", "mbbt", "both"):
        return Advice(message=f"{message}. {then}")
    assumed = engine.model_copy(update={"mns": default.mns, "mbbt": default.mbbt})
    steps = " ".join(a.message for a in _raise_limits(assumed, default.verdict) if a.flag != "--kv-cache-dtype")
    return Advice(message=f"{message}. {then} {steps}")


def _better_evidence(engine: Engine) -> list[Advice]:
    if engine.evidence == "exact" or engine.same_server:
        return []
    if engine.engine == "sglang":
        message = "SGLang logs one decode step in 40 by default. To log them all, add to your own command:"
        return [Advice(message=message, command="--decode-log-interval 1")]
    if not versions.has("recorder", engine.version):
        return []
    message = (
        "Logs and metrics miss some steps at MNS, and samples do not show MBBT. For exact evidence, record the steps "
        "and diagnose their folder: set INFERAUDIT_STEPS_DIR=steps, and add to your own command:"
    )
    return [Advice(message=message, command=RECORDER_FLAG)]


def refer_to_recorded(engines: Sequence[Engine]) -> None:
    """Replace the advice to add the recorder where the input has its steps from a server with the same limits."""
    recorded = {
        (engine.mns, engine.mbbt): engine.path
        for engine in engines
        if engine.source == "recorder" and not engine.same_server
    }
    for engine in engines:
        if engine.mns and (path := recorded.get((engine.mns, engine.mbbt))):
            exact = Advice(message=f"If {path} is from the same server, go by its verdict: it has every step.")
            engine.advice = [exact if RECORDER_FLAG in (advice.command or "") else advice for advice in engine.advice]
