"""Each run's settings, from its step stream, its result, its log, its labels and its path, in that order."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

from inferaudit.engines.settings import argument_of, role_of, setting_name
from inferaudit.findings import Findings
from inferaudit.results.parameters import Parameter, model_key
from inferaudit.results.setting_names import limit_value
from inferaudit.runs.loading.logs import logged_limit
from inferaudit.runs.origin import Origin
from inferaudit.runs.run import Load, Run, Settings

COLUMNS = ("model", "format", "name", "path")
"""The settings that every run has, beside its parameters."""
LIMITS = ("mns", "mbbt")
_PRECEDENCE = {origin: place for place, origin in enumerate(get_args(Origin))}
_ByName = dict[str, tuple[Parameter, Origin]]


def settle(runs: Sequence[Run], findings: Findings) -> None:
    """Fill in each run's settings, limits and load. Calling it again takes in what has been attached since."""
    is_swept = any(run.server and logged_limit(run.server, "mbbt") for run in runs)
    spellings = defaultdict[str, Counter[tuple[bool, str]]](Counter)
    logged = [_logged(run, is_swept) for run in runs]
    chosen = [_choose(run, of_log, spellings) for run, of_log in zip(runs, logged, strict=True)]
    _assume_shared(runs, logged, chosen, findings)
    keys = {name: _usual_spelling(used) for name, used in spellings.items()}
    for run, by_name in zip(runs, chosen, strict=True):
        run.settings = {"model": None, "format": run.summary.format, "name": run.name, "path": run.path}
        run.settings |= {keys[name]: value for name, (value, _) in by_name.items()}
        run.sources = {keys[name]: origin for name, (_, origin) in by_name.items()}
        values = {name: value for name, (value, _) in by_name.items()}
        run.mns, run.mbbt = (limit_value(values.get(limit)) for limit in LIMITS)
        run.load = Load(_positive(values.get("request_rate")), _positive(values.get("concurrency")))
        if run.repetition is None and type(number := values.get("repetition")) is int:
            run.repetition = number


def _usual_spelling(uses: Counter[tuple[bool, str]]) -> str:
    """Choose a setting's commonest spelling in results, labels and paths, or else its server's."""
    _, _, spelling = min((is_servers, -count, spelling) for (is_servers, spelling), count in uses.items())
    return spelling


def add_setting(run: Run, key: str, value: Parameter, origin: Origin) -> None:
    """Add a setting that only the whole set of runs shows."""
    run.settings[key], run.sources[key] = value, origin
    if (name := setting_name(key)) in ("request_rate", "concurrency"):
        run.load = run.load._replace(**{name.removeprefix("request_"): _positive(value)})


def _positive(value: Parameter) -> float:
    return float(value) if isinstance(value, int | float) and value > 0 else math.inf


def _logged(run: Run, mbbt_is_swept: bool) -> Settings | None:
    """Return what a run's log states, or None if it has none or the log lacks the start-up lines."""
    if not (server := run.server):
        return None
    # A server that was given no MBBT prints its default, which matters where others were given one.
    limits = {limit: logged_limit(server, limit) for limit in LIMITS}
    limits["mbbt"] = limits["mbbt"] or (
        server.setup.mbbt if mbbt_is_swept and not server.setup.mbbt_after_drafts else None
    )
    logged: Settings = {argument_of(limit, server.engine) or limit: value for limit, value in limits.items() if value}
    logged |= server.settings
    if server.model:
        # A server may answer to another name than its model's, such as one name for two quantisations.
        is_alias = run.summary.model and model_key(server.model) != model_key(run.summary.model)
        logged["served_model" if is_alias else "model"] = server.model
    return logged or None


def _statements(run: Run, logged: Settings | None) -> Iterator[tuple[Origin, str, Parameter]]:
    if run.summary.model:
        yield "result", "model", run.summary.model
    for key, value in run.summary.parameters.items():
        is_taken = key in COLUMNS and (key != "model" or run.summary.model)
        yield run.origins.get(key, "result"), f"parameters.{key}" if is_taken else key, value
    yield from (("log", key, value) for key, value in (logged or {}).items())
    yield from (("description", key, value) for key, value in run.described.items() if role_of(key) != "unknown")
    yield from (("stream", argument_of(limit, "vllm") or limit, value) for limit, value in run.stream_limits.items())


def _choose(run: Run, logged: Settings | None, spellings: Mapping[str, Counter[tuple[bool, str]]]) -> _ByName:
    """Choose each setting's value. Count its `spellings`, each with whether it is a server's."""
    chosen: _ByName = {}
    run.findings = [finding for finding in run.findings if finding.code != "path_contradicts_log"]
    for origin, key, value in _statements(run, logged):
        name = setting_name(key)
        value = (limit_value(value) or value) if name in LIMITS else value
        if name in chosen and chosen[name][1] == origin and differ(value, chosen[name][0]):
            name = key if key != name else f"parameters.{key}"  # such as `qps` beside `request_rate`
        spellings[name][origin in ("log", "stream"), key] += 1
        if name not in chosen:
            chosen[name] = value, origin
        elif _are_numbers(value, chosen[name][0]):  # words, such as bf16 and bfloat16, may mean the same
            chosen[name] = _weigh(run, name, chosen[name], (value, origin))
    return chosen


def _are_numbers(*values: Parameter) -> bool:
    return all(type(value) in (int, float) for value in values)


def _weigh(run: Run, name: str, *stated: tuple[Parameter, Origin]) -> tuple[Parameter, Origin]:
    """Choose between two statements of a setting by their source, and warn if a log disagrees with the other."""
    used = min(stated, key=lambda statement: _PRECEDENCE[statement[1]])
    (value, origin), (logged, other) = stated
    if value != logged and other == "log" and run.server:
        who = "the result" if origin == "result" else "its path or label"
        what = name.upper() if name in LIMITS else name
        message = f"{who} says {what} {value}, but {run.server.path} says {logged}; {used[0]} is used"
        run.warn("path_contradicts_log", message)
    return used


def _assume_shared(
    runs: Sequence[Run], logged: Sequence[Settings | None], chosen: Sequence[_ByName], findings: Findings
) -> None:
    """Give runs without a log the settings on which all the logs agree. Warn of those in which the logs differ."""
    known = [settings for settings in logged if settings]
    if not known or len(known) == len(runs):
        return
    values: defaultdict[str, set[Parameter]] = defaultdict(set)
    for key in {key for settings in known for key in settings}:
        values[setting_name(key)] = {settings.get(key) for settings in known}
    stated = {name for by_name in chosen for name, (_, origin) in by_name.items() if origin != "log"}
    lacking = [(run, by_name) for run, of_log, by_name in zip(runs, logged, chosen, strict=True) if not of_log]
    for name, (value, *others) in values.items():
        if not others and name not in stated:
            for _, by_name in lacking:
                by_name[name] = value, "assumed"
    if unknown := sorted(name for name, distinct in values.items() if len(distinct) > 1 and name not in lacking[0][1]):
        run = lacking[0][0]
        message = f"the servers differ in {', '.join(unknown[:5])}, and no log gives that for {len(lacking):,} runs"
        findings.warn("settings_unknown", f"{message}, such as this one", run.path, run.line)


def differ(value: Parameter, other: Parameter) -> bool:
    return (limit_value(value) or value) != (limit_value(other) or other)


def setting(run: Run, key: str) -> Parameter:
    """`date` is the day of the run, unless a label has that name."""
    if key == "date" and key not in run.settings:
        return run.date.date().isoformat() if run.date else None
    return run.settings.get(key)


def stated(run: Run, name: str) -> tuple[Parameter, Origin] | None:
    """Return a setting with its source, whichever way the runs spell it. One that was assumed is not stated."""
    statements = ((run.settings[key], origin) for key, origin in run.sources.items() if setting_name(key) == name)
    return next(((value, origin) for value, origin in statements if value is not None and origin != "assumed"), None)


def is_inferred(runs: Iterable[Run], key: str) -> bool:
    """Whether a key is no known setting, and only `variants` added it. The user's own grouping overrules such keys."""
    return role_of(key) == "unknown" and {run.sources.get(key) for run in runs} - {None} in ({"name"}, {"description"})


def keys_of(runs: Iterable[Run]) -> list[str]:
    return [*COLUMNS, *sorted({key for run in runs for key in run.settings}.difference(COLUMNS))]


def varying(runs: Sequence[Run]) -> list[str]:
    """Return the settings in which runs differ. A path or a repetition's number makes no other measurement."""

    def varies(key: str) -> bool:
        first = runs[0].settings.get(key) if runs else None
        return any(_order(value) != _order(first) for run in runs if (value := run.settings.get(key)) is not first)

    return [key for key in keys_of(runs) if key != "path" and role_of(key) != "repetition" and varies(key)]


def _order(value: Parameter) -> tuple[int, float, str]:
    """Sort numbers by size, then text, then unset values. True differs from 1."""
    if isinstance(value, bool | str):
        return 1, 0, json.dumps(value)
    return (2, 0, "") if value is None else (0, value, "")


def identity(settings: Mapping[str, Parameter], keys: Iterable[str]) -> tuple[tuple[int, float, str], ...]:
    """Return the values of some settings in a form that can be hashed and sorted."""
    return tuple(_order(settings.get(key)) for key in keys)


def shown(value: Parameter) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def label(key: Mapping[str, Parameter]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in key.items() if value is not None) or (
        ", ".join(f"{name}=null" for name in key) or "all runs"
    )
