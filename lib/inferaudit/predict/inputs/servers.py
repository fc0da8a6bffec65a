"""The settings of the server that served each run, and where they came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from inferaudit.engines.defaults import Default, default_limits
from inferaudit.engines.limits import flag_of
from inferaudit.engines.settings import setting_name
from inferaudit.findings import Findings
from inferaudit.predict.inputs.client_runs import decoding_at_once
from inferaudit.predict.inputs_report import SettingSource
from inferaudit.results.setting_names import limit_value
from inferaudit.runs.origin import Origin
from inferaudit.runs.run import Run

ServerSettings = dict[str, SettingSource]
_NAMES = {"mns": "MNS", "mbbt": "MBBT", "kv_tokens": "KV tokens"}
_DEFAULT_BLOCK_SIZE = 16
# A client sees one request end and the next one begin a little out of order.
_OVERLAP_MARGIN = 1.1


def _statements(run: Run) -> Iterator[tuple[Origin, str | None, dict[str, Any]]]:
    """Yield what each source states, with its path if it is another file. A server's limits are those that applied."""
    if run.steps:
        header = run.steps.ranks[0].header
        limits: dict[str, Any] = {"mns": header.effective_mns, "mbbt": header.effective_mbbt}
        chunked = {"enable_chunked_prefill": header.chunked_prefill_enabled}
        yield "stream", run.steps.ranks[0].path, header.model_dump() | limits | chunked
    for origin in get_args(Origin)[:-1]:
        settings = {setting_name(key): run.settings[key] for key, source in run.sources.items() if source == origin}
        if origin == "log" and (log := run.server):
            applied = {"mns": log.setup.mns, "mbbt": log.setup.mbbt, "kv_tokens": log.setup.kv_tokens}
            arguments = {setting_name(key): value for key, value in log.setup.arguments.items()}
            settings = arguments | settings | {name: value for name, value in applied.items() if value}
            yield origin, log.path, settings | {"engine_version": log.setup.version}
        else:
            yield origin, None, settings


def stated_settings(run: Run) -> dict[str, Any]:
    """Return every stated setting, by its `setting_name`. The source with the highest precedence wins."""
    sources = reversed(list(_statements(run)))
    return {name: value for _, _, stated in sources for name, value in stated.items() if value is not None}


def settle(runs: Sequence[Run], flags: Mapping[str, int | None], findings: Findings) -> list[ServerSettings]:
    """Return each run's settings. `flags` has the values of --mns, --mbbt and --kv-tokens."""
    known = [_known(run, flags, findings) for run in runs]
    # Runs that state no MNS are taken to come from one server, so the busiest of them sets the least MNS.
    least_mns = max(
        (_least_mns(run) for run, settings in zip(runs, known, strict=True) if "mns" not in settings), default=0
    )
    settled = [_with_defaults(run, settings, least_mns) for run, settings in zip(runs, known, strict=True)]
    for run, settings in zip(runs, settled, strict=True):
        _check(run, settings, findings)
    _warn_of_assumptions(runs, settled, findings)
    return settled


def _known(run: Run, flags: Mapping[str, int | None], findings: Findings) -> ServerSettings:
    known, sources = ServerSettings(), [*_statements(run), ("flag", None, dict(flags))]
    for origin, path, stated in sorted(sources, key=lambda source: get_args(Origin).index(source[0])):
        for name, value in _values(stated).items():
            used = known.setdefault(name, SettingSource(value=value, source=origin, path=path))
            if used.value != value and not (origin == "log" and run.has_finding("path_contradicts_log")):
                code = "flag_contradicted" if origin == "flag" else "setting_contradicted"
                message = f"{_place(name, origin, path)} says {_NAMES.get(name, name)} {value}, but "
                message += f"{_place(name, used.source, used.path)} says {used.value}, which is used for this run"
                findings.warn(code, message, run.path, run.line)
    return known


def _place(name: str, origin: Origin, path: str | None) -> str:
    return flag_of(name) if origin == "flag" else path or f"the {origin}"


def _values(stated: Mapping[str, Any]) -> dict[str, int]:
    values = {name: limit_value(stated.get(name)) for name in ("mns", "mbbt", "kv_tokens", "block_size")}
    if not values["kv_tokens"] and (blocks := limit_value(stated.get("num_gpu_blocks_override"))):
        values["kv_tokens"] = blocks * (values["block_size"] or _DEFAULT_BLOCK_SIZE)
    values["async_scheduling"] = switch_value(stated.get("async_scheduling"))
    return {name: value for name, value in values.items() if value is not None}


def switch_value(value: Any) -> bool | None:
    """Read a setting that is on or off. A label or `--metadata` gives it as text."""
    text = str(value).lower()
    return True if text in ("true", "on", "yes", "1") else False if text in ("false", "off", "no", "0") else None


def _least_mns(run: Run) -> float:
    return decoding_at_once(run) / _OVERLAP_MARGIN


def _with_defaults(run: Run, known: ServerSettings, least_mns: float) -> ServerSettings:
    """Assume the defaults of the smallest class of GPU that fits the known limits and what the runs show."""
    classes = _gpu_classes(run, known)
    default = next((gpu for gpu in classes if "mns" in known or (gpu.mns or 0) >= least_mns), classes[0])
    mns = _value(known, "mns") or default.mns or 1
    while "mns" not in known and mns < least_mns:
        mns *= 2
    # vLLM refuses to start with MBBT below MNS.
    assumed = {"mns": mns, "mbbt": max(default.mbbt or 2048, mns), "kv_tokens": None}
    assumed |= {"async_scheduling": None, "block_size": _DEFAULT_BLOCK_SIZE}
    return {name: known.get(name) or SettingSource(value=value, source="assumed") for name, value in assumed.items()}


def _gpu_classes(run: Run, known: ServerSettings) -> list[Default]:
    """Return vLLM's defaults for each class of GPU that the run may have used."""
    stated = stated_settings(run)
    arguments: dict[str, Any] = stated | {"max_num_seqs": _value(known, "mns")}
    if run.server and run.server.setup.arguments and "max_num_batched_tokens" not in run.server.setup.arguments:
        # The server chose its own MBBT, which shows the class.
        chosen = run.server.mbbt or run.server.setup.mbbt_hint
        unlimited = default_limits("vllm", str(stated.get("engine_version")), arguments)
        if fitting := [default for default in unlimited if default.mbbt == chosen]:
            return fitting
    arguments["max_num_batched_tokens"] = _value(known, "mbbt")
    return default_limits("vllm", str(stated.get("engine_version")), arguments)


def _value(settings: ServerSettings, name: str) -> int | None:
    return settings[name].value if name in settings else None


def _check(run: Run, settings: ServerSettings, findings: Findings) -> None:
    mns = settings["mns"]
    if mns.source in ("label", "flag", "path") and _least_mns(run) > (mns.value or 0):
        message = (
            f"the {mns.source} says MNS {mns.value}, but about {decoding_at_once(run):,.0f} requests decoded at "
            "once: check the limit, and that the client reached only one engine"
        )
        findings.warn("limit_exceeded", message, run.path, run.line)


def _warn_of_assumptions(runs: Sequence[Run], settled: Sequence[ServerSettings], findings: Findings) -> None:
    for name in _NAMES:
        if lacking := [number for number, settings in enumerate(settled) if settings[name].source == "assumed"]:
            value, run = settled[lacking[0]][name].value, runs[lacking[0]]
            which = f"{len(lacking):,} runs, such as this one" if len(lacking) > 1 else "this run"
            if value:
                message = f"{_NAMES[name]} is not stated for {which}, so {value} is assumed"
            else:
                message = f"the KV cache's size is not stated for {which}, so it is assumed never to fill"
            message += f": give {flag_of(name)}, or put the server's log beside the result"
            findings.warn("setting_assumed", message, run.path, run.line)
