"""What qualifies a verdict: hints, suspicions and the limits of the evidence."""

from __future__ import annotations

import numpy as np

from inferaudit.diagnose.report import Engine
from inferaudit.telemetry import cells as c
from inferaudit.telemetry.causes import Observed
from inferaudit.telemetry.cells import Cells, Setup

_DEFAULT_MNS = (128, 256, 1024)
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


def notes_on(engine: Engine, setup: Setup, seen: Observed) -> list[str]:
    queued = seen.cells.passed(c.QUEUED)
    verdicts = {engine.verdict, engine.worst_episode.verdict if engine.worst_episode else None}
    notes = []
    if engine.stalled:
        notes.append("The engine has stalled: requests waited while it produced no tokens. No limit explains that.")
    elif np.count_nonzero(seen.stalled):
        notes.append("At times requests waited while the engine produced no tokens. That is counted as other.")
    if "other" in verdicts and not engine.stalled:
        if seen.cells.passed(c.NO_PREFILL)[queued].mean() >= 0.5:
            notes.append("Requests waited with low KV use and no prefill. Suspect LoRA slots or a scheduler deadlock.")
        else:
            suspects = "" if setup.other_causes else f" {_SUSPECTS[engine.engine]}"
            notes.append(f"Neither limit explains the queue.{suspects}")
            if engine.source == "iteration_lines":
                notes.append("The queue may also have drained between periodic lines.")
    if "deferred" in verdicts:
        notes.append("Deferred requests wait for a grammar, remote KV or a LoRA slot. Neither limit cures that.")
    peak_kv = engine.peak_kv_usage or 0
    if "unknown" in verdicts and engine.evidence == "sampled" and c.KV_ROOMY <= peak_kv < c.KV_FULL:
        notes.append(f"KV use peaked at {peak_kv:.0%} while requests waited: too high to rule out, too low to blame.")
    if np.count_nonzero(queued):
        notes += _missing_limits(engine, setup, seen.cells) + setup.other_causes + setup.caveats
    if engine.observations and (evidence := _EVIDENCE.get(engine.source)):
        notes.append(evidence.format(decode_interval=setup.decode_interval))
    return notes


def _missing_limits(engine: Engine, setup: Setup, cells: Cells) -> list[str]:
    notes = []
    if not setup.mns:
        notes.append(f"The input does not state {setup.mns_flag}. Give it as --mns.")
        queued = cells[cells.passed(c.QUEUED)]
        peak = int(queued.running.max())
        if queued.weight[queued.running >= peak - max(1, peak // 16)].sum() >= queued.weight.sum() / 2 and peak:
            default = "the default" if peak in _DEFAULT_MNS and engine.engine == "vllm" else "a limit"
            notes.append(
                f"Hint, not used for the verdict: running requests level off at {peak}, which looks like {default}."
            )
    if not setup.mbbt:
        notes.append(f"The input does not state {setup.mbbt_flag}. Give it as --mbbt.")
        if setup.mbbt_hint:
            notes.append(f"Hint, not used for the verdict: compile ranges end at {setup.mbbt_hint}, often MBBT.")
    return notes


def without_queue(iterations: Cells, setup: Setup) -> str:
    """For Iteration lines with no periodic line to say whether anyone waited."""
    note = "No periodic line gives a queue length, so the log cannot show whether anyone waited."
    for name, limit, test in (("MNS", setup.mns, c.AT_MNS), ("MBBT", setup.mbbt, c.AT_MBBT)):
        if limit:
            share = iterations.weight[iterations.passed(test)].sum() / iterations.weight.sum()
            note += f" {name} was reached in {share:.0%} of steps."
    return note
