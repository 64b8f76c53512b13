"""Digests of all that a trace depends on."""

import hashlib
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from onnx_wgpu.compiler.snapshots import NotPlain
from onnx_wgpu.core import IMPORTED_AT
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.plan import Constant

#: Smaller constants count with their contents. Most larger ones only pass through to the GPU.
SMALL_BYTES = 16 << 10
_PACKAGE = Path(__file__).parents[1]
#: Nothing in these folders takes part in a trace.
_BYSTANDERS = {"__pycache__", "bench", "cli", "export", "server"}
_SCALARS = {int, float, str, bytes, bool, type(None)}


class Fingerprint:
    """Of functions of this package with all that they close over, and of records and arrays."""

    def __init__(self, *things: object) -> None:
        #: Every constant among them, by the order in which they were met.
        self.weights: dict[Constant, int] = {}
        #: The numbers of those whose contents do not count.
        self.unread: list[int] = []
        self.digest = hashlib.sha256(repr(self._plain(things)).encode()).hexdigest()

    def _plain(self, item: Any) -> object:
        kind = type(item)
        if kind in _SCALARS:
            return item
        if isinstance(item, tuple | list):
            return [kind.__name__, *[x if type(x) in _SCALARS else self._plain(x) for x in item]]
        if kind is Constant:
            return self._constant(item)
        if kind is DType:
            return (item.name,)
        if isinstance(item, np.ndarray | np.generic) and item.dtype != object:
            return (digest_of(item),)
        if isinstance(item, Mapping):
            return "mapping", self._plain(list(item.items()))
        if is_dataclass(item):
            return kind.__name__, self._plain([getattr(item, each.name) for each in fields(item)])
        if kind is partial:
            return "partial", self._plain((item.func, item.args, item.keywords))
        if kind is FunctionType and item.__module__.startswith(f"{_PACKAGE.name}."):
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


def code_digest() -> str | None:
    """Of this package's files, and the versions of what it computes with on the host.

    None if the files are not what runs: if they have changed since the import, or are not there.
    """
    versions = [each.__version__ for each in (ml_dtypes, np, onnx)]
    digest = hashlib.sha256(repr((versions, sys.version, platform.machine())).encode())
    try:
        for folder, folders, names in os.walk(_PACKAGE):
            folders[:] = sorted(set(folders) - _BYSTANDERS)
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    content, status = file.read(), os.fstat(file.fileno())
                if max(status.st_mtime, status.st_ctime) > IMPORTED_AT:
                    return None
                digest.update(f"{name} {len(content)} ".encode() + content)
    except OSError:
        return None
    return digest.hexdigest() if __file__.endswith(".py") and os.path.isfile(__file__) else None
