"""Einsum, as views, sums and batched matrix products."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import contiguous_strides
from onnx_wgpu.operators.linalg.matmul import accumulator, operands_of, product
from onnx_wgpu.operators.reductions.reduce import summable, total
from onnx_wgpu.operators.registry import operator

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """A tensor with a distinct label for each axis. Those of an ellipsis are ".0", ".1", ..."""

    value: Value
    labels: Sequence[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        """The tensor with one axis for each group of labels."""
        order = [[self.labels.index(label) for label in group] for group in groups]
        moved = self.value.permute([axis for group in order for axis in group])
        return moved.reshape([prod(self.value.shape[axis] for axis in group) for group in order])

    def summed(self, keep: Sequence[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in keep]
        if not axes:
            return self
        shape = [size for axis, size in enumerate(self.value.shape) if axis not in axes]
        labels = [label for label in self.labels if label in keep]
        return _Term(total(self.value, axes).reshape(shape), labels)


@operator("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    """Sums of products in Einstein's notation, as `numpy.einsum`. Inputs combine left to right."""
    labels, output = _parse(equation, inputs)
    sizes: dict[str, int] = {}
    for x, own in zip(inputs, labels, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise InvalidArgumentError(f"{label!r} is both {sizes[label]} and {size} long")
    result, *others = (_diagonal(x, own) for x, own in zip(inputs, labels, strict=True))
    for i, term in enumerate(others):
        later = [*output, *(label for other in others[i + 1 :] for label in other.labels)]
        left, right = result.summed([*later, *term.labels]), term.summed([*later, *result.labels])
        result = _product(left, right, later, sizes)
    y = result.summed(output).arranged(*([label] if label in sizes else [] for label in output))
    return y.astype(inputs[0].dtype)


def _parse(equation: str, inputs: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input, and of the output."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise InvalidArgumentError(f"{equation!r} has {len(terms)} terms for {len(inputs)} inputs")
    labels = [
        _labels(term, x.rank - len(term.replace(".", "")))
        for term, x in zip(terms, inputs, strict=True)
    ]
    for term, own, x in zip(terms, labels, inputs, strict=True):
        if len(own) != x.rank:
            raise InvalidArgumentError(f"the term {term!r} does not fit {x}")
    every = [label for own in labels for label in own]
    if not arrow:
        once = (label for label in every if label.isalpha() and every.count(label) == 1)
        right = "..." + "".join(sorted(once))
    output = _labels(right, len({label for label in every if not label.isalpha()}))
    if len(set(output)) != len(output) or not set(output) <= set(every):
        raise InvalidArgumentError(f"the output {right!r} repeats a label, or has one of its own")
    return labels, output


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise InvalidArgumentError(f"the term {term!r} must be letters and at most one '...'")
    dots = [f".{i}" for i in reversed(range(ellipsis_rank))] if match[2] else []
    return [*match[1], *dots, *match[3]]


def _diagonal(x: Value, labels: Sequence[str]) -> _Term:
    """Axes with one label become one. Those of size 1 go, which lets them broadcast."""
    sizes: dict[str, int] = {}
    strides: dict[str, int] = {}
    for label, size, stride in zip(labels, x.shape, contiguous_strides(x.shape), strict=True):
        if sizes.setdefault(label, size) != size:
            raise InvalidArgumentError(f"the diagonal {label!r} of {x} is not square")
        strides[label] = strides.get(label, 0) + stride
    kept = [label for label, size in sizes.items() if size != 1]
    return _Term(x.view([sizes[label] for label in kept], [strides[label] for label in kept]), kept)


def _product(a: _Term, b: _Term, keep: Sequence[str], sizes: Mapping[str, int]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in keep]
    inner = [label for label in a.labels if label in b.labels and label not in keep]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    if not inner or operands_of(left, right) != "halves":
        left, right = summable(left), summable(right)
    labels = [*batch, *rows, *columns]
    sums = product(left, right).astype(accumulator(left)) if inner else left * right
    return _Term(sums.reshape([sizes[label] for label in labels]), labels)
