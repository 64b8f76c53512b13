"""Scalar expressions: the typed trees that kernels evaluate on load and on store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from onnx_wgpu.core.dtypes import DType

Scalar = int | float | bool


@dataclass(frozen=True, eq=False)
class Expr:
    """`op` applied to `args`, rounded to `dtype`.

    Build nodes with `node`, `arg` and `const`: equal trees are then one object, so that they hash
    in constant time and a shared subtree is computed once.
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    value: Scalar = 0

    def substitute(self, args: Mapping[int, Expr]) -> Expr:
        """This tree with the numbered arguments replaced."""
        done: dict[Expr, Expr] = {}

        def visit(expr: Expr) -> Expr:
            if expr.op == "arg":
                return args.get(int(expr.value), expr)
            if expr not in done:
                done[expr] = _intern(expr.op, expr.dtype, tuple(map(visit, expr.args)), expr.value)
            return done[expr]

        return visit(self)


_INTERNED: WeakValueDictionary[object, Expr] = WeakValueDictionary()


def _intern(op: str, dtype: DType, args: tuple[Expr, ...], value: Scalar) -> Expr:
    # repr tells -0.0 from 0.0 and makes NaN equal to itself.
    return _INTERNED.setdefault((op, dtype, args, repr(value)), Expr(op, dtype, args, value))


def node(op: str, dtype: DType, *args: Expr) -> Expr:
    return _intern(op, dtype, args, 0)


def arg(index: int, dtype: DType) -> Expr:
    return _intern("arg", dtype, (), index)


def const(value: Scalar, dtype: DType) -> Expr:
    return _intern("const", dtype, (), value)
