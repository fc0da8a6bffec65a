"""Tell which metric a series is from its legend or its file's name, where a query or a dashboard dropped its name."""

from __future__ import annotations

import re
from contextlib import suppress

from inferaudit.telemetry.metrics.names import METRICS, Measure
from inferaudit.telemetry.metrics.series import parse_selector

# Words under None belong to other metrics: "queue time" is not a queue's length.
_WORDS: dict[Measure | None, str] = {
    None: r"\b(?:time|latency|seconds|duration|hits?|cpu|reason|capacity|deferred|created|bucket)\b",
    "preemptions": r"\b(?:num )?(?:preempt|retract)\w*",
    "swapped": r"\b(?:num )?(?:requests )?swapped(?: req\w*)?\b",
    "waiting": r"\b(?:num(?:ber)? )?(?:requests )?(?:waiting|queued?|pending)(?: (?:req\w*|length|depth|size))?\b",
    "running": r"\b(?:num(?:ber)? )?(?:requests )?running(?: req\w*)?\b",
    "kv": r"\b(?:gpu )?(?:kv ?cache|kv|cache|token) (?:usage|utili[sz]ation|use)(?: perc)?\b|\bkv(?: ?cache)?\b",
}
_VLLM_NAMES = {measure: name for name, (_, measure) in reversed(METRICS.items()) if name.startswith("vllm:")}
_SGLANG_NAMES = {measure: name for name, (_, measure) in reversed(METRICS.items()) if name.startswith("sglang:")}
_METRIC = re.compile(r"(?:ray_)?(?:vllm|sglang)[:_][a-z_]+")
_RATE = re.compile(r"(?i)\b(?:i?rate|increase|delta)\b|/ ?s(?:ec)?\b|per (?:sec|min)")


def identify(legend: str, file_name: str) -> tuple[str, dict[str, str]] | None:
    """Return the metric's name and labels. What the legend holds besides a name becomes the label `legend`."""
    labels: dict[str, str] = {}
    if braces := re.search(r"\{.*\}", legend):
        with suppress(ValueError):
            labels = parse_selector("m" + re.sub(r"\b__name__=", "metric_name=", braces[0]))[1]
            legend = f"{legend[: braces.start()]}{labels.pop('metric_name', '')}{legend[braces.end() :]}"
    title = re.sub(r"-data-.*|\.\w+$", "", file_name)
    for text in (legend, title):
        if named := _named(text, "sglang" in f"{legend} {title}".lower()):
            name, rest = named
            if name is None or (_RATE.search(text) and METRICS[name][1] != "preemptions"):
                return None
            rest = "" if "(" in text else rest if text is legend else re.sub(r"^Value(?: #\w)?$", "", legend)
            rest = rest.strip(" -:,|/%")
            return name, labels | ({"legend": rest} if rest else {})
    return None


def is_rate(legend: str, file_name: str) -> bool:
    return bool(_RATE.search(f"{legend} {file_name.replace('_', ' ')}"))


def _named(text: str, sglang: bool) -> tuple[str | None, str] | None:
    """Return the metric that the text names, or None for one that is not read, and the rest of the text."""
    if (match := _METRIC.search(text)) and (match[0] in METRICS or ":" in match[0]):
        return match[0] if match[0] in METRICS else None, text.replace(match[0], "")
    words = text.replace("_", " ")
    matches = [(measure, match) for measure, pattern in _WORDS.items() if (match := re.search(pattern, words, re.I))]
    if not matches:
        return None
    measure, match = matches[0]
    if measure is None or len(matches) > 1:
        return None, ""
    rest = re.sub(r"(?i)\b(?:vllm|sglang)\b(?![-.:])", "", text[: match.start()] + text[match.end() :])
    return (_SGLANG_NAMES if sglang else _VLLM_NAMES).get(measure), rest
