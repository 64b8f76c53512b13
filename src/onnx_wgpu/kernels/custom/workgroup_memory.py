"""Counts a kernel's workgroup memory. wgpu does not, and leaves too much of it to the driver."""

import ast
import operator
import re
from collections.abc import Callable
from contextlib import suppress

_VARIABLE = re.compile(r"\bvar\s*<\s*workgroup\s*>\s*\w+\s*:([^;]*);")
_DEFINITION = re.compile(r"\b(?:const|alias)\s+(\w+)[^=;]*=([^;]*);")
_STRUCT = re.compile(r"\bstruct\s+(\w+)\s*\{([^}]*)\}")
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def least_workgroup_bytes(code: str) -> int:
    """Without padding, and without a variable whose size takes more than plain arithmetic."""
    names, structs = dict(_DEFINITION.findall(code)), dict(_STRUCT.findall(code))

    def number(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name):
                return number(_parsed(names[name]))
            case ast.BinOp(left, op, right):
                return _ARITHMETIC[type(op)](number(left), number(right))
        raise ValueError

    def size(kind: str) -> int:
        kind = "".join(kind.split()).rstrip(",")
        if found := re.fullmatch(r"array<(.*),([^,<>]+),?>", kind):
            return size(found[1]) * number(_parsed(found[2]))
        if found := re.match(r"(?:vec|mat(\d)x)(\d)", kind):
            return 4 * int(found[1] or 1) * int(found[2])
        if kind in structs:
            return sum(map(size, re.split(r"\w+\s*:", structs[kind])[1:]))
        return size(names[kind]) if kind in names else 4

    total = 0
    for kind in _VARIABLE.findall(code):
        with suppress(ArithmeticError, KeyError, RecursionError, SyntaxError, ValueError):
            total += size(kind)
    return total


def _parsed(expression: str) -> ast.expr:
    """It is never run. Without their suffixes, WGSL's integers have Python's syntax."""
    return ast.parse(re.sub(r"\b(\d\w*)[ui]\b", r"\1", expression).strip(), mode="eval").body
