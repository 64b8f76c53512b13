"""Large results reuse host memory, but never while the user can still see it."""

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu.gpu.results import LEAST_BYTES, MAX_BLOCKS, ResultMemory


def fetched(value, size=LEAST_BYTES):
    return ow.ops.add(ow.asarray(np.full(size, value, np.uint8)), 1).numpy()


@pytest.mark.parametrize(
    "keep",
    [lambda y: y, lambda y: y[5:][::2].view(np.int8), memoryview, np.from_dlpack],
    ids=["array", "view", "memoryview", "dlpack"],
)
def test_what_is_kept_of_a_result_keeps_its_values(keep):
    kept = keep(fetched(0))
    for value in range(1, MAX_BLOCKS + 2):
        assert (fetched(value) == value + 1).all()
    assert (np.asarray(kept) == 1).all()


def test_a_dropped_result_serves_a_later_one_of_another_size():
    memory = ResultMemory()
    first = memory.empty(2 * LEAST_BYTES)
    first[:] = 7
    assert not np.shares_memory(first, memory.empty(2 * LEAST_BYTES))
    del first
    later = [memory.empty(LEAST_BYTES + 4) for _ in range(2)]
    assert any((array == 7).all() for array in later)
    assert not np.shares_memory(*later)
