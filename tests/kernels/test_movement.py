"""Transpose, Slice, Concat and Pad move bits, so the data is random bytes and NumPy the oracle."""

import numpy as np
import pytest
from guarded import check, random_array, run, shapes
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow
from onnx_wgpu.runtime.runner import run_once

TYPES = st.sampled_from(["uint8", "float16", "float32", "int64"])


def random_bits(shape, dtype, seed=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def assert_moves(device, op, inputs, attributes, wanted, **tunables):
    (actual,), variant = run(device, op, inputs, attributes, **tunables)
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    assert actual.tobytes() == wanted.tobytes(), variant
    return variant


@given(shapes(), TYPES, st.data())
def test_transpose(any_device, shape, dtype, data):
    x, perm = random_bits(shape, dtype), data.draw(st.permutations(range(len(shape))))
    assert_moves(any_device, "Transpose", [x], {"perm": perm}, x.transpose(perm))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 68, 132), (3, 67, 129), (2, 1025, 3), (2, 17, 600)])
def test_tiles_at_every_alignment(any_device, shape, dtype):
    x = random_bits(shape, dtype)
    wanted = x.transpose(0, 2, 1)
    assert assert_moves(any_device, "Transpose", [x], {"perm": [0, 2, 1]}, wanted) == "transpose"


@pytest.mark.parametrize(("elements", "columns"), [(4096, 64), (4096, 128), (2048, 32)])
def test_large_tiles(baseline_device, elements, columns):
    x = random_bits((1501, 1400), "float32")
    tunables = {"tile_elements": elements, "tile_columns": columns}
    assert assert_moves(baseline_device, "Transpose", [x], {}, x.T, **tunables) == "transpose"


def test_arithmetic_fuses_into_a_transpose(device):
    x, bias = random_array((70, 131), "float16"), random_array((70,), "float16", seed=1)
    tensors = [ow.asarray(array, device=device) for array in (bias, x)]
    traced = run_once(lambda bias, x: [bias - x.permute([1, 0])], tensors, device)
    assert [dispatch.variant for dispatch in traced.runs[0][0].dispatches] == ["transpose"]
    np.testing.assert_array_equal(traced.outputs[0].numpy(), bias - x.T)


@given(shapes(), TYPES, st.data())
def test_slice(any_device, shape, dtype, data):
    x = random_bits(shape, dtype)
    starts = [data.draw(st.integers(-size, size + 1)) for size in shape]
    ends = [data.draw(st.sampled_from([-(2**63), 2**63 - 1, -1, size // 2])) for size in shape]
    steps = [data.draw(st.sampled_from([1, 1, -1, 2, -3])) for _ in shape]
    bounds = [np.array(values) for values in (starts, ends, range(len(shape)), steps)]
    # As in ONNX Runtime, the largest integer is no end at all, backwards too.
    stops = [None if end == 2**63 - 1 else end for end in ends]
    assert_moves(any_device, "Slice", [x, *bounds], {}, x[tuple(map(slice, starts, stops, steps))])


@given(shapes(max_elements=300, max_rank=3), TYPES, st.data())
def test_concat(any_device, shape, dtype, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    lengths = data.draw(st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 33]), min_size=1, max_size=11))
    pieces = [
        random_bits((*shape[:axis], length, *shape[axis + 1 :]), dtype, seed)
        for seed, length in enumerate(lengths)
    ]
    assert_moves(any_device, "Concat", pieces, {"axis": axis}, np.concatenate(pieces, axis))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("widths", "variant"),
    [([16] * 19, "concat"), ([7, 1, 2] * 6, "concat-unaligned"), ([901, 600], "concat-unaligned")],
)
def test_large_concats(baseline_device, widths, variant, dtype):
    pieces = [random_bits((777, width), dtype, seed) for seed, width in enumerate(widths)]
    assert (
        assert_moves(baseline_device, "Concat", pieces, {"axis": 1}, np.hstack(pieces)) == variant
    )


@given(
    shapes(3000, max_rank=4),
    TYPES,
    st.sampled_from(["constant", "edge", "reflect", "wrap"]),
    st.data(),
)
def test_pad(any_device, shape, dtype, mode, data):
    x = random_bits(shape, dtype)
    pads = [data.draw(st.tuples(*[st.sampled_from([0, 0, 1, 3])] * 2)) for _ in shape]
    fill = {"constant_values": 7} if mode == "constant" else {}
    inputs = [x, np.array(pads).T.reshape(-1), np.array(7, dtype)]
    assert_moves(any_device, "Pad", inputs, {"mode": mode}, np.pad(x, pads, mode, **fill))


@pytest.mark.parametrize("dtype", ["float16", "int4", "bool"])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_negative_pads_crop_first(device, mode, dtype):
    inputs = [random_array((9, 11), dtype), np.array([-2, 3, 1, -4])]
    check(device, "Pad", inputs, {"mode": mode}, tolerance={"exact": True})


def test_sub_byte_types_transpose(device):
    check(device, "Transpose", [random_array((67, 129), "int4")])


def test_bit_cast_keeps_every_nan():
    bits = np.arange(2**16, dtype=np.uint16)
    assert ow.ops.bit_cast(bits, to=np.float16).numpy().tobytes() == bits.tobytes()


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.ops.transpose(X, perm=[0, 0]), "named twice"),
        (lambda: ow.ops.reshape(X, [4, -1]), "cannot reshape"),
        (lambda: ow.ops.squeeze(X, [0]), "size 2, not 1"),
        (lambda: ow.ops.slice(X, [0], [1], [0], [0]), "must not be 0"),
        (lambda: ow.ops.split(X, [1, 1], axis=1), "cannot split"),
        (lambda: ow.ops.concat(X, X.T, axis=0), "differ only along axis 0"),
        (lambda: ow.ops.pad(X, [1, 1]), "must hold 4 amounts"),
        (lambda: ow.ops.pad(X[:0], [1, 0, 0, 0], mode="edge"), "empty axis"),
        (lambda: ow.ops.expand(X, [4, 3]), "do not broadcast"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        call()
