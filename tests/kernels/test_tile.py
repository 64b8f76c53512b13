import numpy as np
import pytest
from guarded import run, shapes
from hypothesis import given
from hypothesis import strategies as st

TYPES = ["uint8", "float16", "float32", "int64", "float64"]


def random_bits(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def check_tile(device, x, repeats, **tunables):
    (actual,), _ = run(device, "Tile", [x, np.array(repeats, np.int64)], **tunables)
    wanted = np.tile(x, repeats)
    assert actual.shape == wanted.shape
    assert actual.tobytes() == wanted.tobytes()


@given(shapes(max_elements=1500, min_rank=0), st.sampled_from(TYPES), st.data())
def test_tile_copies_bits(any_device, shape, dtype, data):
    repeats = [
        data.draw(st.sampled_from([1, 1, 2, 3] if i < 3 else [1, 2])) for i in range(len(shape))
    ]
    check_tile(any_device, random_bits(shape, dtype), repeats)


@pytest.mark.parametrize("thread_bytes", [16, 64])
@pytest.mark.parametrize(
    ("shape", "repeats"), [((300_001,), [3]), ((2, 600, 512), [1, 3, 1]), ((513, 1023), [2, 2])]
)
def test_large_blocks_are_copied_out_of_order(device, shape, repeats, thread_bytes):
    check_tile(device, random_bits(shape, "float32"), repeats, thread_bytes=thread_bytes)


def test_more_workgroups_than_one_dimension_holds(device):
    check_tile(device, random_bits((7,), "uint8"), [2_500_001], workgroup_size=64, thread_bytes=16)
