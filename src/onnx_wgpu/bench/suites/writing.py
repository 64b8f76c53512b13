"""Shorthand for the JSON of a case."""

from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]
#: An operator's name and one case of it.
Entry = tuple[str, Json]
Shape = Sequence[int]


def tensor(shape: Shape, dtype: str = "float32", **fill: Any) -> Json:
    return {"dtype": dtype, "shape": list(shape), **fill}


def normal(shape: Shape, seed: int, scale: float, dtype: str = "float32") -> Json:
    return tensor(shape, dtype, dist="normal", seed=seed, scale=scale)


def listed(values: Sequence[float], dtype: str = "int64") -> Json:
    return tensor([len(values)], dtype, dist="values", values=list(values))


def label(shape: Shape) -> str:
    return "x".join(map(str, shape))


def reduced(shape: Shape, axes: Sequence[int], keepdims: int = 0) -> list[int]:
    return [1 if a in axes else size for a, size in enumerate(shape) if keepdims or a not in axes]


def bytes_of(name: str, spec: Json) -> str:
    """The expression for a tensor's size."""
    return f"numel(shapes.{name}) * dtypeBytes('{spec['dtype']}')"


def entry(
    op: str,
    name: str,
    inputs: Mapping[str, Json],
    outputs: Mapping[str, Json],
    attrs: Mapping[str, Any] | None = None,
    *,
    tags: str = "",
    bandwidth: str | None = None,
    operations: int | None = None,
) -> Entry:
    """`tags` holds a preset, `primary`, and `unmetered` for a case that declares no metric.

    The metric is `operations` if given, else `bandwidth`, else the bytes of all the tensors.
    """
    words = tags.split()
    every_tensor = " + ".join(bytes_of(*item) for item in {**inputs, **outputs}.items())
    metric = {"type": "bandwidth", "value": bandwidth or every_tensor}
    if operations:
        metric = {"type": "gflops", "value": str(operations)}
    return op, {
        "name": name,
        "preset": next((word for word in words if word not in ("primary", "unmetered")), None),
        "attrs": dict(attrs or {}),
        "inputs": dict(inputs),
        "outputs": dict(outputs),
        "bench": {
            "primary": "primary" in words,
            "metrics": [] if "unmetered" in words else [metric],
        },
    }
