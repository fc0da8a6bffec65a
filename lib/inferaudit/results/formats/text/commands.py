"""The commands that start a server or a benchmark client, as people paste them beside a result."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from inferaudit.engines.settings import snake_case
from inferaudit.privacy.allow_list import is_secret_key

CLIENT = "client"
_PROGRAMS = {
    CLIENT: r"vllm bench serve|bench(?:mark)?_serving(?:\.py)?",
    "vllm": r"vllm serve|vllm\.entrypoints\.[\w.]*api_server",
    "sglang": r"sglang\.launch_server|sglang serve",
    "trtllm": r"trtllm-serve(?: serve)?",
}
_PROGRAM = re.compile(r"\b(?:" + "|".join(f"(?P<{name}>{text})" for name, text in _PROGRAMS.items()) + r")(?= )")
# These images start vLLM's server by themselves, so their command is only its arguments.
_VLLM_IMAGE = re.compile(r"\bvllm-openai[\w.:@-]*")
_ARGUMENTS = re.compile(r"--|(?!/bin/|/usr/)\S*/")
_IMAGE = re.compile(r"\b(?:vllm-openai|vllm|sglang|tensorrt-llm/release)[\w-]*:[a-z\d][\w.-]*")
_YAML_COMMAND = re.compile(r"\s*(?:command|args):(?: [>|][+-]?)?(?=\s|$)")
_VARIABLE = re.compile(r"(?<![\w-])([A-Z][A-Z\d_]+)(?:=|: )[\"']?([^\s\"']+)")
_MAX_LINES = 200
_FLAG = re.compile(r"--?[A-Za-z]")
_SHORT_FLAGS = {"q": "quantization", "model_path": "model", "model_tag": "model", "ep": "ep_size"}
# These say only where a server runs.
_PLACE = re.compile(r"(^|[._])(host|ip|port|url|addr|visible_devices|home)$")


@dataclass(frozen=True)
class PastedCommand:
    program: str
    """An engine's name, or CLIENT."""
    flags: Mapping[str, Any]
    """By snake_case name, with the model and the image. A bare flag is True. Secrets and addresses are left out."""
    variables: Mapping[str, str]
    """Its environment, likewise."""
    instance: object
    """Differs between two servers, and not between two mentions of one."""
    lines: range


def find_commands(lines: Sequence[str]) -> Iterator[PastedCommand]:
    end = 0
    for start, line in enumerate(lines):
        if start < end:
            continue
        if key := _YAML_COMMAND.match(line):
            end, text, service = _yaml_command(lines, start, key.end())
            command = _command(text, service, range(start, end), start)
        elif "serv" in line or "docker" in line or line.rstrip().endswith("\\"):
            end, text = _shell_command(lines, start)
            exports = (above for above in lines[max(start - 20, 0) : start] if above.lstrip().startswith("export "))
            command = _command(text, " ".join(exports), range(start, end), None)
        else:
            continue
        if command:
            yield command


def _shell_command(lines: Sequence[str], start: int) -> tuple[int, str]:
    """Join a line with those that continue it: after a backslash, inside a quoted object, or with more flags."""
    end, text = start + 1, lines[start].strip()
    while end < len(lines):
        is_in_object = "'{" in text and text.count("'") % 2 and end - start < _MAX_LINES
        if not (text.endswith("\\") or is_in_object or re.match(r"\s*--[a-z]", lines[end])):
            break
        end, text = end + 1, text.removesuffix("\\") + " " + lines[end].strip()
    return end, text


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" -"))


def _yaml_command(lines: Sequence[str], start: int, column: int) -> tuple[int, str, str]:
    """Read a container's `command:` or `args:`. Return where it ends, its text, and the container's other lines."""
    indent = _indent(lines[start])
    below, above = (
        list(takewhile(lambda line: _indent(line) >= indent or not line.strip(), side))
        for side in (lines[start + 1 : start + _MAX_LINES], lines[max(start - _MAX_LINES, 0) : start][::-1])
    )
    continued = list(takewhile(lambda line: _indent(line) > indent, below))
    parts = (re.sub(r"^- |\\$", "", part.strip()) for part in (lines[start][column:], *continued))
    text = " ".join(part for part in parts if not part.startswith("#")).strip()
    with suppress(ValueError, TypeError, RecursionError):
        text = shlex.join(json.loads(text)) if text.startswith("[") else text
    return start + 1 + len(continued), text, " ".join([*above, *below[len(continued) :]]) if indent else ""


def _command(text: str, context: str, lines: range, instance: object) -> PastedCommand | None:
    """`context` is the text around it that may give its image and its environment."""
    text = " ".join(text.split())
    if match := _PROGRAM.search(text):
        program, before, arguments = str(match.lastgroup), text[: match.start()], text[match.end() :]
    elif "docker run" in text and (match := _VLLM_IMAGE.search(text)):
        program, before, arguments = "vllm", text[: match.end()], text[match.end() :]
    elif instance is not None and _VLLM_IMAGE.search(context) and _ARGUMENTS.match(text):
        program, before, arguments = "vllm", "", text
    else:
        return None
    if not (flags := _flags(_words(arguments.partition("`")[0]))):
        return None
    if program != CLIENT and (image := _IMAGE.search(f"{before} {context}")):
        flags["image"] = image[0]
    variables = {name.lower(): value for name, value in _VARIABLE.findall(f"{context} {before}")}
    return PastedCommand(
        program, _kept(flags), _kept(variables), flags.get("port") if instance is None else instance, lines
    )


def _kept(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not is_secret_key(key) and not _PLACE.search(key)}


def _words(text: str) -> list[str]:
    """Split as a shell does, up to a pipe, a redirection or a comment."""
    lexer = shlex.shlex(re.sub(r" \d>", " >", text), posix=True, punctuation_chars="|&;<>")
    lexer.whitespace_split = True
    words = []
    with suppress(ValueError):  # the quote that closes `bash -c "..."`
        for word in takewhile(lambda word: not re.fullmatch(r"[|&;<>]+", word), lexer):
            words += [word]
    if lexer.token and not re.search(r"\s", lexer.token):
        words.append(lexer.token)
    return words


def _flags(words: Sequence[str]) -> dict[str, Any]:
    """Empty for a sentence that only mentions the program."""
    given: dict[str, list[str]] = {"model": []}
    name = "model"
    for word in words:
        if _FLAG.match(word):
            flag, _, value = word.partition("=")
            name = _SHORT_FLAGS.get(snake_case(flag), snake_case(flag))
            given[name] = [value] if value else []
        else:
            given[name].append(word)
    models = given.pop("model")
    if len(models) > 1 or not (given or re.search(r"[/\d$]", "".join(models))):
        return {}
    flags: dict[str, Any] = {"model": models[0]} if models else {}
    for name, values in given.items():
        is_negated = not values and name.startswith("no_")
        flags |= {name[3:]: False} if is_negated else _dotted(name, ",".join(values) or True)
    return flags


def _dotted(name: str, value: Any) -> dict[str, Any]:
    """Give each key of a JSON object, as in `--speculative-config`, a flag of its own."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return {f"{name}.{key}": item for key, item in json.loads(value).items()}
    return {name: value}
