"""Checks that the configs of a regime were sent the same prompts."""

from __future__ import annotations

from inferaudit.findings import Findings
from inferaudit.regime.evidence import Design, Evidence
from inferaudit.regime.report import Run
from inferaudit.runs.run import Run as MeasuredRun

# Prefix hits may differ by this share of the prompt tokens before a warm cache is suspected.
PREFIX_HIT_TOLERANCE = 0.01
Results = dict[tuple[str, int], MeasuredRun]
"""By config id and repetition."""


def are_same(evidence: Evidence, results: Results) -> bool:
    """Whether the configs of every regime were sent the same prompts."""
    runs = {(run.config_id, run.repetition): run for run in evidence.runs}
    alike = [_same_prompts(design, results, runs, evidence.findings) for design in evidence.designs.values()]
    return all(alike)


def _same_prompts(design: Design, results: Results, runs: dict[tuple[str, int], Run], findings: Findings) -> bool:
    alike = True
    for number in design.repetitions:
        source = results[design.source, number]
        for action in design.actions.values():
            other = results[action, number]
            if len({other.input_lens_sha256, source.input_lens_sha256} - {None}) > 1:
                alike = False
                message = f"input_lens differ from those of {source.path}: give every config the same dataset and seed"
                findings.error("same_input_lens", message, other.path, other.line)
            hits = [m.prefix.hits for config in (action, design.source) if (m := runs[config, number].mechanism)]
            if len(hits) == 2 and abs(hits[0] - hits[1]) > PREFIX_HIT_TOLERANCE * (source.summary.input_tokens or 0):
                message = f"{hits[0]:,} prompt tokens hit the prefix cache, against {hits[1]:,} in {source.path}; "
                message += "a warm cache inflates throughput"
                findings.warn("prefix_hits_differ", message, other.path, other.line)
    return alike
