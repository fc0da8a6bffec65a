"""Verdicts in plain words, for the terminal and the page."""

from inferaudit.diagnose.report import Engine, Episode

VERDICTS = {
    "none": "Requests rarely queued.",
    "mns": "Requests queued because the limit on running requests (MNS) was reached.",
    "mbbt": "Requests queued because the token budget of a step (MBBT) was used up.",
    "both": "Requests queued with both limits reached at once.",
    "kv": "Requests queued because the KV cache was full.",
    "deferred": "Requests were deferred: they waited for something that neither limit cures.",
    "other": "Requests queued, but neither limit nor a full KV cache explains it.",
    "unknown": "This input cannot tell why requests queued.",
}
_EVIDENCE = {"exact": "every step, as scheduled", "partial": "per-step log lines", "sampled": "periodic log lines"}


def answer(engine: Engine) -> str:
    return (
        "The engine stalled: requests waited while nothing was computed."
        if engine.stalled
        else VERDICTS[engine.verdict]
    )


def evidence(engine: Engine) -> str:
    noun = "samples" if engine.evidence == "sampled" else "steps"
    queued = "" if engine.queued_fraction is None else f"; {engine.queued_fraction:.1%} queued"
    limits = f"MNS {engine.mns or 'not stated'}, MBBT {engine.mbbt or 'not stated'}"
    return (
        f"Evidence: {engine.evidence} ({_EVIDENCE[engine.evidence]}). {engine.observations:,} {noun}{queued}. {limits}."
    )


def when(episode: Episode) -> str:
    if episode.start and episode.end:
        return f"{episode.start} to {episode.end}"
    return "time not logged" if episode.start_s is None else f"{episode.start_s:,.1f} to {episode.end_s:,.1f} s"
