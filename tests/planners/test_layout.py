import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_wgpu.core.layout import Axis, Layout
from onnx_wgpu.core.shapes import contiguous_strides


def indices(layout):
    total = np.array(layout.offset)
    for size, stride, block in layout.axes:
        total = total[..., None] + np.arange(size) // block * stride
    return total.reshape(-1)


@st.composite
def views(draw, size):
    """A reshape, then slices, a transpose and a broadcast, of so many elements."""
    shape = []
    while size > 1:
        shape.append(draw(st.sampled_from([n for n in range(2, size + 1) if size % n == 0])))
        size //= shape[-1]
    axes, offset = [], 0
    for length, stride in zip(shape, contiguous_strides(shape), strict=True):
        kept = range(length)[
            draw(st.sampled_from([slice(None), slice(1, None), slice(None, None, -2)]))
        ]
        axes.append(Axis(len(kept), stride * kept.step))
        offset += kept[0] * stride
    return Layout.of(draw(st.permutations([*axes, Axis(draw(st.integers(1, 3)), 0)])), offset)


@settings(max_examples=600)
@given(st.sampled_from([6, 24, 60, 64]), st.data())
def test_a_composed_layout_reads_what_the_two_would(size, data):
    inner = data.draw(views(size))
    outer = data.draw(views(inner.size))
    composed = outer.through(inner)
    if composed is not None:
        np.testing.assert_array_equal(indices(composed), indices(inner)[indices(outer)])


def test_splitting_heads_after_a_transpose_composes():
    transposed = Layout.strided([6, 4], [1, 6])
    heads = Layout.strided([2, 6, 2], [2, 4, 1])
    assert heads.through(transposed) == Layout.strided([2, 6, 2], [12, 1, 6])


def test_even_blocks_become_a_broadcast_and_ragged_ones_stay():
    assert Layout.of([Axis(3, 2), Axis(8, 1, 4)]).axes == (Axis(6, 1), Axis(4, 0))
    assert Layout.of([Axis(7, 1, 4)]).axes == (Axis(7, 1, 4),)
