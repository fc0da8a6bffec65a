"""Writes a sweep for `vllm bench sweep serve`: its parameter files, and the command that runs it."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise

from inferaudit import signatures
from inferaudit.engines import versions
from inferaudit.engines.accepted import INNER_LIMITS, vllm_words
from inferaudit.engines.limits import Arguments
from inferaudit.errors import InputError
from inferaudit.privacy.command_line import as_shell, with_variables
from inferaudit.runtime import storage
from inferaudit.runtime.storage import destinations

SERVE_PARAMS, BENCH_PARAMS = "serve-params.json", "bench-params.json"
REPETITIONS = 3
_RESULTS = "results"
_READY_TIMEOUT_S = 1800
"""Each new MBBT compiles the model again, which can outlast the sweep's own 300 s."""
Parameters = Sequence[Mapping[str, float]]
# The sweep sets the two limits. An inner limit would override them, or stop the server from starting.
_NOT_COPIED = {*INNER_LIMITS, *INNER_LIMITS.values(), "disable_log_stats"}
_INNER_FLAG = re.compile(rf"\s+--(?:{'|'.join(INNER_LIMITS).replace('_', '[-_]')})(?:=|\s+)\S+")
_SCHEDULER_FLAG = re.compile(r"--scheduler[-_]cls\b")
_VARIABLES = re.compile(r"""\s*(?:[A-Za-z_]\w*=(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])*\s+)*""")
_NO_CHUNKING = re.compile(r"--no[-_]enable[-_]chunked[-_]prefill\b")


def claim_folder(folder: str, files: Sequence[str] = (SERVE_PARAMS,)) -> None:
    """Check, before any work, that these files can be written, and would replace only those of an earlier plan."""
    if "://" in folder:
        raise InputError(f"--plan-sweep {folder}: vLLM reads and writes local folders only")
    destinations.claim_folder("--plan-sweep", folder)
    for name in files:
        destinations.claim_derived_file("--plan-sweep", os.path.join(folder, name), signatures.PLAN[name])
    if os.path.exists(results := os.path.join(folder, _RESULTS)):
        raise InputError(f"--plan-sweep {folder}: vLLM starts no sweep while {results} exists. Name another folder.")


def check_server(version: str | None, serve_cmd: str | None) -> None:
    """Raise InputError if vLLM's sweep could not finish with this server."""
    if not versions.has("sweep", version):
        raise InputError(f"--plan-sweep needs vLLM {versions.SINCE['sweep']} or later, and the server has {version}")
    if serve_cmd and not re.match(r"""\S*vllm['"]?\s""", _VARIABLES.sub("", serve_cmd, count=1)):
        raise InputError(
            "--serve-cmd must start with 'vllm serve': with any other command, vLLM's sweep cannot reset the caches "
            "and ends after one run. Run the sweep inside the server's environment or container."
        )


def arguments_under(serve_cmd: str | None, arguments: Arguments) -> Arguments:
    """Add what the user's own command says about the least MBBT that the server starts with."""
    return {**arguments, "enable_chunked_prefill": False} if _NO_CHUNKING.search(serve_cmd or "") else arguments


def serve_command(serve_cmd: str | None, model: str | None, arguments: Arguments) -> str:
    """Return the user's command, or one with the server's known arguments, without what would override the sweep.

    Ours has no API key, so it listens on loopback only.
    """
    if serve_cmd:
        return _INNER_FLAG.sub("", serve_cmd)
    flags = vllm_words({name: value for name, value in arguments.items() if name not in _NOT_COPIED})
    return shlex.join(["vllm", "serve", model or "MODEL", "--host", "127.0.0.1", *flags])


def write_sweep(
    root: str, serve: str, bench: str, configs: Parameters, loads: Parameters = (), version: str | None = None
) -> str:
    """Write the parameter files in `root`, and return the command. It runs each load on each config three times."""
    serve, bench = with_variables("--serve-cmd", serve), with_variables("--bench-cmd", bench)
    (serve_variables, serve), (bench_variables, bench) = _split_variables(serve), _split_variables(bench)
    variables = serve_variables | bench_variables
    if key := _value_of("api-key", serve) or variables.get("VLLM_API_KEY"):
        variables.setdefault("OPENAI_API_KEY", key)  # the client sends this one
    bench = _reaching(serve, bench)
    if _SCHEDULER_FLAG.search(serve):  # it may be the recorder, which does not start without a folder
        variables["INFERAUDIT_STEPS_DIR"] = os.path.join(root, "steps")
    commands = f"--serve-cmd {as_shell(serve, is_command=True)} --bench-cmd {as_shell(bench, is_command=True)}"
    words: list[str] = []
    for name, rows in ((SERVE_PARAMS, configs), (BENCH_PARAMS, loads)):
        if rows:
            storage.write(path := os.path.join(root, name), [json.dumps(rows, indent=2).encode(), b"\n"])
            words += f"--{name.removesuffix('.json')}", path
    words += "--num-runs", str(REPETITIONS), *_version_words(root, version)
    environment = "".join(f"{name}={as_shell(value)} " for name, value in variables.items())
    return f"{environment}vllm bench sweep serve {commands} {shlex.join(words)}"


def _version_words(root: str, version: str | None) -> list[str]:
    """Return the sweep's flags that depend on the version. With each, the runs are saved under `results`."""
    if versions.has("--experiment-name", version):
        words = ["--output-dir", root, "--experiment-name", _RESULTS]
    else:
        words = ["--output-dir", os.path.join(root, _RESULTS)]
    if versions.has("--server-ready-timeout", version):
        words += "--server-ready-timeout", str(_READY_TIMEOUT_S)
    if versions.release_of(version) and versions.has("--continue-on-error", version):  # too recent to assume
        words.append("--continue-on-error")
    return words


def _reaching(serve: str, bench: str) -> str:
    """Add the server's address and model name to the client's command if it has none: the sweep does not."""
    address = () if _value_of("base-url", bench) else ("host", "port")
    for flag in (*address, "served-model-name"):
        if (value := _value_of(flag, serve)) and value not in ("0.0.0.0", "::") and not _value_of(flag, bench):
            bench += f" --{flag} {shlex.quote(value)}"
    return bench


def _value_of(flag: str, command: str) -> str | None:
    """Return the first value of a flag's last use, in any spelling that vLLM takes."""
    words = [part for word in shlex.split(command) for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return {name.replace("_", "-"): value for name, value in pairwise(words)}.get(f"--{flag}")


def _split_variables(command: str) -> tuple[dict[str, str], str]:
    """Take the leading `NAME=VALUE` words off a command. The sweep runs it without a shell, so they must go first."""
    leading = _VARIABLES.match(command)
    assert leading, "the pattern matches an empty text"
    words = (word.partition("=") for word in shlex.split(leading[0]))
    return {name: value for name, _, value in words}, command[leading.end() :]
