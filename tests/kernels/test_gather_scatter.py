import numpy as np
import pytest
from guarded import check, random_array, run, shapes
from hypothesis import given
from hypothesis import strategies as st

import onnx_wgpu as ow

TYPES = st.sampled_from(["uint8", "float16", "float32", "int64", "bool"])
EXACT = {"exact": True}


def random_indices(shape, size, dtype=np.int64, seed=1):
    return np.asarray(np.random.default_rng(seed).integers(-size, size, shape), dtype)


@given(shapes(4000, max_rank=4), shapes(20, min_rank=0, max_rank=2), TYPES, st.data())
def test_gather(any_device, shape, index_shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    indices = random_indices(index_shape, shape[axis], data.draw(st.sampled_from(["i4", "i8"])))
    check(
        any_device, "Gather", [random_array(shape, dtype), indices], {"axis": axis}, tolerance=EXACT
    )


@pytest.mark.parametrize(
    ("width", "variant"), [(768, "rows"), (767, "rows-unaligned"), (2, "elements")]
)
def test_large_gathers(device, width, variant):
    inputs = [random_array((300, width), "float16"), random_indices(2_200_000 // width, 300)]
    assert check(device, "Gather", inputs, tolerance=EXACT) == f"gather-{variant}"


@given(shapes(10_000, max_rank=4), TYPES, st.data())
def test_gather_elements(any_device, shape, dtype, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    own = [size + 1 if i == axis else max(size - i % 2, 1) for i, size in enumerate(shape)]
    inputs = [random_array(shape, dtype), random_indices(own, shape[axis])]
    check(any_device, "GatherElements", inputs, {"axis": axis}, tolerance=EXACT)


@given(shapes(2000, min_rank=2), TYPES, st.data())
def test_gather_nd(device, shape, dtype, data):
    batch = data.draw(st.integers(0, 1))
    sizes = np.array(shape[batch : data.draw(st.integers(batch + 1, len(shape)))])
    inputs = [random_array(shape, dtype), random_indices((*shape[:batch], 5, len(sizes)), sizes)]
    check(device, "GatherND", inputs, {"batch_dims": batch}, tolerance=EXACT)


REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@given(
    st.sampled_from([1, 3, 40, 3000]),
    st.sampled_from([1, 7, 512, 513, 5000]),
    st.sampled_from([1, 3, 4]),
    st.sampled_from(["int8", "int64"]),
    st.sampled_from(["none", *REDUCTIONS]),
)
def test_scatter_nd(any_device, rows, count, width, dtype, reduction):
    data, indices = random_array((rows, width), dtype), random_indices((count, 1), rows)
    updates = random_array((count, width), dtype, seed=2) | 1  # Odd, so no product wraps to 0.
    wanted = data.copy()
    if reduction == "none":
        for (row,), update in zip(indices, updates, strict=True):
            wanted[row] = update
    else:
        REDUCTIONS[reduction].at(wanted, indices[:, 0], updates)
    (actual,), _ = run(any_device, "ScatterND", [data, indices, updates], {"reduction": reduction})
    np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bool"])
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatter_elements(device, dtype, reduction):
    inputs = [random_array((33, 17, 5), dtype), random_indices((30, 40, 5), 17)]
    inputs.append(random_array((30, 40, 5), dtype, seed=2))
    check(device, "ScatterElements", inputs, {"axis": 1, "reduction": reduction})


def test_float_updates_are_added_in_their_given_order():
    indices, updates = random_indices(900, 5), random_array(900, "float32")
    wanted = np.zeros(5, np.float32)
    np.add.at(wanted, indices, updates)
    actual = ow.ops.scatter_elements(np.zeros(5, np.float32), indices, updates, reduction="add")
    np.testing.assert_array_equal(actual.numpy(), wanted)


def test_more_updates_to_one_element_than_a_thread_may_loop_over():
    ones = np.ones(100_001, np.int32)
    total = ow.ops.scatter_elements(np.zeros(2, np.int32), ones, ones, reduction="add")
    assert total.numpy().tolist() == [0, 100_001]


def test_an_integer_mean_rounds_down_without_overflow():
    data, updates = np.int8([-128, 127, 5]), np.int8([-127, 127, 126])
    mean = ow.ops.scatter_elements(data, [0, 1, 1], updates, reduction="mean")
    assert mean.numpy().tolist() == [-128, 126, 5]


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 4, 2]), ("circular", [6, 15, 0])])
def test_tensor_scatter(any_device, mode, starts):
    cache, update = random_array((3, 4, 7, 250), "float16"), random_array((3, 4, 3, 250), "float16")
    inputs = [cache, update, np.array(starts)]
    check(any_device, "TensorScatter", inputs, {"mode": mode}, tolerance=EXACT)


X = np.ones((4, 3), np.float32)
BAD_INDEX_CALLS = [
    lambda i: ow.ops.gather(X, np.array([0, i])),
    lambda i: ow.ops.gather_elements(X, np.array([[0, 1, i]])),
    lambda i: ow.ops.gather_nd(X, np.array([[i, 0]])),
    lambda i: ow.ops.scatter_nd(X, np.array([[i]]), X[:1]),
    lambda i: ow.ops.scatter_nd(X, np.array([[i]]), X[:1], reduction="add"),
    lambda i: ow.ops.tensor_scatter(X[None], X[None, :1], np.array([i])),
    lambda i: ow.ops.reverse_sequence(X, np.array([1, 1, i + (i == 4)])),
]


@pytest.mark.parametrize("call", BAD_INDEX_CALLS)
@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**32) + 1])
def test_a_bad_index_raises_when_the_result_is_read(call, index):
    with pytest.raises(ow.InvalidArgumentError, match=r"index|length"):
        call(index).numpy()
    assert call(1).numpy().all()
