"""Every rewrite gives what the unfused model gives, and leaves near misses alone."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from small_models import noise, parse, plans

import onnx_wgpu as ow
from onnx_wgpu.graph.session import graph_of

NUMBERS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "eps": 1e-5,
    "root2": 2**0.5,
    "cubic": 0.044715,
    "slope": 0.7978845608,
    "deep_two": np.full((1, 1, 1, 1), 2, np.float32),
    "last": [-1],
    "first": [0],
}
LAYER_NORM = """m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, last)
    e = Add(v, eps) r = Sqrt(e) y = Div(d, r)"""
RMS_NORM = """p = Mul(x, x) v = ReduceMean(p, last) e = Add(eps, v) r = Sqrt(e) i = Reciprocal(r)
    y = Mul(i, x)"""
GELU = "s = Div(x, root2) e = Erf(s) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"
TANH_GELU = """h = Mul(x, half) c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) a = Mul(s, slope)
    t = Tanh(a) g = Add(t, one) y = Mul(h, g)"""
ATTENTION = """p = MatMul(q, k) s = Div(p, three) b = Add(mask, s) w = Softmax<axis = -1>(b)
    y = MatMul(w, v)"""
GUARDED = """a = Mul(q, half) c = Mul(half, k) p = MatMul(a, c) b = Add(p, mask) w = Softmax(b)
    n = IsNaN(w) g = Where(n, zero, w) y = MatMul(g, v)"""


def compare(body, feeds, outputs="y", **weights):
    """The fused session, once it has matched the unfused one."""
    model = parse(f"g({', '.join(feeds)}) => ({outputs}) {{ {body} }}", **NUMBERS, **weights)
    fused, plain = (ow.InferenceSession(model, fuse=fuse) for fuse in (True, False))
    for got, want in zip(fused.run(None, feeds), plain.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)
    return fused


def operators(session):
    return [node.op for node in graph_of(session).nodes]


@pytest.mark.parametrize(
    ("body", "op"),
    [
        (LAYER_NORM, "Normalization"),
        (RMS_NORM, "Normalization"),
        (GELU, "Gelu"),
        (TANH_GELU, "Gelu"),
    ],
    ids=["layer", "rms", "gelu", "tanh"],
)
def test_becomes_one_dispatch(body, op):
    feeds = {"x": noise(3, 5, 12)}
    session = compare(body, feeds)
    assert operators(session) == [op]
    assert [len(plan.dispatches) for plan in plans(session, feeds)] == [1]


@pytest.mark.parametrize(
    ("body", "outputs", "kept"),
    [
        (LAYER_NORM.replace("(d, two)", "(d, one)").replace("eps", "one"), "y", "Sqrt"),
        (LAYER_NORM.replace("(x, last)", "(x, first)"), "y", "ReduceMean"),
        (LAYER_NORM.replace("Div(d, r)", "Div(x, r)"), "y", "Sqrt"),
        (LAYER_NORM, "y, m", "ReduceMean"),
        (LAYER_NORM, "y, v", "Sqrt"),
        (RMS_NORM.replace("ReduceMean", "ReduceMean<keepdims = 0>"), "y", "Sqrt"),
        (GELU.replace("root2", "two"), "y", "Erf"),
        (GELU.replace("Div(x, root2)", "Div(root2, x)"), "y", "Erf"),
        (GELU, "y, g", "Erf"),
        (TANH_GELU.replace("three", "two"), "y", "Tanh"),
    ],
    ids=range(10),
)
def test_near_misses_and_shared_steps_stay(body, outputs, kept):
    assert kept in operators(compare(body, {"x": noise(8, 8)}, outputs))


def test_a_constant_of_higher_rank_still_broadcasts():
    feeds = {"x": noise(3, 8)}
    session = compare(LAYER_NORM.replace("two", "deep_two"), feeds)
    assert session.run(None, feeds)[0].shape == (1, 1, 3, 8)


def attention_feeds(batch=(2, 3), mask=(2, 1, 1, 7), kv_batch=None):
    kv_batch = kv_batch or batch
    shapes = {"q": (*batch, 5, 8), "k": (*kv_batch, 8, 7), "v": (*kv_batch, 7, 12), "mask": mask}
    return {name: noise(*shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("body", "feeds", "in_one_kernel"),
    [
        (ATTENTION, attention_feeds(), True),
        (ATTENTION, attention_feeds(mask=(5, 1)), True),
        (ATTENTION, attention_feeds((3,), (5, 7)), True),
        (
            ATTENTION.replace("(b)", "(p)").replace("(p, three)", "(q, one)"),
            attention_feeds(),
            True,
        ),
        (GUARDED, attention_feeds(), True),
        (
            ATTENTION.replace("y = MatMul(w,", "c = Cast<to=1>(w) y = MatMul(c,"),
            attention_feeds(),
            True,
        ),
        (ATTENTION, attention_feeds((), (5, 7)), False),
        (ATTENTION, attention_feeds(kv_batch=(1, 3)), False),
        (ATTENTION, attention_feeds((1, 3)), False),
        (ATTENTION.replace("-1", "2"), attention_feeds(), False),
        (ATTENTION.replace("Div(p, three)", "Mul(p, mask)"), attention_feeds(), False),
    ],
    ids=range(11),
)
def test_attention_takes_one_kernel_where_it_fits(body, feeds, in_one_kernel):
    (plan,) = plans(compare(body, feeds), feeds)
    assert ("attention" in plan.variant) == in_one_kernel


WINDOWS = ATTENTION.replace("w = Softmax<axis = -1>(b)", "{} w = Softmax<axis = -1>(c)")
SHIFTED = WINDOWS.format("r = Reshape(b, split) a = Add(r, second) c = Reshape(a, joined)")
RELATIVE = SHIFTED.replace("b = Add(mask, s)", "b = Identity(mask)").replace("(b, s", "(s, s")
RELATIVE = RELATIVE.replace("c = Reshape(a,", "t = Add(a, b) c = Reshape(t,")


@pytest.mark.parametrize(
    ("body", "batch", "masks", "shapes", "fuses"),
    [
        (SHIFTED, (6, 2), [(2, 5, 7), (3, 1, 5, 7)], ([-1, 3, 2, 5, 7], [-1, 2, 5, 7]), True),
        (SHIFTED, (6, 2), [(6, 1, 1, 7), (4, 1)], ([3, 4, 35], [6, 2, 5, 7]), True),
        (RELATIVE, (4,), [(4, 5, 1, 1), (4, 1, 1, 7)], ([0, 0, 1, 7], [0, 0, 7]), True),
        (WINDOWS.format("c = Add(second, b)"), (6, 2), [(2, 5, 7), (6, 1, 1, 7)], ([], []), True),
        (ATTENTION, (2, 3, 4), [(3, 1, 5, 7), ()], ([], []), True),
        (SHIFTED, (6, 2), [(5, 7), (7,)], ([-1, 7], [6, 1, 10, 7]), False),
        (SHIFTED, (1, 2), [(5, 7), (3, 1, 1)], ([1, 10, 7], [-1, 2, 5, 7]), False),
    ],
    ids=["swin", "uneven", "sam", "two masks", "five axes", "other shape", "growing"],
)
def test_attention_in_windows(body, batch, masks, shapes, fuses):
    feeds = attention_feeds(batch, masks[0]) | {"second": noise(*masks[1])}
    split, joined = map(np.int64, shapes)
    (plan,) = plans(compare(body, feeds, split=split, joined=joined), feeds)
    assert ("attention" in plan.variant) == fuses


def test_a_wide_head_takes_one_kernel_if_no_buffer_holds_its_scores(device):
    feeds = {"q": noise(1, 1, 600, 260) / 8, "k": noise(1, 1, 260, 500), "v": noise(1, 1, 500, 4)}
    feeds["mask"] = noise(500)
    session = compare(ATTENTION, feeds)
    assert "attention" not in plans(session, feeds)[0].variant
    own = replace(device.executor.capabilities, buffer_bytes=1 << 20)
    small = ow.Device._with_capabilities(device.wgpu_device, own)
    model = parse(f"g({', '.join(feeds)}) => (y) {{ {ATTENTION} }}", **NUMBERS)
    (y,) = ow.InferenceSession(model, device=small).run(None, feeds)
    np.testing.assert_allclose(y, session.run(None, feeds)[0], 1e-5, 1e-5)


def test_attention_weights_that_are_an_output_stay():
    assert "Softmax" in operators(compare(ATTENTION, attention_feeds(), "y, w"))


@pytest.mark.parametrize(("body", "low"), [(GUARDED, -np.inf), (ATTENTION, np.finfo("f").min)])
def test_attention_to_nothing(body, low):
    feeds = attention_feeds()
    feeds["mask"][0], feeds["mask"][1, ..., :3] = low, low
    assert operators(compare(body, feeds))[-1] == "Attention"


@pytest.mark.parametrize("size", [8, 6])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_the_guard_against_nan_survives_fusion(bad, size):
    feeds = attention_feeds() | {"q": noise(2, 3, 5, size), "k": noise(2, 3, size, 7)}
    feeds["mask"][0, ..., 4] = bad
    (y,) = compare(GUARDED, feeds).run(None, feeds)
    assert not y[0].any()
    assert y[1].all()


@pytest.mark.parametrize(
    ("attributes", "k", "fuses"),
    [
        ("alpha = 0.25", (2, 3, 8, 7), True),
        ("alpha = 0.25, transB = 1, transA = 0", (2, 3, 7, 8), True),
        ("transBatchB = 1", (8, 2, 3, 7), False),
    ],
)
def test_attention_as_onnx_runtime_optimizes_it(attributes, k, fuses):
    product = f"s = com.microsoft.FusedMatMul<{attributes}>(q, k)"
    body = ATTENTION.replace("p = MatMul(q, k) s = Div(p, three)", product)
    assert (
        operators(compare(body, attention_feeds() | {"k": noise(*k)})) == ["Attention"]
    ) == fuses


@pytest.mark.parametrize(
    ("conv", "outputs", "folds"),
    [("x, w, b", "y", True), ("x, w", "y", True), ("x, w", "y, c", False)],
)
def test_batch_normalization_goes_into_conv(conv, outputs, folds):
    vectors = dict(zip(["b", "scale", "shift", "mean", "var"], abs(noise(5, 4)), strict=True))
    body = f"c = Conv({conv}) y = BatchNormalization(c, scale, shift, mean, var)"
    session = compare(body, {"x": noise(1, 2, 6, 6)}, outputs, w=noise(4, 2, 3, 3), **vectors)
    assert (operators(session) == ["Conv"]) == folds


def test_log_sum_exp_is_one_node_only_if_fused():
    model = parse("g(float[2] x) => (y) { e = Exp(x) s = ReduceSum(e) y = Log(s) }")
    feeds = {"x": np.float32([100, 100])}
    (fused,), (plain,) = (
        ow.InferenceSession(model, fuse=f).run(None, feeds) for f in (True, False)
    )
    assert fused == pytest.approx(100 + np.log(2))
    assert plain == np.inf


PROJECTIONS = """a = MatMul(x, wq) b = Add(bq, a) q = Reshape(b, heads) c = MatMul(x, wk)
    k = Reshape(c, heads) d = MatMul(x, {}) e = Add(d, bv) v = {}"""


@pytest.mark.parametrize(
    ("weights", "use", "products"),
    [("wv", "Reshape(e, heads)", 1), ("wv", "Tanh(e)", 2), ("wk", "Reshape(e, heads)", 3)],
    ids=["heads", "no heads", "shared weights"],
)
def test_projections_of_one_input_become_one_product(weights, use, products):
    wide, narrow = noise(20, 24), noise(20, 8)
    given = {"wq": wide, "wk": narrow, "wv": narrow[::-1], "bq": noise(24), "bv": noise(8)}
    body, feeds = PROJECTIONS.format(weights, use), {"x": noise(2, 9, 20)}
    session = compare(body, feeds, "q, k, v, b", heads=[0, 0, -1, 4], **given)
    assert operators(session).count("MatMul") == products


def test_optimized_layers_take_a_product_and_an_attention_each_and_share_their_mask():
    layer = """q{0} = MatMul({1}, wq{0}) k{0} = MatMul({1}, wk{0}) v{0} = MatMul({1}, wv{0})
        {2} = com.microsoft.MultiHeadAttention<num_heads = 2>(q{0}, k{0}, v{0}, bias, ends) """
    weights = {
        f"w{part}{n}": noise(16, 16) / (4 + n + i) for i, part in enumerate("qkv") for n in (0, 1)
    }
    feeds = {"x": noise(2, 9, 16), "ends": np.int32([9, 4])}
    session = compare(
        layer.format(0, "x", "h") + layer.format(1, "h", "y"), feeds, bias=noise(48), **weights
    )
    (plan,) = plans(session, feeds)
    assert len(plan.dispatches) == 2 * 2 + 1


def test_float16_weights_are_widened_as_they_are_loaded():
    scale, x = noise(24).astype(np.float16), noise(5, 24).astype(np.float16)
    session = compare("y = LayerNormalization(x, scale, scale)", {"x": x}, scale=scale)
    (plan,) = plans(session, {"x": x})
    assert len(plan.dispatches) == 1


@pytest.mark.parametrize("body", [ATTENTION, GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize(("queries", "size"), [(5, 8), (2, 40), (40, 70)])
def test_attention_has_the_nan_and_the_infinities_of_its_steps(body, queries, size):
    shapes = {"q": (queries, size), "k": (size, 7), "v": (7, 12), "mask": (queries, 7)}
    for name, special in product(shapes, [np.nan, np.inf, -np.inf]):
        feeds = {name: noise(1, 2, *shape) for name, shape in shapes.items()}
        feeds["mask"][0, 0, 1] = -np.inf
        feeds[name][0, 0, -1, -1] = special
        session = compare(body, feeds)
    assert operators(session)[-1] == "Attention"


@pytest.mark.parametrize("value", [3e38, 1e-33])
@pytest.mark.parametrize(("queries", "size"), [(5, 8), (2, 40), (40, 70)])
def test_attention_has_the_range_of_its_steps(queries, size, value):
    feeds = {"q": noise(1, queries, size), "k": noise(1, size, 500), "mask": noise(500)}
    feeds["v"] = np.full((1, 500, 8), value, np.float32)
    (y,) = compare(ATTENTION, feeds).run(None, feeds)
    np.testing.assert_allclose(y, value, 1e-5)


def test_factors_that_keep_the_scores_in_range_stay_before_their_product():
    feeds = attention_feeds()
    feeds["q"], feeds["k"] = feeds["q"] * 1e25, feeds["k"] * 1e25
    session = compare(GUARDED.replace("half", "tiny"), feeds, tiny=1e-25)
    assert session.run(None, feeds)[0].all()


@pytest.mark.parametrize("place", [0, 3, 7])
def test_a_variance_that_overflows_gives_zeros_as_in_its_steps(place):
    x = noise(2, 8)
    x[0, place] = 1e30
    compare(LAYER_NORM, {"x": x})


def test_a_power_near_two_is_no_square():
    body = LAYER_NORM.replace("two", "near_two")
    assert "Pow" in operators(compare(body, {"x": noise(2, 8)}, near_two=2.000001))


@pytest.mark.parametrize(("dtype", "mean"), [("float16", 200), ("float32", 1e6)])
def test_batch_normalization_loses_no_digits_to_a_large_mean(dtype, mean):
    feeds = {"x": (noise(1, 1, 6, 6) * 2 + mean).astype(dtype)}
    weights = {"w": [[[[1]]]], "scale": [1], "shift": [0], "mean": [mean], "var": [3]}
    body = "c = Conv(x, w) y = BatchNormalization(c, scale, shift, mean, var)"
    session = compare(body, feeds, **{name: np.array(x, dtype) for name, x in weights.items()})
    (y,) = session.run(None, feeds)
    np.testing.assert_allclose(y, (feeds["x"].astype(float) - mean) / 3**0.5, 1e-3)
    assert [len(plan.dispatches) for plan in plans(session, feeds)] == [1]


SQUARES = "p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, eps) "
SPELLINGS = {
    "power": SQUARES + "i = Pow(e, minus_half) y = Mul(x, i)",
    "gain first": SQUARES + "r = Sqrt(e) i = Reciprocal(r) g = Mul(i, one) y = Mul(g, x)",
    "sum": "p = Mul(x, x) s = ReduceSum(p, last) v = Div(s, eight) r = Sqrt(v) y = Div(x, r)",
    "epsilon outside": "s = ReduceSumSquare(x, last) v = Div(s, eight) r = Sqrt(v)"
    "e = Add(r, eps) y = Div(x, e)",
    "variance by squares": SQUARES + "m = ReduceMean(x, last) q = Mul(m, m) d = Sub(e, q)"
    "u = Add(d, q) r = Sqrt(u) y = Div(x, r)",
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_float16_normalization_sums_in_float32(spelling, fuse):
    numbers = {"one": 1, "two": 2, "eight": 8, "eps": 1e-5, "minus_half": -0.5}
    weights = {name: np.float16(number) for name, number in numbers.items()}
    model = parse(f"g(x) => (y) {{ {SPELLINGS[spelling]} }}", last=[-1], **weights)
    x = (noise(3, 8) * 900 + 400).astype(np.float16)
    (y,) = ow.InferenceSession(model, fuse=fuse).run(None, {"x": x})
    want = x / np.sqrt(np.square(x, dtype=float).mean(1, keepdims=True))
    np.testing.assert_allclose(y, want.astype(np.float16), 1e-3, strict=True)


def test_a_folded_concat_passes_over_an_empty_input_of_any_shape():
    text = "g(float[3, 2] x) => (float[3, 2] y) { c = Concat<axis = 0>(a, none, b) y = Add(x, c) }"
    a, b, x = noise(2, 2), noise(1, 2), noise(3, 2)
    session = ow.InferenceSession(parse(text, a=a, b=b, none=noise(0, 0)))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x + np.vstack([a, b]))
