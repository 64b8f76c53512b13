"""Sizes that are formulas, so that one trace serves many shapes.

A `Size` stands in for an int, and a `Real` for a float. Arithmetic on them is free. Whatever lets a
value steer the code leaves a *guard*: for other sizes that pass all guards, that code would have
taken the same path.

    size > 4                   a guard on one side of 4: for what an operator means
    always_at_most(4, size)    no guard, and False unless it holds for all sizes: for speed
    smallest(size, 4)          no guard: a formula
    int(size), range(size)     pins the size: it serves this value alone
"""

from onnx_wgpu.core.symbolic.questions import (
    always_at_most,
    always_equal,
    always_multiple,
    any_symbolic,
    may_vary,
    pinned,
    simplified,
    unguarded,
)
from onnx_wgpu.core.symbolic.sizes import Real, Size, Symbolic, formula, largest, real, smallest
from onnx_wgpu.core.symbolic.text import Text

__all__ = [
    "Real",
    "Size",
    "Symbolic",
    "Text",
    "always_at_most",
    "always_equal",
    "always_multiple",
    "any_symbolic",
    "formula",
    "largest",
    "may_vary",
    "pinned",
    "real",
    "simplified",
    "smallest",
    "unguarded",
]
