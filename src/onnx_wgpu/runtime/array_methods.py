"""NumPy's operators and methods, for Tensors.

What they mean is said in `operators/arrays`, which stands on the runtime. It is imported on first
use, so a program that only runs models never pays for it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from onnx_wgpu.core.shapes import Shape

Axes = int | Sequence[int] | None
#: The ufuncs through which an array's operators reach a Tensor on their right.
_OF_OPERATORS: set[np.ufunc] = set()


@cache
def _meanings(name: str) -> Any:
    return import_module(f"onnx_wgpu.operators.arrays.{name}")


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        return _meanings("elementwise").binary(
            ufunc, *(other, self) if reflected else (self, other)
        )

    _OF_OPERATORS.add(ufunc)
    return method


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: _meanings("elementwise").compiled(ufunc)(self)


class ArrayMethods:
    """All of them run on the GPU, and none waits for it."""

    __slots__ = ()
    shape: Shape

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __pow__, __rpow__ = _both_ways(np.power)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array + tensor` comes this way. NumPy's other functions get a copy on the host."""
        if ufunc in _OF_OPERATORS and method == "__call__" and not options:
            return _meanings("elementwise").binary(ufunc, *inputs)
        if any(isinstance(target, ArrayMethods) for target in options.get("out", ())):
            raise TypeError("a Tensor is immutable, so it cannot be `out`")

        def on_host(given: Any) -> Any:
            return np.asarray(given) if isinstance(given, ArrayMethods) else given

        options = {name: on_host(option) for name, option in options.items()}
        return getattr(ufunc, method)(*map(on_host, inputs), **options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        """By integers, slices, `...` and None."""
        return self._by("views", "indexed", index)

    @property
    def T(self) -> Self:
        """With its axes reversed."""
        return self._by("views", "transposed")

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """One size may be -1."""
        return self._by("views", "reshaped", shape)

    def astype(self, dtype: DTypeLike) -> Self:
        """As `ow.ops.cast`."""
        return self._by("elementwise", "converted", dtype)

    def sum(self, axis: Axes = None, *, keepdims: bool = False, **unset: None) -> Self:
        """Integers are summed in 64 bits."""
        return self._by("reductions", "reduced", "sum", axis, keepdims, unset)

    def mean(self, axis: Axes = None, *, keepdims: bool = False, **unset: None) -> Self:
        """That of integers is a float32."""
        return self._by("reductions", "reduced", "mean", axis, keepdims, unset)

    def max(self, axis: Axes = None, *, keepdims: bool = False, **unset: None) -> Self:
        """NaN wins."""
        return self._by("reductions", "reduced", "max", axis, keepdims, unset)

    def min(self, axis: Axes = None, *, keepdims: bool = False, **unset: None) -> Self:
        """NaN wins."""
        return self._by("reductions", "reduced", "min", axis, keepdims, unset)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, **unset: None) -> Self:
        """The first index of the largest element; with no axis, in the flattened Tensor."""
        return self._by("reductions", "reduced", "argmax", axis, keepdims, unset)

    def _by(self, module: str, function: str, *arguments: Any) -> Self:
        result: Self = getattr(_meanings(module), function)(self, *arguments)
        return result
