"""`precision="float16"`: the products of float32 tensors round their operands."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from onnx_wgpu.compiler.tracer import computed_once
from onnx_wgpu.compiler.value import Value, repacked
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic import always_at_most

#: What the operators that are being traced were asked for.
precision: ContextVar[str | None] = ContextVar("precision", default=None)


def check_precision(given: object) -> None:
    if given is not None and not (isinstance(given, str) and given == "float16"):
        raise InvalidArgumentError(f"precision must be 'float16' or None, not {given!r}")


@contextmanager
def at_precision(given: str | None) -> Iterator[None]:
    token = precision.set(given)
    try:
        yield
    finally:
        precision.reset(token)


def may_be_half(x: Value) -> bool:
    """Whether a product may take it as float16."""
    return x.dtype is FLOAT16 or (x.dtype is FLOAT32 and precision.get() is not None)


def rounded(x: Value) -> Value:
    """An operand as its product takes it. Rounding what it is a view of keeps a transpose free."""
    if x.dtype is FLOAT16 or not may_be_half(x) or x.size == 0:
        return x
    base, strides, offset = x.strided()
    source = base.source
    # Weights that are on the GPU already would be held twice.
    if isinstance(source, Constant) and source.store is None and not source.is_symbolic:
        halves = repacked(base, "float16", _as_halves)
        assert halves
    elif always_at_most(base.size, x.size):
        halves = computed_once(("float16", base), base.astype(FLOAT16))
    else:
        return x.astype(FLOAT16)
    return halves.view(x.shape, strides, offset)


def _as_halves(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float16)
