"""What `acceptance` does with each kind of file, and whether its inputs are dumps or served figures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from inferaudit.acceptance.documents import Role
from inferaudit.errors import InputError
from inferaudit.kinds.detect import Kind, read_kind
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import JSONL, Match

Use = Literal["dump", "answers", "metrics", "log", "damaged", "other"]
_SAMPLED, _SAMPLED_BYTES = 16, 2**18


def use_of(file: File, kind: Kind) -> Use:
    if kind.name in ("dump", "answers", "metrics"):
        return kind.name
    if kind.name == "sidecar" and file.name.endswith(f".jsonl{SIDECAR}"):
        return "dump"
    if kind.format == "archive":
        return "damaged"
    return "log" if kind.may_hold_log_lines else "other"


def are_served(arms: Mapping[Role, list[Match]]) -> bool:
    """Decide from a few files of each arm. A folder of dumps may also hold logs, which are then not read."""
    kinds: dict[str, str] = {}
    for matches in arms.values():
        sampled = _sample([m for m in matches if m.named or m.file.name.lower().endswith(JSONL)])
        sampled = sampled or _sample([m for m in matches if m.file.name.lower().endswith(".json")])
        sampled = sampled or _sample(matches)
        kinds = sampled | kinds
    if len(kinds) > 1:
        raise mixed_with_dumps(kinds["dump"], kinds["served"])
    return "served" in kinds


def _sample(matches: list[Match]) -> dict[str, str]:
    """Return a path for "dump" and for "served", if one is found."""
    paths: dict[str, str] = {}
    by_suffix = {match.file.name.rpartition(".")[2]: match for match in matches}
    for match in dict.fromkeys([*matches[:_SAMPLED], *matches[-1:], *list(by_suffix.values())[:_SAMPLED]]):
        kind, _ = read_kind(match.file, _SAMPLED_BYTES)
        if (use := use_of(match.file, kind)) not in ("other", "damaged"):  # the reader reports damage
            paths.setdefault("dump" if use == "dump" else "served", match.file.path)
    return paths


def mixed_with_dumps(dump: str, served: str) -> InputError:
    return InputError(
        f"{dump} is a dump, and {served} is not. Dumps and served figures measure different things, so they can be "
        "neither pooled nor compared. Run acceptance on each kind alone."
    )
