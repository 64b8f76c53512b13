"""Seeded problems for the kernels of narrow operands. Each check returns the variants that ran."""

import numpy as np
from guarded import check, random_array, run

from onnx_wgpu.bench.oracle import magnitude

EXACT = {"exact": True}


def whole(shape, seed=0, dtype="float16"):
    """Small whole numbers, which make every order of summation exact."""
    return random_array(shape, "int8", seed, spread=3).astype(dtype)


def any_bytes(shape, dtype, seed):
    return random_array(shape, dtype, seed, spread=255)


def check_gemm(device, m, k, n, transposed=(0, 0), **tunables):
    """With a fused bias. Rows that begin with infinity follow the ones before them in memory."""
    a, b = whole((m, k)), whole((k, n), 1)
    a[1::2, 0], b[0] = np.inf, 1
    a, b = (x.T.copy() if flip else x for x, flip in zip((a, b), transposed, strict=True))
    attributes = dict(zip(("transA", "transB"), transposed, strict=True))
    return check(device, "Gemm", [a, b, whole((n,), 2)], attributes, tolerance=EXACT, **tunables)


def check_integers(device, a_shape, b_shape, types=("uint8", "int8"), **tunables):
    """Over the whole range of the types, with a zero point for each row and each column."""
    a, b = any_bytes(a_shape, types[0], 0), any_bytes(b_shape, types[1], 1)
    a_zeros = any_bytes((*a_shape[:-1], 1), types[0], 2)
    b_zeros = any_bytes((*b_shape[:-2], 1, b_shape[-1]), types[1], 3)
    (y,), ran = run(device, "MatMulInteger", [a, b, a_zeros, b_zeros], **tunables)
    wanted = (a.astype(np.int64) - a_zeros) @ (b.astype(np.int64) - b_zeros)
    np.testing.assert_array_equal(y, wanted.astype(np.int32), ran, strict=True)
    return ran


def check_integer_conv(device, channels, filters, side, group=1, **tunables):
    x = any_bytes((2, group * channels, side, side), "uint8", 0)
    w = any_bytes((group * filters, channels, 3, 3), "int8", 1)
    zeros = [np.uint8(29), any_bytes(w.shape[:1], "int8", 2)]
    (y,), ran = run(
        device, "ConvInteger", [x, w, *zeros], {"pads": [1] * 4, "group": group}, **tunables
    )
    centred = np.pad(x.astype(int) - 29, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(centred, (3, 3), (2, 3))
    patches = patches.reshape(2, group, channels, *patches.shape[2:])
    weights = (w.astype(int) - zeros[1].reshape(-1, 1, 1, 1)).reshape(group, filters, -1, 3, 3)
    wanted = np.einsum("ngchwij,gfcij->ngfhw", patches, weights)
    np.testing.assert_array_equal(y, wanted.reshape(y.shape), ran)
    return ran


def nbits_problem(a, n, level, *, bits=4, block_size=32, has_zeros=False):
    k = a.shape[-1]
    blocks = -(-k // block_size)
    inputs = [
        a,
        any_bytes((n, blocks, block_size * bits // 8), "uint8", 1),
        random_array((n, blocks), a.dtype, 2) / 64,
        any_bytes((n, -(-blocks * bits // 8)), "uint8", 3) if has_zeros else None,
    ]
    return inputs, {"K": k, "N": n, "bits": bits, "block_size": block_size, "accuracy_level": level}


def check_nbits(device, inputs, attributes, held_to=None, **tunables):
    """As closely as its own accuracy level asks, or as the level that it is `held_to`."""
    asked = attributes if held_to is None else attributes | {"accuracy_level": held_to}
    tolerance = {"magnitude": magnitude("MatMulNBits", inputs, asked, domain="com.microsoft")}
    node = "MatMulNBits", inputs, attributes
    return check(device, *node, domain="com.microsoft", tolerance=tolerance, **tunables)


def check_attention(device, queries, keys, sizes, *, masked=False, **tunables):
    """As closely as float32 kernels must. Masked, it has a window, a bias, and NaN in its cache."""
    shapes = (2, 4, queries, sizes[0]), (2, 2, keys, sizes[0]), (2, 2, keys, sizes[1])
    inputs = [random_array(shape, "float16", seed) for seed, shape in enumerate(shapes)]
    if not masked:
        return check(device, "Attention", inputs, **tunables)
    used = keys // 2 + queries // 2
    inputs += [random_array((4, queries, keys), "float32") > -1, None, None, np.int64([keys, used])]
    attributes = {"is_causal": 1, "left_window_size": 100, "softcap": 5.0}
    ran = check(device, "Attention", inputs, attributes, **tunables)
    (clean,), _ = run(device, "Attention", inputs, attributes, **tunables)
    inputs[1][1, :, used:] = inputs[2][1, :, used:] = np.nan
    np.testing.assert_array_equal(
        run(device, "Attention", inputs, attributes, **tunables)[0][0], clean
    )
    return ran
