"""The manual's table of findings has every code that the source gives to a finding."""

import ast
import re

from tests.manual import ROOT

TAKES_A_CODE = re.compile(r"error|warn|add|report|fault|refusal|[Rr]ule|Finding|Gap|BadLine|_?warning|_warn_of")
# Calls, attributes and tables that pass codes on. A code that reaches a finding in another way is not seen.
HOLDS_CODES = ("expect", "add_findings", "warnings", "contradiction", "_CHECKS", "_CONSEQUENCES")


def name_of(node):
    if isinstance(node, ast.IfExp):
        return name_of(node.body)
    return getattr(node, "attr", getattr(node, "id", ""))


def bindings(tree):
    """Each target of an assignment or a loop, with the expression that it gets its value from."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value
        elif isinstance(node, ast.For):
            target = node.target.elts[0] if isinstance(node.target, ast.Tuple) else node.target
            yield from ((target, item) for item in getattr(node.iter, "elts", [node.iter]))


def texts(node, bound):
    """The texts that an expression can stand for: a table stands for its keys, and a pair for its first item."""
    match node:
        case ast.Constant(value=str(text)):
            return {text}
        case ast.JoinedStr(values=[ast.FormattedValue(value=start), ast.Constant(value=end)]):
            return {text + end for text in texts(start, bound)}
        case ast.Name(id=name):
            parts = [value for target, value in bound if name_of(target) == name]
            bound = [(target, value) for target, value in bound if name_of(target) != name]
        case ast.IfExp(body=one, orelse=other) | ast.BinOp(left=one, op=ast.BitOr(), right=other):
            parts = [one, other]
        case ast.Dict(keys=keys):
            parts = keys
        case ast.Tuple(elts=[first, *_]) | ast.Call(func=ast.Attribute(value=first, attr="items")):
            parts = [first]
        case _:
            parts = []
    return {text for part in parts for text in texts(part, bound)}


def codes_in(source):
    tree = ast.parse(source)
    bound, given = list(bindings(tree)), []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if TAKES_A_CODE.fullmatch(name_of(call.func)):
            given += call.args[:2] + [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        elif name_of(call.func) in HOLDS_CODES:
            given += call.args[2:3]
    for target, value in bound:
        if name_of(target) in HOLDS_CODES:
            given.append(value)
        elif isinstance(target, ast.Subscript) and name_of(target.value) in HOLDS_CODES:
            given.append(target.slice)
    return {text for node in given for text in texts(node, bound) if re.fullmatch(r"[a-z][a-z0-9_]+", text)}


def test_every_code_in_the_source_is_in_the_table():
    rows = re.findall(r"^\|([^|]*)", (ROOT / "docs/reference/findings.md").read_text(), re.MULTILINE)
    explained = set(re.findall(r"`(\w+)`", " ".join(rows)))
    given = {code for path in (ROOT / "lib/inferaudit").rglob("*.py") for code in codes_in(path.read_text())}
    assert given >= {"unreadable_file", "zero_rows", "cold_start", "request_hash", "no_stream", "rows_skipped"}
    assert given - explained == set()
