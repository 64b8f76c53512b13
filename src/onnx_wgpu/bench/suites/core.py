"""57 workloads for five operators. Shapes, types, fills and metrics follow the benchmarks of
Hugging Face's `webgpu-kernels` collection, so that times can be compared with theirs."""

from collections.abc import Iterator
from typing import Any

from onnx_wgpu.bench.suites.writing import (
    Entry,
    Json,
    Shape,
    bytes_of,
    entry,
    label,
    listed,
    normal,
    reduced,
    tensor,
)

HALF = "float16"


def entries() -> Iterator[Entry]:
    yield from _arg_min()
    yield from _normalization()
    yield from _quantization()
    yield from _reduce_l2()
    yield from _tile()


def _named(what: str, x: Json) -> str:
    kind = "" if x["dtype"] == "float32" else f"-{x['dtype']}"
    return f"{what}-{label(x['shape'])}{kind}"


def _arg_min() -> Iterator[Entry]:
    def case(what: str, x: Json, axis: int, tags: str = "smoke") -> Entry:
        y, attrs = tensor(reduced(x["shape"], [axis]), "uint32"), {"axis": axis, "keepdims": 0}
        read = bytes_of("x", x)
        return entry(
            "ArgMin", _named(what, x), {"x": x}, {"y": y}, attrs, tags=tags, bandwidth=read
        )

    yield case("columns", normal([1024, 512], 977, 1), 0, "smoke primary")
    yield case("rows", tensor([1024, 768]), 1, "unmetered")
    yield case("columns", normal([65536, 512], 211, 0.2), 0, "smoke primary")
    yield case("rows", normal([4096, 4096], 117, 0.2), 1, "smoke primary")
    yield case("odd-rows", normal([4096, 4095], 419, 0.2), 1)
    # One row, as in picking a token: it has to be split to occupy the device.
    yield case("one-row", normal([1, 50257], 743, 1), 1)
    yield case("rows", normal([1024, 768], 523, 0.2, HALF), 1)
    yield case("columns", normal([32, 512], 631, 0.2), 0)
    byte_rows = tensor([2048, 4096], "uint8", dist="uniform", seed=743, min=0, max=255)
    yield case("rows", byte_rows, 1, "stress")
    # Eight outputs: a thread for each would leave the device idle.
    yield case("narrow", normal([131072, 8], 827, 1), 0, "smoke primary")


def _normalization() -> Iterator[Entry]:
    def case(what: str, x: Json, axes: list[int], tags: str = "smoke") -> Entry:
        return entry(
            "MeanVarianceNormalization",
            _named(what, x),
            {"x": x},
            {"y": tensor(x["shape"], x["dtype"])},
            {"axes": axes},
            tags=tags,
            bandwidth=f"3 * {bytes_of('x', x)}",  # declared as two reads and a write
        )

    per_channel, everything = [0, 2, 3], [0, 1, 2, 3]
    yield case("channels", tensor([1, 32, 32, 32]), per_channel)
    yield case("channels", tensor([8, 64, 128, 128]), per_channel)
    yield case("planes", tensor([16, 64, 64, 64]), [2, 3])
    yield case("channels", normal([8, 64, 128, 128], 900, 0.5, HALF), per_channel, "smoke primary")
    yield case("whole", normal([1, 1, 256, 256], 906, 0.5, HALF), everything)
    yield case("channels", normal([8, 64, 128, 130], 901, 0.5), per_channel)
    # Each group is strided: its members lie a whole plane apart.
    yield case("pixels", normal([8, 64, 128, 128], 902, 0.5), [1])
    yield case("pixels", normal([8, 65, 128, 128], 905, 0.5), [1], "stress")
    yield case("rows", normal([8, 4096, 1024], 903, 0.5), [2], "stress")
    yield case("one-row", normal([1, 1, 768], 904, 0.5), [2])
    yield case("whole", normal([64, 64, 64, 15], 950, 0.5), everything, "stress")
    # Two close values have a tiny spread, which magnifies any error in their mean.
    yield case("pairs", normal([4194304, 1, 2], 951, 0.5), [2], "stress")


def _quantization() -> Iterator[Entry]:
    def signal(*shape: int) -> Json:
        return tensor(shape, dist="fillFloat32", sinStep=0.013, cosStep=0.017, scale=3.0)

    def flat(*shape: int) -> Json:
        return tensor(shape, HALF, dist="constant", value=1.25)

    def scales(shape: Shape, dtype: str = "float32", swing: float = 0.01) -> Json:
        steps = {"sinStep": 0.07, "cosStep": 0.05}
        return tensor(shape, dtype, dist="fillFloat32", scale=swing, offset=0.02, **steps)

    def middle(*shape: int) -> Json:
        return tensor(shape, "uint8", dist="constant", value=128)

    def case(
        what: str, x: Json, scale: Json, zero: Json | None, tags: str = "smoke", **attrs: Any
    ) -> Entry:
        inputs = {"x": x, "y_scale": scale} | ({"y_zero_point": zero} if zero else {})
        y = tensor(x["shape"], zero["dtype"] if zero else "uint8")
        name = _named(what if zero else f"{what}-no-zero", x)
        # Only the case with random zero points counts its parameters as traffic.
        moved = None if zero and "seed" in zero else f"{bytes_of('x', x)} + {bytes_of('y', y)}"
        return entry("QuantizeLinear", name, inputs, {"y": y}, attrs, tags=tags, bandwidth=moved)

    step, zero = listed([0.02], "float32"), listed([128], "uint8")
    yield case("tensor", signal(1024, 1024), step, zero, "smoke primary")
    yield case("tensor", signal(1024, 1024), step, None)
    # Three values past a whole number of output words.
    yield case("signed", signal(1048579), step, listed([0], "int8"))
    yield case("tensor", signal(1048579), step, None)
    yield case("tensor", flat(1024, 1024), listed([0.02], HALF), zero)
    blocks: Json = {"axis": 1, "block_size": 32}
    square = signal(4096, 4096)
    yield case("blocks", square, scales([4096, 128]), middle(4096, 128), "smoke primary", **blocks)
    yield case("tensor", square, step, zero)
    # With rows of 2049, an output word can straddle two scales.
    yield case("rows", signal(512, 2049), scales([512]), middle(512), axis=0)
    yield case("rows", signal(512, 2048), scales([512]), middle(512), axis=0)
    yield case("rows", flat(512, 2048), scales([512], HALF), middle(512), axis=0)
    # Every lane has its own scale.
    yield case("columns", signal(2048, 2048), scales([2048]), middle(2048), "stress", axis=1)
    yield case("columns", signal(2048, 2048), scales([2048]), None, "stress", axis=1)
    volume, grid = signal(4, 512, 32, 64), scales([4, 16, 32, 64], swing=0.005)
    zeros = tensor(grid["shape"], "uint8", dist="randint", seed=204, min=96, max=160)
    yield case("blocks", volume, grid, None, "stress primary", **blocks)
    yield case("blocks", volume, grid, zeros, "stress primary", **blocks)


def _reduce_l2() -> Iterator[Entry]:
    def case(what: str, x: Json, axes: list[int], tags: str = "smoke", keep: int = 0) -> Entry:
        y = tensor(reduced(x["shape"], axes or range(len(x["shape"])), keep), x["dtype"])
        attrs = {"keepdims": keep, **({"axes": axes} if axes else {})}
        name, read = _named(what, x), bytes_of("x", x)
        return entry("ReduceL2", name, {"x": x}, {"y": y}, attrs, tags=tags, bandwidth=read)

    yield case("rows", tensor([1024, 1024]), [1], "unmetered")
    yield case("columns", normal([1024, 512], 118, 0.2), [0], "smoke primary")
    yield case("rows", normal([4096, 4096], 117, 0.2), [1], "smoke primary")
    yield case("columns", normal([65536, 512], 311, 0.2), [0], "smoke primary")
    yield case("columns", normal([16384, 1024], 312, 0.2), [0], "smoke primary")
    yield case("odd-rows", normal([4096, 4095], 421, 0.2), [1])
    yield case("middle", normal([16, 512, 28, 28], 422, 0.2), [1])
    # 192 MiB: more than WebGPU lets one binding hold by default.
    yield case("middle", normal([64, 1024, 768], 423, 0.2), [1])
    yield case("whole", normal([1001, 1001, 1], 401, 1), [], "stress")
    integers = tensor([4096, 1024], "int32", dist="randint", seed=402, min=-50, max=50)
    yield case("rows", integers, [1], "stress")
    # Both are 128 long rows once neighbouring axes are merged.
    yield case("planes", normal([128, 256, 256], 305, 0.2), [1, 2], "stress primary", keep=1)
    yield case("planes", normal([2, 64, 256, 256], 304, 0.2), [2, 3], "stress primary", keep=1)
    yield case("narrow", normal([131072, 15], 403, 0.1), [0], "stress primary")


def _tile() -> Iterator[Entry]:
    def case(what: str, x: Json, repeats: list[int], tags: str, passes: int = 2) -> Entry:
        y = tensor([size * n for size, n in zip(x["shape"], repeats, strict=True)], x["dtype"])
        inputs = {"input": x, "repeats": listed(repeats, "uint32")}
        moved = f"{passes} * {bytes_of('output', y)}"
        return entry("Tile", _named(what, x), inputs, {"output": y}, tags=tags, bandwidth=moved)

    yield case("batch", normal([8, 512, 1024], 878, 1), [4, 1, 1], "smoke primary")
    yield case("batch", tensor([1, 128, 64]), [4, 1, 1], "unmetered")
    yield case("splat", tensor([1], dist="constant", value=1), [1048576], "edge", passes=1)
    yield case("every-axis", normal([1, 8, 1, 8, 1], 877, 1), [4] * 5, "edge", passes=1)
    yield case("batch", normal([8, 512, 1024], 879, 1, HALF), [4, 1, 1], "edge")
    # The rows are odd, but what repeats is one aligned run.
    yield case("batch", normal([8, 512, 1023], 880, 1), [4, 1, 1], "edge")
    yield case("rows", normal([16, 2048], 881, 1), [1, 4], "edge")
    yield case("rows", normal([4, 4, 4, 4, 4, 64], 5301, 1), [1, 1, 1, 1, 1, 2], "stress")
