"""Compiles an expression to a WGSL function.

An operation on a register class is either in the table below, or is the library function named
`<op>_<class>`. So adding `fn cbrt_f32` to a `.wgsl` file is all that a new operation takes.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from onnx_wgpu.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, UINT64, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.kernels.scalar.casts import CASTS, cast
from onnx_wgpu.kernels.scalar.library import declarations, link
from onnx_wgpu.kernels.scalar.registers import literal, narrowed, register_class, wgsl_type

#: Characters of WGSL, with the library's. A power or a logarithm is above it, and a maximum below.
LONG_CODE = 1500

_SPELLINGS = {
    "f32 i32 u32": {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}"},
    "f32": {
        "div": "{0} / {1}",
        "sqrt": "sqrt({0})",
        "floor": "floor({0})",
        "ceil": "ceil({0})",
        "round": "round({0})",
        "is_nan": "is_nan({0})",
        "is_inf": "is_inf({0})",
    },
    "i32 u32": {"min": "min({0}, {1})", "max": "max({0}, {1})", "less": "{0} < {1}"},
    "i32 u32 bool": {"equal": "{0} == {1}"},
    "i32": {"neg": "0i - {0}", "abs": "abs({0})", "sign": "sign({0})"},
    "u32": {"neg": "0u - {0}", "sign": "min({0}, 1u)"},
    "u32 u64": {"abs": "{0}"},
    "i32 u32 i64 u64": {
        "bitwise_and": "{0} & {1}",
        "bitwise_or": "{0} | {1}",
        "bitwise_xor": "{0} ^ {1}",
        "bitwise_not": "~{0}",
    },
    "i64 u64": {
        "add": "add64({0}, {1})",
        "sub": "sub64({0}, {1})",
        "mul": "mul64({0}, {1})",
        "neg": "neg64({0})",
        "equal": "all({0} == {1})",
        "shift_left": "shift_left_u64({0}, {1})",
    },
    "bool": {
        "and": "{0} & {1}",
        "or": "{0} | {1}",
        "xor": "{0} != {1}",
        "not": "!{0}",
        "min": "{0} & {1}",
        "max": "{0} | {1}",
        "less": "!{0} & {1}",
    },
}
_INLINE = {
    (op, register): spelling
    for registers, spellings in _SPELLINGS.items()
    for register in registers.split()
    for op, spelling in spellings.items()
}
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
#: The result is a value of the operands' type already, so it needs no rounding.
_EXACT = frozenset({"min", "max", "sign", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor"})
_EXACT_FOR_FLOATS = _EXACT | {"neg", "abs", "floor", "ceil", "round"}
_SHORT_IN_FLOAT64 = CASTS | {"arg", "bitcast", "const", "where"}
_SHORT_IN_FLOAT64 |= {"abs", "max", "min", "neg", "relu", "sign"}
#: How many bits of a float32 mantissa each precision of quantization lacks.
_DROPPED_BITS = {FLOAT32: 0, FLOAT16: 13, BFLOAT16: 16}


def function(
    name: str,
    expr: Expr,
    arg_dtypes: Sequence[DType],
    *,
    encoded: bool = False,
    sealed: bool = False,
) -> str:
    """WGSL for `fn name(a0, a1, ...)`, which returns `expr`.

    Pass `encoded=True` when the result goes straight to `encode_<type>`: that rounds it anyway.
    Pass `sealed=True` when a kernel computes with it, so that a sum is not regrouped with what
    follows: in `(score + mask) - maximum` a huge mask must swallow the score.
    """
    names: dict[Expr, str] = {}
    lines: list[str] = []

    def visit(node: Expr) -> str:
        if node.op == "arg":
            return f"a{int(node.value)}"
        if node not in names:
            if node.op == "const":
                code = literal(node.value, node.dtype)
            else:
                types = [operand.dtype for operand in node.args]
                operands = [visit(operand) for operand in node.args]
                if _could_cancel(node):
                    a, b = operands
                    operands = [f"opaque({a})", b if a == b else f"opaque({b})"]
                code = _apply(node.op, node.dtype, types, operands)
            if encoded and node is expr and node.dtype.bits == 16:
                code = code.removeprefix(f"round_{node.dtype.name}")
            names[node] = f"v{len(names)}"
            lines.append(f"  let {names[node]} = {code};\n")
        return names[node]

    result = visit(expr)
    if sealed and expr.dtype is FLOAT32 and _is_float_sum(expr):
        result = f"in_order({result})"
    parameters = ", ".join(f"a{i}: {wgsl_type(dtype)}" for i, dtype in enumerate(arg_dtypes))
    body = "".join(lines)
    return f"fn {name}({parameters}) -> {wgsl_type(expr.dtype)} {{\n{body}  return {result};\n}}\n"


def is_long(expr: Expr) -> bool:
    """Whether a slow compiler should not be given many copies of it."""
    return len(link(function("f", expr, []))) > LONG_CODE


def must_be_stored(op: str, dtype: DType) -> bool:
    """Inlined at each load of an unrolled kernel, these can take minutes to compile."""
    if dtype is FLOAT64:  # A matrix product has no room for all its terms.
        return op not in _SHORT_IN_FLOAT64 and op != "mul"
    return dtype.bits == 64 and op in ("div", "mod", "fmod", "pow")  # They are loops.


@lru_cache(maxsize=4096)
def is_emulated(expr: Expr) -> bool:
    """Whether it has arithmetic of float64. Each step is hundreds of instructions, so a shader
    should hold few copies of it."""
    is_own = expr.dtype is FLOAT64 and expr.op not in _SHORT_IN_FLOAT64
    return is_own or any(map(is_emulated, expr.args))


def guess(name: str, expr: Expr, arg_dtypes: Sequence[DType]) -> str:
    """`function` without the rare branches of quantization, or "" if `expr` has none.

    The result is right unless it sets `has_doubt`.
    """
    exact = function(name, expr, arg_dtypes)
    quick = re.sub(r"\b(?=quantize_\w+\()", "guess_", exact)
    return "" if quick == exact else quick


def check(op: str, dtype: DType, arg_dtypes: Sequence[DType]) -> None:
    """Raise UnsupportedError unless `op` can make a `dtype` from operands of these types."""
    if op not in ("arg", "const"):
        _apply(op, dtype, arg_dtypes, ["_"] * len(arg_dtypes))


def _could_cancel(expr: Expr) -> bool:
    """Drivers simplify `x - x` and `(x + y) - y`, which loses NaN and the rounding of the sum."""
    return _is_float_sum(expr) and not _terms(expr.args[0]).isdisjoint(_terms(expr.args[1]))


def _is_float_sum(expr: Expr) -> bool:
    return expr.op in ("add", "sub") and expr.dtype.is_float and expr.dtype is not FLOAT64


def _terms(expr: Expr) -> set[Expr]:
    terms, pending = set(), [expr]
    while pending:
        if (term := pending.pop()) not in terms:
            terms.add(term)
            pending += term.args if _is_float_sum(term) else ()
    return terms


def _apply(op: str, dtype: DType, types: Sequence[DType], args: Sequence[str]) -> str:
    if op in CASTS:
        return cast(op, args[0], types[0], dtype)
    if op == "bitcast" and types[0].bits == dtype.bits:
        return f"decode_{dtype.name}(encode_{types[0].name}({args[0]}))"
    if op == "where":
        return f"select({args[2]}, {args[1]}, {args[0]})"
    if op == "quantize" and types[0] in _DROPPED_BITS and dtype.is_integer and dtype.bits <= 16:
        least, greatest = dtype.limits
        operands = f"{args[0]}, {args[1]}, i32({args[2]}), {least}, {greatest}"
        return f"{wgsl_type(dtype)}(quantize_integer({operands}, {_DROPPED_BITS[types[0]]}u))"
    if op.startswith("quantize_float") and types[0] in _DROPPED_BITS:
        return f"{op}({', '.join(args)}, {_DROPPED_BITS[types[0]]}u)"

    code = _spell(op, register_class(types[0]), args)
    if FLOAT64 in types and (len(set(types)) > 1 or dtype not in (FLOAT64, BOOL, UINT64)):
        raise UnsupportedError(f"{op} is not supported on float64 tensors")
    if code is None:
        raise UnsupportedError(f"{op} is not supported on {types[0].name} tensors")
    exact = op in (_EXACT_FOR_FLOATS if dtype.is_float else _EXACT) and types[0] is dtype
    return code if exact else narrowed(code, dtype)


def _spell(op: str, register: str, args: Sequence[str]) -> str | None:
    if op in _MIRRORED:
        op, args = _MIRRORED[op], args[::-1]
    if (op, register) in _INLINE:
        return _INLINE[op, register].format(*args)
    if f"{op}_{register}" in declarations():
        return f"{op}_{register}({', '.join(args)})"
    if op == "less_equal" and (greater := _spell("greater", register, args)):
        return f"!({greater})"  # Only integers get here, and they have no NaN.
    return None
