"""Digests that are the same in every process, of what a trace or a planner depends on."""

import hashlib
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.expr import Expr
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.symbolic.polynomials import Atom

#: Smaller constants count with their contents. Most larger ones only pass through to the GPU.
SMALL_BYTES = 16 << 10
_SCALARS = {int, float, str, bytes, bool, type(None)}


class NotPlain(Exception):
    """Something is of a type that cannot be written down."""


class Fingerprint:
    """Of functions of this package with all that they close over, and of records and arrays."""

    def __init__(self, *things: object) -> None:
        #: Every constant among them, by the order in which they were met.
        self.weights: dict[Constant, int] = {}
        #: The numbers of those whose contents do not count.
        self.unread: list[int] = []
        #: Formulas and expressions share their parts, which would take exponential time to spell.
        self._shared: dict[object, str] = {}
        self.digest = self.of(things)

    def of(self, thing: object) -> str:
        try:
            return hashlib.sha256(repr(self._plain(thing)).encode()).hexdigest()
        except RecursionError:
            raise NotPlain("it nests too deeply") from None

    def _plain(self, item: Any) -> object:
        kind = type(item)
        if kind in _SCALARS:
            return item
        if isinstance(item, tuple | list):
            return [kind.__name__, *[x if type(x) in _SCALARS else self._plain(x) for x in item]]
        if kind is Constant:
            return self._constant(item)
        if kind is Atom or kind is Expr:
            if item not in self._shared:
                self._shared[item] = self.of(vars(item))
            return kind.__name__, self._shared[item]
        if isinstance(item, type):
            return item.__module__, item.__qualname__
        if kind is DType:
            return (item.name,)
        if isinstance(item, np.ndarray | np.generic) and item.dtype != object:
            return (digest_of(item),)
        if isinstance(item, dict):
            return "mapping", self._plain(list(item.items()))
        if is_dataclass(item):
            return kind.__name__, self._plain([getattr(item, each.name) for each in fields(item)])
        if kind is partial:
            return "partial", self._plain((item.func, item.args, item.keywords))
        if kind is FunctionType and item.__module__.startswith("onnx_wgpu."):
            code, cells = item.__code__, [cell.cell_contents for cell in item.__closure__ or ()]
            given = self._plain((cells, item.__defaults__, item.__kwdefaults__))
            return item.__module__, code.co_qualname, code.co_firstlineno, given
        raise NotPlain(kind.__name__)

    def _constant(self, data: Constant) -> object:
        if data not in self.weights:
            self.weights[data] = number = len(self.weights)
            is_on_host = data.store is None
            if is_on_host and data.nbytes <= SMALL_BYTES:
                return number, data.dtype.name, digest_of(data.array)
            self.unread.append(number)
            return number, data.dtype.name, data.shape, is_on_host
        return (self.weights[data],)


def digest_of(array: Array | np.generic) -> str:
    digest = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
