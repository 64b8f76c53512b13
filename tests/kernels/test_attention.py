import numpy as np
import pytest
from guarded import check, random_array, run
from hypothesis import given
from hypothesis import strategies as st

LENGTHS = st.sampled_from([1, 3, 37, 150])


@given(LENGTHS, LENGTHS, st.sampled_from([(8, 20), (32, 32), (6, 6)]), st.booleans(), st.data())
def test_attention(any_device, queries, keys, sizes, is_causal, data):
    heads, shared = data.draw(st.sampled_from([(2, 2), (4, 2), (3, 1)]))
    inputs = [
        random_array((2, heads, queries, sizes[0]), "float32"),
        random_array((2, shared, keys, sizes[0]), "float32", 1),
        random_array((2, shared, keys, sizes[1]), "float32", 2),
    ]
    if data.draw(st.booleans()):
        inputs.append(random_array((2, 1, queries, keys), "float32", 3) > -1)
    ran = check(any_device, "Attention", inputs, {"is_causal": int(is_causal)})
    assert "attention" in ran


@pytest.mark.parametrize("workgroups", [1, 1024])
@pytest.mark.parametrize(
    ("variant", "queries", "sizes"),
    [("streamed", 3, (130, 7)), ("streamed", 1, (24, 256)), ("tiled", 45, (250, 161))],
)
def test_wide_and_ragged_heads_with_and_without_splits(device, variant, queries, sizes, workgroups):
    shapes = (2, 5, queries, sizes[0]), (2, 1, 301, sizes[0]), (2, 1, 301, sizes[1])
    q, k, v = (random_array(shape, "float32", seed) for seed, shape in enumerate(shapes))
    inputs = [q, k, v, random_array((5, queries, 301), "float32") > -1, None, None]
    inputs.append(np.int64([301, 47]))
    window = {"is_causal": 1, "left_window_size": 200}
    ran = check(device, "Attention", inputs, window, workgroups=workgroups)
    assert f"attention-{variant}" in ran
    assert ("attention-merge" in ran) == (workgroups > 1)


def test_more_keys_than_one_workgroup_may_visit(device):
    q = random_array((1, 1, 9, 8), "float32")
    k, v = (random_array((1, 1, 33_001, 8), "float32", seed) for seed in (1, 2))
    assert "attention-merge" in check(device, "Attention", [q, k, v], workgroups=1)


def test_heads_side_by_side_are_neither_split_nor_merged_by_a_copy(device):
    inputs = [random_array((3, 130, 128), "float32", seed) for seed in range(3)]
    attributes = {"q_num_heads": 2, "kv_num_heads": 2}
    assert check(device, "Attention", inputs, attributes, workgroups=1) == "attention-tiled"


@pytest.mark.parametrize(
    ("size", "variant"), [(8, "resident"), (6, "tiled"), (6, "streamed"), (260, "auto")]
)
def test_the_lowest_float_masks_and_a_row_of_it_averages(device, size, variant):
    q, k, v = (random_array((1, 1, 5, size), "float32", seed) for seed in range(3))
    mask = np.full((5, 5), np.finfo(np.float32).min, np.float32)
    mask[0, 2], mask[2] = 0, -np.inf
    (y,), _ = run(device, "Attention", [q, k, v, mask], variant=variant)
    np.testing.assert_array_equal(y[0, 0, 2], 0)
    np.testing.assert_allclose(y[0, 0, :2], [v[0, 0, 2], v[0, 0].mean(0)], atol=1e-6)


@pytest.mark.parametrize(("heads", "queries", "keys"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_no_heads_no_queries_or_no_keys(device, heads, queries, keys):
    q, k = random_array((2, heads, queries, 8), "float32"), random_array((2, 1, keys, 8), "float32")
    (y,), _ = run(device, "Attention", [q, k, k], {"is_causal": 1})
    np.testing.assert_array_equal(y, np.zeros_like(q), strict=True)


@pytest.mark.parametrize("queries", [1, 5])
def test_past_keys_with_grouped_heads_and_a_mask(any_device, queries):
    shapes = [(2, 6, queries, 8), *[(2, 2, queries, 8)] * 2, *[(2, 2, 40, 8)] * 2]
    q, k, v, *past = (random_array(shape, "float32", seed) for seed, shape in enumerate(shapes))
    mask = random_array((6, queries, queries + 40), "float32") > -0.5
    check(any_device, "Attention", [q, k, v, mask, *past], {"is_causal": 1}, outputs=3)
