"""What qualifies a verdict: hints, suspicions and the limits of the evidence."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from inferaudit.diagnose.report import Engine
from inferaudit.engines import limits
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.causes import TimedRollups, samples_in
from inferaudit.telemetry.rollups import EngineSetup, Rollups

_DEFAULT_MNS = (128, 256, 1024)
# A prompt is long when it takes this many whole batches in a row.
_LONG_PROMPT_CHUNKS = 8
_EVIDENCE = {
    "periodic_lines": "Periodic lines are written after finished requests left: they miss some steps that reach MNS, "
    "and MBBT is blamed only when nothing else fits.",
    "iteration_lines": "Iteration lines have no queue length, so that of the last periodic line is carried forward. "
    "They miss some steps that reach MNS.",
    "batch_lines": "SGLang logs every prefill batch but only some decode steps, "
    "so a decode line counts as {decode_interval} steps.",
}
_SUSPECTS = {
    "sglang": "SGLang reserves KV space for expected output, so suspect memory even at low token usage.",
    "vllm": "Suspect LoRA slots, chunked prefill being off, --prefill-schedule-interval, "
    "or the chunk alignment and encoder budget of a hybrid or multimodal model.",
}


def notes_on(engine: Engine, setup: EngineSetup, seen: TimedRollups) -> list[str]:
    verdicts = {engine.verdict, engine.worst_episode.verdict if engine.worst_episode else None}
    notes = _progress(engine, seen)
    if "unknown" in verdicts:
        notes += _too_few(engine, setup, seen.rollups)
    if "other" in verdicts and not engine.stalled:
        notes += _neither_limit(engine, setup, seen.rollups)
    if "deferred" in verdicts:
        notes += _deferred(engine)
    notes += _kv_use(engine, verdicts)
    if seen.rollups.passed(r.QUEUED).any():
        notes += _missing_limits(engine, setup, seen.rollups) + setup.other_causes + setup.caveats
        if setup.engine == "sglang":
            notes += _sglang_limits(setup, seen.rollups, verdicts)
    if engine.observations and (evidence := _EVIDENCE.get(engine.source)):
        notes.append(evidence.format(decode_interval=setup.decode_interval))
    return notes


def _neither_limit(engine: Engine, setup: EngineSetup, rollups: Rollups) -> list[str]:
    if rollups.passed(r.NO_PREFILL)[rollups.passed(r.QUEUED)].mean() >= 0.5:
        return [
            "Requests waited with low KV use, and no prefill finished. "
            "Suspect LoRA slots, a very long prompt or a scheduler deadlock."
        ]
    suspects = "" if setup.other_causes else f" {_SUSPECTS[engine.engine]}"
    notes = [f"Neither limit explains the queue.{suspects}"]
    if setup.ranks > 1:
        notes.append("Under DP attention all ranks step together, so one rank's prefill may wait for the rest.")
    if engine.source == "iteration_lines":
        notes.append("The queue may also have drained between periodic lines.")
    return notes


def _deferred(engine: Engine) -> list[str]:
    if engine.source == "batch_lines":
        return [
            "Requests waited for the other half of a disaggregated server, or for the KV transfer between the two. "
            "Look in both logs for failed transfers."
        ]
    notes = ["Deferred requests wait for a grammar, remote KV or a LoRA slot. Neither limit cures that."]
    if engine.evidence == "sampled":
        notes.append("A request stays deferred until it is admitted, so samples cannot rule out MBBT.")
    return notes


def _kv_use(engine: Engine, verdicts: Set[str | None]) -> list[str]:
    notes, peak = [], engine.peak_kv_usage or 0
    if "kv" in verdicts and engine.evidence != "exact" and 0 < peak < r.KV_FULL:
        notes.append(
            f"KV use peaked at only {peak:.0%} while requests waited. "
            "A few large requests can fill the cache: the next one needs more than is left."
        )
    if "unknown" in verdicts and engine.evidence == "sampled" and r.KV_ROOMY <= peak < r.KV_FULL:
        notes.append(f"KV use peaked at {peak:.0%} while requests waited: too high to rule out, too low to blame.")
    return notes


def _progress(engine: Engine, seen: TimedRollups) -> list[str]:
    if engine.stalled:
        return ["The engine has stalled: it held requests and produced no tokens. No limit explains that."]
    if np.count_nonzero(seen.stalled):
        return ["At times the engine held requests and produced no tokens. Any queue then is counted as other."]
    rollups = seen.rollups
    if engine.evidence != "sampled" or not np.count_nonzero(silent := rollups.passed(r.NO_TOKENS)):
        return []
    silent &= rollups.running > 0
    if silent[-1]:
        return [
            "The input ends with running requests and no throughput. That is a long prefill or a hang: "
            f"{r.MIN_SAMPLES} such samples with the same KV use would show a hang. "
            "vLLM logs further ones only with VLLM_LOGGING_LEVEL=DEBUG."
        ]
    if np.count_nonzero(silent):
        return ["Throughput reads zero during long prefills, because a prompt is counted at its first output token."]
    return []


def _too_few(engine: Engine, setup: EngineSetup, rollups: Rollups) -> list[str]:
    if 0 < (count := samples_in(rollups, setup)) < r.MIN_SAMPLES:
        return [f"Too few samples: there {'is' if count == 1 else 'are'} {count}, and {r.MIN_SAMPLES} would do."]
    if engine.evidence == "sampled" and 0 < (count := rollups.weight[rollups.passed(r.QUEUED)].sum()) < r.MIN_SAMPLES:
        return [f"Too few samples show a queue to infer its cause: {count}, and {r.MIN_SAMPLES} would do."]
    if engine.evidence == "sampled" and engine.verdict != "unknown":
        return [f"The worst episode is judged alone. To infer its cause takes {r.MIN_SAMPLES} samples with a queue."]
    return []


def long_prompt_tokens(rollups: Rollups, setup: EngineSetup) -> int | None:
    """Return the least length of the one prompt behind which most of the queueing happened, if there is one.

    While requests wait, a prompt's last chunk shares its batch with the next prompt. So whole batches in a row
    with a single prompt all belong to the same one.
    """
    if not setup.mbbt or not np.count_nonzero(alone := rollups.passed(r.ONE_PROMPT)):
        return None
    queued = rollups.passed(r.QUEUED)
    chunks = int(np.add.reduceat(rollups.weight * (alone & queued), r.run_starts(alone), dtype=np.int64).max())
    return chunks * setup.mbbt if chunks >= _LONG_PROMPT_CHUNKS and 2 * chunks > rollups.weight[queued].sum() else None


def _sglang_limits(setup: EngineSetup, rollups: Rollups, verdicts: Set[str | None]) -> list[str]:
    """Say how the limits in the log differ from the flags."""
    notes = []
    if setup.running_cap:
        notes.append(
            f"Running requests are capped at {setup.running_cap} by {setup.running_cap_reason}, "
            f"so a higher {setup.mns_flag} changes nothing."
        )
    if setup.ranks > 1:
        notes.append(
            f"DP attention divides --max-running-requests and --chunked-prefill-size among {setup.ranks} ranks. "
            "The limits shown are those of one rank."
        )
    if setup.mns and (batch := limits.largest_batch(setup.mns, setup.arguments)) < setup.mns:
        notes.append(f"Pipeline stages share {setup.mns_flag}, so a batch is full at {batch} requests.")
    if verdicts & {"mbbt", "both"}:
        if tokens := long_prompt_tokens(rollups, setup):
            notes.append(
                f"One long prompt, of {tokens:,} tokens or more, held up the queue. "
                "A larger chunk would leave the others waiting behind it all the same."
            )
        if limits.mixes_chunks(setup.arguments):
            notes.append("With mixed chunks, each running request takes one token of the budget.")
        if limits.takes_whole_prompts(setup.mbbt_flag, setup.arguments):
            notes.append(f"Prompts are not split at {setup.mbbt_flag}, so a batch stops when the next does not fit.")
    return notes


def _missing_limits(engine: Engine, setup: EngineSetup, rollups: Rollups) -> list[str]:
    notes = []
    if not setup.mns:
        notes.append(f"The input does not state {setup.mns_flag}. Give it as --mns.")
    if not setup.mns and engine.verdict != "kv":  # a full cache also makes running requests level off
        queued = rollups[rollups.passed(r.QUEUED)]
        peak = int(queued.running.max())
        if queued.weight[queued.running >= r.least_near_mns(peak)].sum() >= queued.weight.sum() / 2 and peak:
            default = "the default" if peak in _DEFAULT_MNS and engine.engine == "vllm" else "a limit"
            notes.append(
                f"Hint, not used for the verdict: running requests level off at {peak}, which looks like {default}."
            )
    if not setup.mbbt:
        notes.append(f"The input does not state {setup.mbbt_flag}. Give it as --mbbt.")
        if setup.mbbt_hint:
            notes.append(f"Hint, not used for the verdict: compile ranges end at {setup.mbbt_hint}, often MBBT.")
    return notes


def without_queue(iterations: Rollups, setup: EngineSetup) -> str:
    """For Iteration lines with no periodic line to say whether anyone waited."""
    note = "No periodic line gives a queue length, so the log cannot show whether anyone waited."
    for name, limit, test in (("MNS", setup.mns, r.AT_MNS), ("MBBT", setup.mbbt, r.AT_MBBT)):
        if limit:
            share = iterations.weight[iterations.passed(test)].sum() / iterations.weight.sum()
            note += f" {name} was reached in {share:.0%} of steps."
    return note
