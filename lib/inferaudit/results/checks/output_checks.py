"""Finds runs whose answers had little text, or whose tokens came in bursts."""

from __future__ import annotations

from inferaudit.results.checks.saved_figures import SavedFigures

MIN_TEXT_SHARE = 0.5
ZERO_TTFT = "the median TTFT is 0 ms: at least half of the requests that count as completed gave no first token"
# A model may stop well before the requested length, so answers must also be this short to count as cut off.
_FEW_TOKENS, _MIN_REQUESTED_SHARE = 4, 0.1
# Prefills also lengthen the mean gap, but they leave the median at a decode step.
_BURST_GAP_MS, _BURST_GAP_SHARE = 2.0, 0.1
_MAX_TOKENS_PER_CHUNK = 5
_MIN_TPOT_MS = 0.1


def little_text(summary: SavedFigures) -> str | None:
    run, mean_tokens = summary.run, summary.tokens_per_request()
    if not run.output_tokens or mean_tokens is None:
        return None
    retokenized = summary.measurements.get("sglang.total_output_tokens_retokenized")
    if retokenized is not None and retokenized < MIN_TEXT_SHARE * run.output_tokens:
        return (
            f"the returned text has {retokenized:,.0f} tokens, but the throughput counts {run.output_tokens:,}; "
            "check the answers and the server's log"
        )
    if mean_tokens < 1:
        return f"{run.completed:,} requests count as completed, but gave only {run.output_tokens:,} tokens in all"
    # SGLang saves `random_output_len` whatever the dataset.
    is_random = str(run.parameters.get("dataset_name", "random")).startswith("random")
    asked = summary.setting("output_length", "gsp_output_len", "random_output_len" if is_random else "")
    if asked and mean_tokens <= _FEW_TOKENS and mean_tokens < _MIN_REQUESTED_SHARE * asked:
        return f"answers have {mean_tokens:.1f} tokens on average, of {asked:,.0f} asked for"
    return None


def zero_ttft(summary: SavedFigures) -> str | None:
    return ZERO_TTFT if summary.latencies.get(("ttft", "p50")) == 0 else None


def token_bursts(summary: SavedFigures) -> str | None:
    itl, tpot = summary.latencies.get(("itl", "p50")), summary.latencies.get(("tpot", "p50"))
    mean_itl = summary.latencies.get(("itl", "mean"))
    pace = mean_itl or summary.typical_ms("tpot")
    if itl is not None and pace and itl < min(_BURST_GAP_MS, _BURST_GAP_SHARE * pace):
        return (
            f"tokens arrive in bursts: the median gap is {itl:.2g} ms and the mean {pace:,.1f} ms, so ITL "
            "percentiles are not the model's pace; use TPOT, and look for buffering in a proxy or the client"
        )
    if tpot and tpot < _MIN_TPOT_MS and (summary.tokens_per_request() or 0) > _FEW_TOKENS:
        return (
            f"each answer arrives in one burst (median TPOT {tpot:.2g} ms), so TTFT includes the decoding and ITL "
            "is not the model's pace; check that streaming is on and that no proxy buffers it"
        )
    if itl and tpot and itl > _MAX_TOKENS_PER_CHUNK * tpot and not _speculates(summary):
        return (
            f"tokens arrive about {itl / tpot:.0f} at a time, so ITL (median {itl:,.1f} ms) is the gap between "
            f"chunks; use TPOT (median {tpot:,.1f} ms)"
        )
    return None


def _speculates(summary: SavedFigures) -> bool:
    """Speculative decoding gives several tokens a step by design."""
    names = (*summary.measurements, *summary.run.parameters)
    return any(mark in name for name in names for mark in ("spec_decode", "speculative", "accept_length"))
