"""Chat JSONL as a corpus: its conversations, and where the assistant's turns lie once a template has rendered one."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.storage import File

Message = dict[str, Any]
_KEYS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}
_MARKER = "\ue000"  # a private-use character, which no turn is likely to start or end with


@dataclass(frozen=True)
class Conversation:
    path: str
    line: int
    record: str

    def messages(self) -> list[Message]:
        """Read OpenAI's `role` and `content`, or ShareGPT's `from` and `value`."""
        try:
            turns = _turns(json.loads(self.record))
        except (ValueError, RecursionError):
            raise self.damaged("not valid JSON") from None
        if not turns:
            raise self.damaged('no list of turns under "messages" or "conversations"')
        return [self._message(turn, number) for number, turn in enumerate(turns, 1)]

    def damaged(self, reason: str) -> DamagedFile:
        return DamagedFile(self.path, reason, self.line)

    def _message(self, turn: Any, number: int) -> Message:
        if not isinstance(turn, dict) or not isinstance(role := turn.get("role") or turn.get("from"), str):
            raise self.damaged(f'turn {number} has no "role" or "from"')
        content = turn.get("content") or turn.get("value") or ""
        if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            content = "".join(part["text"] for part in content)
        if not isinstance(content, str):
            raise self.damaged(f"turn {number} holds something other than text")
        # Templates test whether a key such as `tool_calls` is there, and exports fill absent ones with null.
        given = {key: value for key, value in turn.items() if value is not None}
        return given | {"role": _ROLES.get(role.lower(), role.lower()), "content": content}

    def tools(self) -> list[Any] | None:
        tools = json.loads(self.record).get("tools")
        return tools if isinstance(tools, list) else None


def conversations(file: File) -> list[Conversation]:
    """List the lines of a `.jsonl` file that holds conversations. Any other file has none, and is plain text."""
    root, suffix = os.path.splitext(file.path.lower())
    if not (root if suffix in storage.CODECS else root + suffix).endswith((".jsonl", ".ndjson")):
        return []
    lines = enumerate(read_text(file).split("\n"), 1)
    records = [Conversation(file.path, number, line.strip()) for number, line in lines if line.strip()]
    return records if any(_is_chat(conversation.record) for conversation in records[:100]) else []


def assistant_spans(messages: list[Message], render: Callable[[list[Message]], str]) -> tuple[str, list[range]]:
    """Return the rendered conversation, and the characters of each assistant turn in it.

    A turn is what changes when it is replaced by a marker. That also holds for templates that trim or rewrite turns.
    """
    text, spans = render(messages), []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            marked = render([*messages[:index], {"role": "assistant", "content": _MARKER}, *messages[index + 1 :]])
            before, after = (len(os.path.commonprefix([text[::way], marked[::way]])) for way in (1, -1))  # noqa: RUF071
            spans.append(range(before, len(text) - after))
    return text, spans


def _turns(record: Any) -> list[Any] | None:
    lists = (record.get(key) for key in _KEYS) if isinstance(record, dict) else ()
    return next((turns for turns in lists if isinstance(turns, list)), None)


def _is_chat(line: str) -> bool:
    try:
        return _turns(json.loads(line)) is not None
    except (ValueError, RecursionError):
        return False
