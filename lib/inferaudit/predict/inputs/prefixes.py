"""How much of a run's prompts the prefix cache held, and what says so."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from inferaudit.findings import Findings
from inferaudit.predict.inputs.servers import stated_settings, switch_value
from inferaudit.predict.inputs.steps import RecordedSteps
from inferaudit.predict.inputs_report import Evidence
from inferaudit.results.setting_names import limit_value
from inferaudit.runs.loading.logs import name_key
from inferaudit.runs.run import Run
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.split import grouped
from inferaudit.telemetry.metrics.counters import prefix_hit_share
from inferaudit.telemetry.metrics.engines import by_engine
from inferaudit.telemetry.metrics.read import MetricsFile, inputs_of, read_metrics
from inferaudit.telemetry.metrics.series import TimeSeries

LARGE_HIT_SHARE = 0.2
# Each setting that gives the length of a shared prefix, and the one that gives the number of different prefixes.
_PREFIX_SETTINGS = {
    "random_prefix_len": "",
    "prefix_len": "num_prefixes",
    "prefix_repetition_prefix_len": "prefix_repetition_num_prefixes",
    "gsp_system_prompt_len": "gsp_num_groups",
}


def read_scraped_shares(runner: Runner, runs: Sequence[Run], files: Mapping[File, MetricsFile]) -> dict[Run, Evidence]:
    """Return each run's hit share from the scrapes in its folder. Among several runs, they are matched by name."""
    scrapes = grouped((file for file in files if files[file].format == "scrapes"), _folder)
    inputs = {}
    for folder, together in grouped(runs, _folder).items():
        for run in together:
            named = re.compile(rf"{re.escape(name_key(run.path))}($|[-_])")
            of_run = [
                file for file in scrapes.get(folder, ()) if len(together) == 1 or named.match(name_key(file.path))
            ]
            if len(joined := inputs_of({file: files[file] for file in of_run})) == 1:
                inputs[run] = joined[0]
    reads = list(read_metrics(runner, [(of_run, ()) for of_run in inputs.values()], _hit_share))
    return {
        run: Evidence(value=read.result, source="metrics", path=read.paths[0])
        for run, (read, *of_other_servers) in zip(inputs, reads, strict=True)
        if read.result is not None and not of_other_servers and not read.findings.error_codes()
    }


def _folder(located: File | Run) -> str:
    return os.path.dirname(located.path)


def _hit_share(path: str, series: list[TimeSeries]) -> float | None:
    return prefix_hit_share(by_engine(series))


def find_cached_share(run: Run, steps: RecordedSteps | None, scraped: Evidence | None) -> Evidence | None:
    """What was counted for this run comes first, then what its server counted, then what its dataset implies."""
    stated = stated_settings(run)
    if steps and run.steps:
        return Evidence(value=steps.prefix_hit_share, source="stream", path=run.steps.ranks[0].path)
    if run.cached_tokens and run.cached_tokens < (tokens := run.summary.input_tokens or 0):
        return Evidence(value=run.cached_tokens / tokens, source="result")
    if is_caching_off(stated):
        return Evidence(value=0.0, source="settings")
    if scraped:
        return scraped
    if run.server and run.server.prefix_hit_share is not None:
        return Evidence(value=run.server.prefix_hit_share, source="log", path=run.server.path)
    share = _share_of_dataset(run, stated)
    return Evidence(value=share, source="settings") if share else None


def is_caching_off(stated: Mapping[str, Any]) -> bool:
    disabled = (switch_value(stated.get(key)) for key in ("disable_radix_cache", "no_enable_prefix_caching"))
    return switch_value(stated.get("enable_prefix_caching")) is False or any(disabled)


def _share_of_dataset(run: Run, stated: Mapping[str, Any]) -> float | None:
    """Return the hit share that the dataset's settings imply, if each prefix is computed once and then cached."""
    requests, tokens = run.summary.completed or 0, run.summary.input_tokens or 0
    dataset = str(stated.get("dataset_name") or "random")
    for length_key, count_key in _PREFIX_SETTINGS.items():
        # A client may save the defaults of datasets that it did not use.
        is_used = not stated.get("dataset_name") or re.search("prefix|gsp" if count_key else "random", dataset)
        if is_used and (length := limit_value(stated.get(length_key))) and length * requests < tokens:
            return length * max(requests - (limit_value(stated.get(count_key)) or 1), 0) / tokens
    return None


def warn_of_hits(run: Run, cached: Evidence | None, findings: Findings) -> None:
    stated = stated_settings(run)
    if cached and cached.value >= LARGE_HIT_SHARE:
        message = (
            f"{cached.value:.0%} of the prompt tokens hit the prefix cache, going by {cached.place}: "
            "without a trace, the predictions hold only for traffic that shares as much"
        )
    elif not cached and (
        re.search("prefix|gsp", str(stated.get("dataset_name"))) or (limit_value(stated.get("turns")) or 0) > 1
    ):
        message = "the prompts share prefixes, but nothing says how much: put the server's log beside the result"
    else:
        return
    findings.warn("prefix_cache_hits", message, run.path, run.line)
