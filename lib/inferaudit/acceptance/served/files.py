"""Tell served inputs from dumps, and from each other, by their content."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from inferaudit.acceptance.documents import Role
from inferaudit.dump_sidecars import SIDECAR
from inferaudit.errors import DamagedFile, InputError
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match
from inferaudit.telemetry.logs.heads import has_cr_endings, is_binary
from inferaudit.telemetry.metrics.read import MetricsFile, recognise_metrics
from inferaudit.telemetry.speculation.spec_bench import holds_answers

Kind = MetricsFile | Literal["dump", "answers", "log", "unreadable_log", "other"]
HEAD_BYTES = 2**18
_SAMPLED = 16
_JSON = (".jsonl", ".ndjson", ".json")
_DUMP_KEY = re.compile(rb'"(?:drafts|hits|targets)"\s*:\s*\[')
_WRAPPED_LOG = re.compile(rb'"(?:log|message|MESSAGE|msg|textPayload)"\s*:\s*"|SpecDecoding metrics|accept len: ')


def kind_of(file: File, head: bytes) -> Kind:
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    is_json = bool(re.match(rb"\{|\[\s*[{\]]", text))
    if is_json and (_DUMP_KEY.search(text) or file.name.endswith(f".jsonl{SIDECAR}")):
        return "dump"
    if holds_answers(text):
        return "answers"
    try:
        if metrics := recognise_metrics(file, head):
            return metrics
    except DamagedFile:
        if file.name.lower().endswith(_JSON):
            raise
        return "unreadable_log"  # in a folder, it may be any text file
    if (is_json or file.name.lower().endswith(_JSON)) and not _WRAPPED_LOG.search(text):
        return "other"
    if not text or is_binary(file, text):
        return "other"
    return "unreadable_log" if has_cr_endings(head) or b"\0" in head[:4] else "log"


def are_served(arms: Mapping[Role, list[Match]]) -> bool:
    """Decide from a few files of each arm. A folder of dumps may also hold logs, which are then not read."""
    kinds: dict[str, str] = {}
    for matches in arms.values():
        own = _sample([m for m in matches if m.named or m.file.name.lower().endswith(_JSON[:2])])
        own = own or _sample([m for m in matches if m.file.name.lower().endswith(".json")])
        own = own or _sample(matches)
        kinds = own | kinds
    if len(kinds) > 1:
        raise mixed_with_dumps(kinds["dump"], kinds["served"])
    return "served" in kinds


def _sample(matches: list[Match]) -> dict[str, str]:
    """Return a path for "dump" and for "served", if one is found."""
    found: dict[str, str] = {}
    by_suffix = {match.file.name.rpartition(".")[2]: match for match in matches}
    for match in dict.fromkeys([*matches[:_SAMPLED], *matches[-1:], *list(by_suffix.values())[:_SAMPLED]]):
        with suppress(DamagedFile):  # its reader reports it
            if (kind := kind_of(match.file, storage.head(match.file, HEAD_BYTES))) != "other":
                found.setdefault("dump" if kind == "dump" else "served", match.file.path)
    return found


def mixed_with_dumps(dump: str, served: str) -> InputError:
    return InputError(
        f"{dump} is a dump, and {served} is not. Dumps and served figures measure different things, so they can be "
        "neither pooled nor compared. Run acceptance on each kind alone."
    )
