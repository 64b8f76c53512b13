"""Takes nested arguments or results apart: into tensors, numbers, and an outline of the rest.

An outline is the key of a trace, so it tells apart all that a function might: 1 from 1.0 and from
True, and 0.0 from -0.0.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onnx_wgpu.core.dtypes import INT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import Real, Size

Outline = tuple[Any, ...]
#: Numbers vary from call to call in a positional argument, and elsewhere are constants.
Role = Literal["positional", "keyword", "result"]

TENSOR: Outline = ("tensor",)
_LEAST, _GREATEST = INT64.limits
_PLAIN = (int, str, bytes, type(None), np.dtype)


@dataclass(slots=True)
class Parts:
    #: Tensors, and whatever else `asarray` is to take.
    tensors: list[Any] = field(default_factory=list)
    integers: list[int] = field(default_factory=list)
    reals: list[float] = field(default_factory=list)

    def take(self, item: Any, role: Role) -> Outline:
        kind, varies = type(item), role == "positional"
        if kind is tuple:
            return "items", kind, *[self.take(part, role) for part in item]
        if kind is Size or (varies and kind is int and _LEAST <= item <= _GREATEST):
            self.integers.append(item)
            return ("integer",)
        if kind is Real or (varies and kind is float):
            self.reals.append(item)
            return ("real",)
        if kind is float:
            return "float", item.hex()
        if isinstance(item, np.generic) and not varies:
            return "scalar", item.dtype, item.tobytes()
        if hasattr(kind, "__array__") or (varies and kind is list and _holds_numbers(item)):
            self.tensors.append(item)
            return TENSOR
        if kind is list or (isinstance(item, tuple) and hasattr(kind, "_make")):
            return "items", kind, *[self.take(part, role) for part in item]
        if kind is slice:
            return "slice", *[self.take(part, role) for part in (item.start, item.stop, item.step)]
        if isinstance(item, dict):
            names = self.take(tuple(item), "keyword")
            return "dict", names, self.take(tuple(item.values()), role)
        if role == "result" and not isinstance(item, _PLAIN):
            raise InvalidArgumentError(
                "a compiled function returns Tensors and numbers, alone or in tuples, lists and "
                f"dicts, and not a {kind.__name__}"
            )
        if kind.__hash__ is None:
            raise InvalidArgumentError(
                f"a {kind.__name__} cannot be an argument of a compiled function: it is no array, "
                "and as a constant it would have to be hashable"
            )
        return "same", kind, item


def rebuilt(
    outline: Outline, tensors: Iterable[Any], integers: Iterable[Any], reals: Iterable[Any]
) -> Any:
    """The inverse of `Parts.take`."""
    return _built(
        outline, {"tensor": iter(tensors), "integer": iter(integers), "real": iter(reals)}
    )


def _built(outline: Outline, parts: dict[str, Iterator[Any]]) -> Any:
    match outline:
        case (part,):
            return next(parts[part])
        case "items", kind, *items:
            built = [_built(item, parts) for item in items]
            return kind(built) if kind in (tuple, list) else kind(*built)
        case "dict", names, items:
            return dict(zip(_built(names, parts), _built(items, parts), strict=True))
        case "slice", *bounds:
            return slice(*[_built(bound, parts) for bound in bounds])
        case "float", digits:
            return float.fromhex(digits)
        case "scalar", dtype, data:
            return np.frombuffer(data, dtype)[0]
    return outline[-1]


def _holds_numbers(items: list[Any]) -> bool:
    return bool(items) and all(
        type(x) in (int, float, bool) or (type(x) is list and _holds_numbers(x)) for x in items
    )
