"""Seeded awkward shapes for the five core operators, to find a planner's cliffs."""

import itertools
import math
from collections.abc import Callable, Iterator
from random import Random

from onnx_wgpu.bench.suites.writing import Entry, Json, entry, label, listed, reduced, tensor
from onnx_wgpu.core.dtypes import as_dtype

CASES_PER_OPERATOR = 200
SMALLEST, LARGEST = 1 << 20, 256 << 20
#: One letter an axis: `r` is reduced (or repeated), `k` is kept.
_PATTERNS = ("kr", "rk", "krk", "r", "rkr", "kr", "rk", "krkr", "rkrk")
_ONE_AXIS = ("kr", "rk", "krk", "r", "kr", "rk", "krk")


def entries(seed: str = "") -> Iterator[Entry]:
    """Another seed gives shapes that nothing was tuned on."""
    for make in (_arg_min, _normalization, _quantization, _reduce_l2, _tile):
        yield from _sized_cases(make, seed)


def _sized_cases(make: Callable[[Random, float], Entry], seed: str) -> Iterator[Entry]:
    """Sizes are evenly spaced in the logarithm, so any even sample covers the range too."""
    rng = Random(make.__name__ + seed)
    names = set()
    for step in range(CASES_PER_OPERATOR):
        target = SMALLEST * (LARGEST / SMALLEST) ** ((step + 0.5) / CASES_PER_OPERATOR)
        while True:
            op, case = make(rng, target)
            specs = (*case["inputs"].values(), *case["outputs"].values())
            size = sum(as_dtype(t["dtype"]).nbytes(math.prod(t["shape"])) for t in specs)
            near = max(SMALLEST, target / 1.5) <= size <= min(LARGEST, target * 1.5)
            if near and case["name"] not in names:
                break
        names.add(case["name"])
        yield op, case


def _next_prime(start: int) -> int:
    candidates = itertools.count(max(2, start))
    return next(n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))


def _awkward(rng: Random, size: float) -> int:
    """A prime, a power of two, a neighbour of one, or a round number, near `size`."""
    power = 1 << round(math.log2(max(2, size)))
    rounded = max(4, round(size / 4) * 4)
    return max(2, rng.choice([_next_prime(round(size)), power - 1, power, power + 1, rounded]))


def _shape(rng: Random, rank: int, count: float) -> list[int]:
    cuts = [0.0, *sorted(rng.random() for _ in range(rank - 1)), 1.0]
    shares = [after - before for before, after in itertools.pairwise(cuts)]
    sizes = [1] * rank
    for axis in sorted(range(rank), key=shares.__getitem__):
        largest = shares[axis] == max(shares)
        sizes[axis] = _awkward(rng, count / math.prod(sizes) if largest else count ** shares[axis])
    return sizes


def _input(rng: Random, pattern: str, dtype: str, nbytes: float) -> tuple[Json, list[int], str]:
    """A tensor, the axes that the pattern marks, and a name for both."""
    shape = _shape(rng, len(pattern), nbytes * 8 / as_dtype(dtype).bits)
    axes = [axis for axis, kind in enumerate(pattern) if kind == "r"]
    return tensor(shape, dtype), axes, f"{pattern}-{label(shape)}-{dtype}"


def _arg_min(rng: Random, target: float) -> Entry:
    dtype = rng.choice(["float32"] * 3 + ["float16", "bfloat16", "uint8", "int32", "int64"])
    x, axes, name = _input(rng, rng.choice(_ONE_AXIS), dtype, target)
    y = tensor(reduced(x["shape"], axes), "uint32")
    return entry("ArgMin", name, {"x": x}, {"y": y}, {"axis": axes[0], "keepdims": 0})


def _reduce_l2(rng: Random, target: float) -> Entry:
    dtype = rng.choice(["float32"] * 4 + ["float16", "bfloat16", "int32", "int64"])
    x, axes, name = _input(rng, rng.choice(_PATTERNS), dtype, target)
    if dtype == "float16":  # keeps the norm of a hundred million values within the type
        x |= {"dist": "uniform", "scale": 1, "offset": -0.5}
    y = tensor(reduced(x["shape"], axes), dtype)
    return entry("ReduceL2", name, {"x": x}, {"y": y}, {"axes": axes, "keepdims": 0})


def _normalization(rng: Random, target: float) -> Entry:
    dtype = rng.choice(["float32"] * 3 + ["float16", "bfloat16"])
    x, axes, name = _input(rng, rng.choice(_PATTERNS), dtype, target / 2)
    return entry("MeanVarianceNormalization", name, {"x": x}, {"y": x}, {"axes": axes})


def _quantization(rng: Random, target: float) -> Entry:
    dtype = rng.choice(["float32"] * 3 + ["float16", "bfloat16"])
    result = rng.choice(["uint8", "int8", "uint8", "int16", "int4", "float8_e4m3fn"])
    share = as_dtype(dtype).bits / (as_dtype(dtype).bits + as_dtype(result).bits)
    x, (axis,), name = _input(rng, rng.choice(_ONE_AXIS), dtype, target * share)
    mode, shape = rng.choice(["tensor", "axis", "axis", "block", "block"]), x["shape"]
    attrs = {"axis": axis}
    grid = [] if mode == "tensor" else [shape[axis]]
    if mode == "block":
        size = attrs["block_size"] = min(shape[axis], rng.choice([16, 32, 33, 128]))
        grid = [-(-n // size) if a == axis else n for a, n in enumerate(shape)]
        mode += str(size)
    highest_zero = 1 if as_dtype(result).is_float else 4
    inputs = {
        "x": x,
        "y_scale": tensor(grid, dtype, dist="uniform", scale=0.02, offset=0.01),
        "y_zero_point": tensor(grid, result, dist="randint", min=0, max=highest_zero),
    }
    y = tensor(shape, result)
    return entry("QuantizeLinear", f"{mode}-{name}-{result}", inputs, {"y": y}, attrs)


def _tile(rng: Random, target: float) -> Entry:
    dtype = rng.choice(["float32"] * 3 + ["float16", "uint8", "int64"])
    pattern = rng.choice((*_PATTERNS, "rr"))
    repeats = [rng.choice([2, 3, 4, 7, 16, 61]) if kind == "r" else 1 for kind in pattern]
    x, _, name = _input(rng, pattern, dtype, target / (1 + math.prod(repeats)))
    y = tensor([size * n for size, n in zip(x["shape"], repeats, strict=True)], dtype)
    inputs = {"input": x, "repeats": listed(repeats)}
    return entry("Tile", f"{name}-by-{label(repeats)}", inputs, {"output": y})
