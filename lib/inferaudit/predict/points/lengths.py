"""Points at other lengths than the first run's: which runs they rest on, and how much less sure they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from inferaudit.predict.model.measured import MeasuredRun, Setting

_ERROR_PER_LOG_RATIO = 0.1
_SAME_LENGTHS = 0.02


def _log_ratio(setting: Setting, run: MeasuredRun, base: MeasuredRun) -> float:
    """Return how far the setting's lengths are from the run's. What it does not try, it takes from `base`."""
    prompts, answers = setting.input_len or base.prompt_tokens, setting.output_len or base.answer_tokens
    return math.hypot(math.log(prompts / run.prompt_tokens), math.log(answers / run.answer_tokens))


def nearest_run(setting: Setting, runs: Sequence[MeasuredRun]) -> MeasuredRun:
    """Return the run whose lengths are most like the setting's. That is the first, unless lengths are tried."""
    return min(runs, key=lambda run: _log_ratio(setting, run, runs[0]))


def filled_in(setting: Setting, runs: Sequence[MeasuredRun]) -> Setting:
    """Give both lengths where the nearest run is not the first, so that its workload is scaled to them."""
    if nearest_run(setting, runs) is runs[0]:
        return setting
    prompts, answers = round(runs[0].prompt_tokens), round(runs[0].answer_tokens)
    return replace(setting, input_len=setting.input_len or prompts, output_len=setting.output_len or answers)


def added_error(setting: Setting, runs: Sequence[MeasuredRun]) -> float:
    """Return what other lengths add to the standard deviation of each figure's logarithm."""
    return _ERROR_PER_LOG_RATIO * _log_ratio(setting, nearest_run(setting, runs), runs[0])


def warnings(setting: Setting, runs: Sequence[MeasuredRun]) -> dict[str, str]:
    nearest = nearest_run(setting, runs)
    if _log_ratio(setting, nearest, runs[0]) <= _SAME_LENGTHS:
        return {}
    lengths = f"prompts of {nearest.prompt_tokens:,.0f} tokens and answers of {nearest.answer_tokens:,.0f}"
    return {"other_lengths": f"no run has these lengths, so its ranges are wider. The nearest has {lengths}"}
