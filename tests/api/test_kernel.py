"""`ow.kernel`: what the frame promises, and what it says of mistakes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onnx_wgpu as ow
from onnx_wgpu.kernels.custom.workgroup_memory import least_workgroup_bytes

X = np.arange(1, 11, dtype=np.float32)
COPY = "fn run(i: u32) { y_store(i, x_at(i)); }"


def run(wgsl, x=X, dtype=None, tunables=None, **call):
    call = {"outputs": [(x.shape, dtype or x.dtype)], "threads": x.size, **call}
    return ow.kernel(wgsl, ["x"], ["y"], tunables)(x, **call)[0]


def test_parameters_and_sizes_cost_no_trace_or_shader(device):
    shifted = ow.kernel(
        "fn run(i: u32) { y_store(i, p.scale * x_at(u32(i32(i) + p.shift)) + f32(p.groups)); }",
        inputs=["x"],
        outputs=["y"],
    )
    before = device.executor.pipelines.compiled
    for x, scale in (X, 2.0), (X[:7], 0.5), (np.tile(X, 99), -1.0):
        params = {"scale": scale, "shift": np.int32(-1), "groups": x.size, "unused": 1}
        (y,) = shifted(x, outputs=[(x.shape, x.dtype)], threads=x.size, params=params)
        assert_array_equal(y, scale * np.float32([0, *x[:-1]]) + x.size)
    assert (shifted._compiled.stats.traces, device.executor.pipelines.compiled) == (1, before + 1)
    assert repr(pickle.loads(pickle.dumps(shifted))) == repr(shifted)


def test_any_formatting_and_any_names():
    """Its `round` and `is_nan` are its own, though what is fused around it calls those names."""
    wgsl = """\r
        /* {{ 1 + 1 }} {% if %} /* nested, with fn main() { */ @compute */
            struct Pair { scale: f32, x: f32, }   alias Number = f32;
        const scale = 2.0;  // }
        fn
          round(v: Number)
        -> Number { return v + 100.0; } fn is_nan(v: f32) -> bool { return true; }
        fn main(p: Pair) -> f32 { return p.scale * p.x; }
        fn run(i : u32) {
            var sum = p
              .first;
            { let p = vec2(p.first, 1.0); sum += p.y; }
            for (var p = vec2(0.0); p.x < 1.0; p.x += 1.0) { sum += p.y; }
            y_store(i, round(main(Pair(scale, x_at(i)))) + sum + p.first);
    }"""

    @ow.compile
    def around(x):
        y = run(wgsl, ow.ops.round(x), params={"first": 0.25})
        return ow.ops.where(ow.ops.is_nan(y), 0.0, y)

    assert_array_equal(around(X + 0.25), 2 * X + 101.5)


def test_its_neighbours_fuse_into_it():
    @ow.compile
    def around(x, bias):
        return (run(COPY, x[::-1].astype(np.float32) * 2) + bias).astype(np.float16)

    for x in X, np.tile(X, 3):
        assert_array_equal(around(x.astype(np.uint8), x), x[::-1] * 2 + x)
    assert (around.stats.traces, around.stats.dispatches) == (1, 2)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "bool"])
def test_out_of_range_it_reads_zeros_and_writes_nothing(any_device, dtype):
    wild = ow.kernel(
        """fn run(i: u32) {
          y_store(i, x_at(i + 8u));
          z_store_quad(i, x_quad(i + 2u));
          y_store(i + p.y_size, x_at(0u));
          y_store(0xffffffffu - i, x_at(0u));
          z_store_quad(0x40000000u + i, x_quad(0u));
          z_store_quad(i + 3u, x_quad(0x40000000u));
        }""",
        ["x"],
        ["y", "z"],
    )
    # The view's neighbours in memory are not zeros.
    whole = ow.asarray(np.arange(1, 101).astype(dtype), device=any_device)
    call = ow.compile(lambda x: wild(x[:10], outputs=[([10], dtype)] * 2, threads=300))
    for result in call(whole):
        assert_array_equal(result, np.array([9, 10] + [0] * 8).astype(dtype), strict=True)
    assert_array_equal(whole, np.arange(1, 101).astype(dtype))


def test_a_narrow_integer_wraps_whether_or_not_its_store_is_fused():
    def widened(x):
        return run("fn run(i: u32) { y_store(i, 250u + i); }", x, np.uint8).astype(np.int32)

    for function in widened, ow.compile(widened):
        assert_array_equal(function(X), (250 + np.arange(10)) % 256)


def test_workgroup_memory_and_tunables():
    reversing = """
        var<workgroup> tile: array<f32, WORKGROUP_SIZE * ITEMS>;
        fn run(group: u32, thread: u32) {
          let first = group * WORKGROUP_SIZE * ITEMS;
          for (var k = 0u; k < ITEMS; k++) { tile[thread * ITEMS + k] = x_at(first + thread * ITEMS + k); }
          workgroupBarrier();
          for (var k = thread * ITEMS; k < (thread + 1u) * ITEMS; k++) {
            y_store(first + k, tile[WORKGROUP_SIZE * ITEMS - 1u - k]);
          }
        }"""  # noqa: E501
    x, tunables = np.arange(24, dtype=np.float32), {"WORKGROUP_SIZE": [4, 8], "ITEMS": [3, 1]}
    y = run(reversing, x, tunables=tunables, threads=lambda ITEMS: x.size // ITEMS)
    assert_array_equal(y, x.reshape(2, 12)[:, ::-1].reshape(-1))


def test_subgroups(device, baseline_device):
    wgsl = """enable subgroups;
        fn run(group: u32, thread: u32, size: u32) { y_store(thread, subgroupAdd(1.0) / f32(size)); }
    """  # noqa: E501
    with pytest.raises(ow.UnsupportedError, match="uses subgroups"):
        run(wgsl, ow.asarray(X, device=baseline_device))
    if not device.executor.capabilities.subgroups:
        pytest.skip("the adapter has no subgroups")
    assert run(wgsl).tolist() == [1] * 10


def test_empty_tensors_and_no_inputs():
    assert run(COPY, X[:0]).shape == (0,)
    assert run(COPY, X[:0], outputs=[([2], "float32")], threads=2).tolist() == [0, 0]
    counting = ow.kernel("fn run(i: u32) { y_store(i, vec2(i, 1u)); }", [], ["y"])
    assert counting(outputs=[([2], np.int64)], threads=2)[0].tolist() == [2**32, 2**32 + 1]


@pytest.mark.parametrize(
    "line",
    [
        "y_store(i, x_at(i)) y_store(i, 0.0);",
        "y_store(i, missing(i));",
        "y_store(i, y_at(i));",
        "y_store(i, i);",
        "y_store(i, x_at(i) * i);",
        "y_store(i, x_at(i, i));",
        "workgroupBarrier(); y_store(i, 0.0);",
    ],
)
def test_a_compile_error_points_at_the_line(line):
    with pytest.raises(ow.InvalidArgumentError) as caught:
        run(f"/* two\nlines */ fn run(i: u32) {{\n  let unused = 1;\n  {line}\n}}")
    problem, quoted = str(caught.value).splitlines()
    assert "at test_kernel.py:" in problem
    assert ", line 4 of its WGSL: " in problem
    assert "ow_" not in problem
    assert quoted.strip() == line
    assert_array_equal(run(COPY), X)


@pytest.mark.parametrize(
    ("wgsl", "call", "words"),
    [
        ("fn main() { y_store(0u, 0.0); }", {}, "must define `fn run"),
        ("fn run(i: i32) { y_store(0u, 0.0); }", {}, "line 1 .* must be `fn run"),
        ("fn run(i: u32) { }", {}, "never calls y_store"),
        ("fn run(i: u32) {\n if true { y_store(i, 0.0); }", {}, "line 1 .* never closed"),
        (f"{COPY}\n/* /* */", {}, "line 2 .* comment is never closed"),
        (f"@compute @workgroup_size(1) {COPY}", {}, "entry point and the bindings are supplied"),
        (f"enable f16; {COPY}", {}, "only directive"),
        (f"const WORKGROUP_SIZE = 4u; {COPY}", {}, "`WORKGROUP_SIZE` is supplied"),
        (f"var<workgroup> a: array<vec4f, 64 * WORKGROUP_SIZE>; {COPY}", {}, "262144 bytes"),
        ("fn run(i: u32) { y_store(i, p.a); }", {}, "reads p.a, which is not in params"),
        ("fn run(i: u32) { y_store(p.a, 0.0); }", {"params": {"a": -1}}, "no u32.*np.int32"),
        ("fn run(i: u32) { y_store(i, p.a); }", {"params": {"a": X}}, "ndarray, not a number"),
        (COPY, {"params": {"x_size": 1}}, "p.x_size is supplied"),
        (COPY, {"threads": 0}, "threads must be from 1"),
        (COPY, {"threads": (2, 5)}, "one whole number"),
        (COPY, {"threads": lambda TILE: 1}, "TILE, which is not a tunable"),
        (COPY, {"outputs": (X.shape, X.dtype)}, r"a \(shape, dtype\) for each of \['y'\]"),
        (COPY, {"outputs": [([-1], X.dtype)]}, "negative size"),
        (COPY, {"x": X.astype(np.float64)}, "x is float64"),
        (COPY, {"tunables": {"WORKGROUP_SIZE": 64}}, "needs a list"),
        (COPY, {"tunables": {"WORKGROUP_SIZE": [1 << 20]}}, "workgroups have at most"),
        (COPY, {"tunables": {"{{ A }}": [1]}}, "is not a name"),
        (COPY, {"tunables": {"x_at": [1]}}, "two things named x_at"),
    ],
)
def test_mistakes(wgsl, call, words):
    with pytest.raises(ow.Error, match=words):
        run(wgsl, **call)


@pytest.mark.parametrize(
    ("declarations", "nbytes"),
    [
        ("var<workgroup> a: array<array<f32, 0x10u>, (3 + 1) * 2,>; var<workgroup> b: u32;", 516),
        ("const N: u32 = 8u / 2u; alias T = vec2<f32>; var<workgroup> a: array<T, N>;", 32),
        ("struct S { a: array<u32, 3>, b: mat2x2f, } var<workgroup> s: array<S, 2>;", 56),
        ("const N = N; var<workgroup> a: array<f32, N>; var<workgroup> b: array<f32, f(2)>;", 0),
    ],
)
def test_workgroup_memory_is_counted(declarations, nbytes):
    assert least_workgroup_bytes(declarations) == nbytes
