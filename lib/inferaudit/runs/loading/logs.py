"""Which server log goes with which run."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from inferaudit.findings import Findings
from inferaudit.results.parameters import model_key
from inferaudit.results.setting_names import NUMBERED, limits_in_path
from inferaudit.runs.run import Run
from inferaudit.telemetry.servers import LoggedServer

_LIMITS = ("mns", "mbbt")


def pair_with_logs(
    runs: Sequence[Run], servers: Sequence[LoggedServer], findings: Findings
) -> list[LoggedServer | None]:
    """For each run, the server that a log in its folder, or else in the folder above, describes."""
    by_folder = defaultdict(list)
    for server in servers:
        _check_log(server, findings)
        if not server.failed_to_start:
            by_folder[os.path.dirname(server.path)].append(server)
    result_keys = {(os.path.dirname(run.path), name_key(run.path)) for run in runs}
    unclaimed = {s.path for s in servers if (os.path.dirname(s.path), name_key(s.path)) not in result_keys}
    of_other_models: dict[tuple[str, int], str] = {}
    limits_near = defaultdict(set)
    for run in runs:
        for folder in folders_of(run):
            limits_near[folder].add((run.mns, run.mbbt))

    def server_of(run: Run) -> LoggedServer | None:
        for folder in folders_of(run):
            near = [server for server in by_folder.get(folder, []) if _may_serve(server, run, of_other_models)]
            if fitting := [server for server in near if _fits(server, run)]:
                return _choose(run, _same_name(run, fitting, unclaimed) or fitting, findings)
            # A log beside one config's results is that config's. Beside many configs' results, that is unknown.
            likely = _same_name(run, near, unclaimed) or (near if len(limits_near[folder]) == 1 else [])
            if len({(server.mns, server.mbbt) for server in likely}) == 1:
                return likely[0]
        return None

    paired = [server_of(run) for run in runs]
    used = {(server.path, server.line) for server in paired if server}
    for place, message in of_other_models.items():
        if place not in used:
            findings.warn("log_of_other_model", message, *place)
    return paired


def _may_serve(server: LoggedServer, run: Run, refused: dict[tuple[str, int], str]) -> bool:
    """Rule out a server that logged another model's hub id. A local folder, such as /model, can hold any model."""
    logged, model = server.model or "", run.summary.model
    if model and "/" in logged and model_key(logged) != model_key(model):
        refused[server.path, server.line] = f"this server ran {logged}, not {model}, so its settings are not used"
        return False
    return True


def folders_of(run: Run) -> list[str]:
    folder = os.path.dirname(run.path)
    return list(dict.fromkeys([folder, os.path.dirname(folder)]))


def _check_log(server: LoggedServer, findings: Findings) -> None:
    if server.failed_to_start:
        message = f"the server failed to start, so its config has no results: {server.failed_to_start}"
        findings.warn("server_failed_to_start", message, server.path, server.failure_line)
    named = limits_in_path(os.path.basename(server.path))
    for limit in _LIMITS:
        if (stated := getattr(server, limit)) and named.get(limit, stated) != stated:
            message = f"its name says {limit.upper()} {named[limit]}, but the server ran with {stated}"
            findings.warn("path_contradicts_log", message, server.path, server.line)


def logged_limit(server: LoggedServer, limit: str) -> int | None:
    return getattr(server, limit) or limits_in_path(os.path.basename(server.path)).get(limit)


def _fits(server: LoggedServer, run: Run) -> bool:
    pairs = ((logged_limit(server, limit), getattr(run, limit)) for limit in _LIMITS)
    return all(logged == stated for logged, stated in pairs if logged and stated)


def _same_name(run: Run, servers: Sequence[LoggedServer], unclaimed: set[str]) -> list[LoggedServer]:
    """Keep the servers whose log the result names, or is named after it or its folder: `server_a.log` for `a.json`.

    Failing that, keep the logs of no other result whose names begin the result's, or begin with it.
    """
    result_key = name_key(run.path)
    names = {result_key, name_key(os.path.dirname(run.path) + ".")} - {""}
    cells = set(run.described.values())
    return (
        [server for server in servers if os.path.basename(server.path) in cells]
        or [server for server in servers if name_key(server.path) in names]
        or [
            server
            for server in servers
            if server.path in unclaimed and _one_begins_other(result_key, name_key(server.path))
        ]
    )


def _one_begins_other(*names: str) -> bool:
    shorter, longer = sorted(names, key=len)
    return bool(shorter) and longer.startswith(shorter) and longer[len(shorter) :][:1] in "-_."


@lru_cache(maxsize=4096)
def name_key(path: str) -> str:
    """Return a file's name without its suffix, its repeat's number and the words that say what kind of file it is."""
    name = NUMBERED.sub("", os.path.splitext(os.path.basename(path))[0].lower())
    for word in ("server", "serve", "vllm", "sglang", "results", "result", "bench", "log", "metrics"):
        name = name.replace(word, "")
    return name.strip("-_. ")


def _choose(run: Run, candidates: list[LoggedServer], findings: Findings) -> LoggedServer | None:
    # A log that states the run's own limits comes before one that states none.
    shared = [sum(bool(logged_limit(s, limit) and getattr(run, limit)) for limit in _LIMITS) for s in candidates]
    candidates = [server for server, count in zip(candidates, shared, strict=True) if count == max(shared)]
    if len({(s.mns, s.mbbt, frozenset(s.settings.items()), s.setup.arguments_digest) for s in candidates}) > 1:
        places = ", ".join(f"{os.path.basename(server.path)}:{server.line}" for server in candidates[:4])
        message = f"servers with different settings could have served this run ({places}), so no log is used for it"
        findings.warn("ambiguous_log", message, run.path, run.line)
        return None
    return max(candidates, key=lambda server: server.queueing.observations if server.queueing else 0)
