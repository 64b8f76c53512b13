"""Cases that a compiler or a driver gets wrong if it is careless, though random data passes."""

from collections.abc import Iterator

import numpy as np

from onnx_wgpu.bench.suites.writing import Entry, Json, entry, listed, tensor

_SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, -2.5, 3e38, -3e38, 1e-30, 65520.0, 2049.0]
#: Their two words differ, and most do not fit a float.
_WIDE = [-4, 2**40 + 1, -(2**62) - 3, 2**32 - 1, -1, 2**53 + 1, 7, -(2**31), 2**63 - 1, 0, 2**32, 3]
_ROWS = {"axes": [1]}


def entries() -> Iterator[Entry]:
    for family in (_ties, _large_means, _special_floats, _wide_integers, _signs):
        yield from family()


def _shaped(spec: Json, *shape: int) -> Json:
    return {**spec, "shape": list(shape)}


def _ties() -> Iterator[Entry]:
    """Every halfway point with its two neighbours, which a loose division moves across it."""
    for dtype in ("float32", "float16"):
        scales = np.random.default_rng(0).uniform(0.01, 3, 8).astype(dtype)
        halves = (np.arange(-128.5, 128) * scales[:, None]).astype(dtype)
        near = np.hstack([halves, np.nextafter(halves, -999), np.nextafter(halves, 999)])
        inputs = {
            "x": _shaped(listed(near.ravel().tolist(), dtype), *near.shape),
            "y_scale": listed(scales.tolist(), dtype),
        }
        y = tensor(near.shape, "int8")
        yield entry("QuantizeLinear", f"ties-{dtype}", inputs, {"y": y}, {"axis": 0})
    x = listed([1 + k / 2048 for k in range(16)] + _SPECIAL + [2.0**-25, 3 * 2.0**-25], "float32")
    yield entry("Cast", "ties-to-float16", {"x": x}, {"y": tensor(x["shape"], "float16")})
    x = listed([k / 2 for k in range(-9, 10)], "float32")
    yield entry("Round", "ties", {"x": x}, {"y": tensor(x["shape"])})
    x, y = tensor([3, 9001], dist="linearMod", step=7, mod=50), tensor([3, 1], "int64")
    yield entry("ArgMin", "last-of-ties", {"x": x}, {"y": y}, {"axis": 1, "select_last_index": 1})


def _large_means() -> Iterator[Entry]:
    """Fast math undoes the centring, and the spread is then lost in rounding."""
    for name, shape, fill in (
        ("large-mean", [5, 1001], {"dist": "normal", "offset": 1e6}),
        ("large-mean-long", [2, 70_001], {"dist": "normal", "offset": 1e6}),
        ("large-mean-mailed", [3, 200_001], {"dist": "normal", "offset": 1e6}),
        ("constant", [5, 1001], {"value": 12345.678}),
    ):
        inputs, y = {"x": tensor(shape, **fill)}, tensor(shape)
        yield entry("MeanVarianceNormalization", name, inputs, {"y": y}, {"axes": [1]})
    x = listed([3e30, 4e30, 3e-30, 4e-30, 0, 0], "float32")
    y = tensor([3, 1], relTolerance=1e-5)
    yield entry("ReduceL2", "squares-out-of-range", {"x": _shaped(x, 3, 2)}, {"y": y}, _ROWS)


def _special_floats() -> Iterator[Entry]:
    x = listed(_SPECIAL, "float32")
    y, rows = tensor(x["shape"]), _shaped(listed(_SPECIAL[::-1], "float32"), 2, 6)
    for op in ("IsNaN", "IsInf"):
        yield entry(op, "special", {"x": x}, {"y": tensor(x["shape"], "bool")})
    for op in ("Relu", "Tanh", "Sigmoid", "Asinh"):
        yield entry(op, "special", {"x": x}, {"y": y})
    pairs = {"a": _shaped(x, 12, 1), "b": x}
    yield entry("Max", "special", pairs, {"y": tensor([12, 12])})
    yield entry("LessOrEqual", "special", pairs, {"y": tensor([12, 12], "bool")})
    yield entry("ReduceMax", "special", {"x": rows}, {"y": tensor([2, 1])}, _ROWS)
    yield entry("ArgMax", "special", {"x": rows}, {"y": tensor([2, 1], "int64")}, {"axis": 1})
    inputs = {"x": x, "y_scale": tensor([], value=0.5)}
    yield entry("QuantizeLinear", "special", inputs, {"y": tensor(x["shape"], "int8")})
    masked = listed([-np.inf, 1, -3.4028234e38, 2, 1000], "float32")
    yield entry("Softmax", "masks", {"x": masked}, {"y": tensor([5])})


def _wide_integers() -> Iterator[Entry]:
    x = listed(_WIDE)
    matrix, y = _shaped(x, 3, 4), tensor([12], "int64")
    yield entry("Transpose", "int64", {"x": matrix}, {"y": _shaped(y, 4, 3)})
    places = listed([-1, 2, -12, 5, 8])
    yield entry("Gather", "int64", {"data": x, "indices": places}, {"y": _shaped(y, 5)})
    inputs = {"data": x, "indices": places, "updates": listed(_WIDE[:5])}
    yield entry("ScatterElements", "int64", inputs, {"y": y})
    pairs = {"a": _shaped(x, 12, 1), "b": listed([3, -5, 2**33 + 1])}
    for op in ("Add", "Mul", "Mod"):
        yield entry(op, "int64", pairs, {"y": _shaped(y, 12, 3)})
    yield entry("ArgMax", "int64", {"x": matrix}, {"y": _shaped(y, 3, 1)}, {"axis": 1})
    yield entry("Cast", "int64-to-float32", {"x": x}, {"y": tensor([12])})


def _signs() -> Iterator[Entry]:
    """Drivers differ on the remainder, and on the power, of a negative number."""
    pairs = {"a": tensor([40, 1], "int32", min=-99, max=99), "b": listed([3, -7, 16], "int32")}
    for fmod in (0, 1):
        y = tensor([40, 3], "int32")
        yield entry("Mod", f"negative-fmod{fmod}", pairs, {"y": y}, {"fmod": fmod})
    for mode in ("wrap", "reflect"):
        inputs = {"x": tensor([5, 7]), "pads": listed([3, 6, 2, 1])}
        yield entry("Pad", mode, inputs, {"y": tensor([10, 14])}, {"mode": mode})
    inputs = {"x": tensor([9, 1], min=-3, max=-1), "y": listed([-3, -2, 0, 1, 2, 5], "float32")}
    yield entry("Pow", "negative-base", inputs, {"z": tensor([9, 6])})
