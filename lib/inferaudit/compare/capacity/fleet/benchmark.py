"""The benchmark command whose requests are as long as a trace's."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from inferaudit.compare.capacity.fleet.report import TraceSizing
from inferaudit.runs.report import Curve, Workload

_RATE_FACTORS = (0.5, 1, 2, 4)
_MIN_PROMPTS, _SECONDS_AT_GUESSED_RATE = 200, 240


def matching_command(trace: TraceSizing, curves: Sequence[Curve], workloads: Sequence[Workload]) -> str | None:
    """Return None if no benchmark would give a count, because the trace lacks times or lengths."""
    inputs, outputs = trace.input_tokens_per_request, trace.output_tokens_per_request
    if not (inputs and outputs and trace.peak_rate):
        return None
    guess = _guessed_rate(trace, curves, inputs, outputs)
    rates = " ".join(f"{float(f'{guess * factor:.2g}'):g}" for factor in _RATE_FACTORS)
    model, *others = {workload.model for workload in workloads}
    # With one seed, later runs would find their prompts in the prefix cache.
    return (
        f"for rate in {rates}; do vllm bench serve --model {shlex.quote(model) if model and not others else 'MODEL'} "
        f"--dataset-name random --random-input-len {max(1, round(inputs))} "
        f"--random-output-len {max(1, round(outputs))} --ignore-eos --request-rate $rate "
        f"--num-prompts {max(_MIN_PROMPTS, round(guess * _SECONDS_AT_GUESSED_RATE))} --seed $RANDOM "
        "--percentile-metrics ttft,tpot,itl,e2el --save-result --save-detailed --result-dir like-trace; done"
    )


def _guessed_rate(trace: TraceSizing, curves: Sequence[Curve], inputs: float, outputs: float) -> float:
    """Guess a replica's rate: the measured one, or a quarter of the lowest tried, scaled to the trace's lengths."""
    guesses = [
        rate / max(inputs / fleet.input_tokens_per_request, outputs / fleet.output_tokens_per_request)
        for fleet in trace.fleets
        if fleet.input_tokens_per_request
        and fleet.output_tokens_per_request
        and (rate := curves[fleet.curve].max_rate_within_slo or (curves[fleet.curve].points[0].rate or 0) / 4)
    ]
    return max(guesses, default=1)
