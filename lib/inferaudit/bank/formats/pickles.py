"""A pickle as plain data. Nothing that it names is imported or called: a call is only written down."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = ("INT", "LONG", "LONG1", "LONG4", "BININT", "BININT1", "BININT2", "FLOAT", "BINFLOAT", "BYTEARRAY8")
_TEXTS = ("STRING", "UNICODE", "UNICODE8", "BYTES", "BYTES8")


@dataclass(eq=False, slots=True)
class Call:
    """An object that loading the pickle would make."""

    name: str
    """Of the class or function, without its module."""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Reference:
    """To data that is kept outside the pickle."""

    key: Any


def parse(stream: IO[bytes], references: list[Reference] | None = None) -> Any:
    """Read one pickle. A class or function becomes its name. Each reference is added to `references`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        """Remove the last values, or all since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    for opcode, argument, _ in pickletools.genops(stream):
        match name := opcode.name:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if name in _LITERALS or name.endswith(_TEXTS):
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "FROZENSET" | "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(_TUPLE_SIZES.get(name))))
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = take(1 if name == "APPEND" else None)
                (stack[-1].elements if isinstance(stack[-1], Call) else stack[-1]).extend(values)
            case "SETITEM" | "SETITEMS":
                values = take(2 if name == "SETITEM" else None)
                pairs = zip(map(_key, values[::2]), values[1::2], strict=True)
                (stack[-1].items if isinstance(stack[-1], Call) else stack[-1]).update(pairs)
            case "GLOBAL":
                stack.append(str(argument).rpartition(" ")[2])
            case "STACK_GLOBAL":
                stack.append(take(2)[1])
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *keywords = take(3 if name == "NEWOBJ_EX" else 2)
                stack.append(Call(function if isinstance(function, str) else "", (*arguments, *keywords)))
            case "BUILD":
                stack[-1].state = stack.pop()
            case "BINPERSID":
                stack.append(Reference(stack.pop()))
                if references is not None:
                    references.append(stack[-1])
            case "POP" | "POP_MARK":
                take(1 if name == "POP" else None)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"unexpected pickle instruction {name}")
    return stack.pop()


def _key(key: Any) -> Any:
    """Wrap a tuple so that it is hashed by identity. Hashing a deeply nested one would overflow the stack."""
    return Call("tuple", key) if isinstance(key, tuple) else key
