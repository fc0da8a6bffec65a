"""What the commands that started a server say of a run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inferaudit.engines.settings import role_of, setting_name
from inferaudit.results.content import digest
from inferaudit.results.descriptions import describe
from inferaudit.results.formats.text.commands import PastedCommand
from inferaudit.results.parameters import stated
from inferaudit.results.parsed import Parsed
from inferaudit.results.setting_names import limit_value

_ENGINE_VARIABLE = re.compile(r"(vllm|sgl|sglang|trtllm|tllm|nccl)_")


def shared(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return what all of them say, apart from shell variables, whose values are unknown."""
    first, *others = list(mappings) or [{}]
    return {k: v for k, v in first.items() if "$" not in str(v) and all(other.get(k) == v for other in others)}


def server_id(commands: Sequence[PastedCommand]) -> str | None:
    """A digest that the order and the spelling of flags do not change. None if a shell variable hides a value."""
    servers = sorted(map(_whole, _instances(commands)))
    return digest(servers) if servers and "$" not in "".join(servers) else None


def _whole(command: PastedCommand) -> str:
    flags = {setting_name(name): value for name, value in command.flags.items()}
    return json.dumps([command.program, flags, command.variables], sort_keys=True)


def _instances(commands: Sequence[PastedCommand]) -> list[PastedCommand]:
    return list({(_whole(command), command.instance): command for command in commands}.values())


def add_server(parsed: Parsed, commands: Sequence[PastedCommand]) -> None:
    """Give a run the settings on which its serve commands agree. What the result itself states is kept."""
    servers = _instances(commands)
    flags = shared({"engine": server.program, **server.flags} for server in servers)
    known = {name: value for name, value in flags.items() if _is_known(name, value)}
    if len(servers) > 1 and len(set(map(_whole, servers))) == 1:
        known |= _replicas(known, len(servers))
    variables = {k: v for k, v in shared(server.variables for server in servers).items() if _ENGINE_VARIABLE.match(k)}
    parsed.run = parsed.run.model_copy(update={"parameters": stated(known) | parsed.run.parameters})
    parsed.described |= describe({name: flags[name] for name in flags if name not in known} | variables)


def _is_known(name: str, value: Any) -> bool:
    if role_of(name) == "limit":
        return limit_value(value) is not None
    return name == "engine" or role_of(name) in ("tuning", "hardware")


def _replicas(known: Mapping[str, Any], count: int) -> dict[str, int]:
    """Count equal servers and their GPUs. One server's parallelism alone would count too few."""
    ways = ("tp", "pp") if known.get("enable_dp_attention") else ("tp", "pp", "dp")
    gpus_per_server = math.prod(limit_value(value) or 1 for name, value in known.items() if setting_name(name) in ways)
    return {"replicas": count, "gpus": count * gpus_per_server}
