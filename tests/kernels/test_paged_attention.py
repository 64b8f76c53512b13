"""GroupQueryAttention on a pool of keys gives what it gives on a cache for each sequence."""

import numpy as np
import pytest
from guarded import guarded, random_array, run

import onnx_wgpu as ow
from onnx_wgpu.compiler.value import from_sizes
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Tuning
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.operators.movement.kv_cache import Paged
from onnx_wgpu.operators.registry import MICROSOFT
from onnx_wgpu.runtime.runner import run_once

STARTS, TOTAL, PLACES, SIZE = [70, 0, 133], 200, 400, 32
NODE = "GroupQueryAttention"


@pytest.mark.parametrize(
    ("variant", "count", "window"),
    [
        ("streamed", 1, -1),
        ("streamed", 1, 50),
        ("streamed", 4, 50),
        ("resident", 9, 50),
        ("tiled", 9, -1),
        ("units", 40, -1),
    ],
)
def test_keys_in_any_order_among_nan(any_device, variant, count, window):
    device = any_device
    attributes = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": window}
    qkv, last = random_array((3, count, 8 * SIZE), "float16"), np.int32(STARTS) + count - 1
    pasts = [random_array((3, 2, TOTAL, SIZE), "float16", seed) for seed in (1, 2)]
    inputs = [qkv, None, None, *pasts, last, np.int32([TOTAL])]
    options = {"outputs": 3, "domain": MICROSOFT}
    (wanted, *presents), plain = run(device, NODE, inputs, attributes, **options, variant=variant)

    ends = np.cumsum(last + 1)
    places = np.split(np.random.default_rng(0).permutation(PLACES)[: ends[-1]], ends[:-1])
    pools = np.full((2, 1, 2, PLACES, SIZE), np.nan, np.float16)
    for row, start in enumerate(STARTS):
        pools[:, 0][:, :, places[row][:start]] = np.stack(pasts)[:, row, :, :start]

    def node(qkv, keys, values, last, table):
        given = [
            qkv,
            None,
            None,
            Paged(keys, table),
            Paged(values, table),
            last,
            from_sizes([TOTAL]),
        ]
        y, *written = apply_node(NODE, given, attributes, **options)
        return [y, *(each.buffer for each in written)]

    table = np.uint32([*(3 + ends - last - 1), *np.concatenate(places)])
    tensors = [ow.asarray(x, device=device) for x in (qkv, *pools, last, table)]
    with guarded(device):
        traced = run_once(node, tensors, device, Tuning({EVERY_PROBLEM: {"variant": variant}}))
        np.testing.assert_array_equal(traced.outputs[0].numpy(), wanted)
    assert traced.runs[0][0].variant.partition("attention")[2] in plain
    has_bindings = device.executor.capabilities.storage_buffers > 12
    assert count > 1 or ("put" not in traced.runs[0][0].variant) == has_bindings
    for pool, present in zip(tensors[1:3], presents, strict=True):
        for row, own in enumerate(places):
            np.testing.assert_array_equal(pool.numpy()[0][:, own], present[row, :, : len(own)])
        assert np.isnan(pool.numpy()).sum() == (PLACES - ends[-1]) * 2 * SIZE
