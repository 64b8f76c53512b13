"""Networks keep their channels last between convolutions, and give what ONNX Runtime gives."""

from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from guarded import guarded
from small_models import parse, plans

import onnx_wgpu as ow
from onnx_wgpu.bench.models import difference
from onnx_wgpu.core.hardware import LAPTOP
from onnx_wgpu.core.tuning import EVERY_PROBLEM
from onnx_wgpu.kernels.conv import winograd
from onnx_wgpu.runtime import program_store

PADDED = "<pads = [1, 1, 1, 1]>"
SHAPES = {
    "w_in": (16, 3, 3, 3),
    "w": (16, 16, 3, 3),
    "w_1x1": (16, 16, 1, 1),
    "w_wide": (32, 16, 1, 1),
    "w_32": (16, 32, 3, 3),
    "w_48": (16, 48, 3, 3),
    "w_out": (3, 16, 3, 3),
    "w_halves": (16, 8, 3, 3),
    "w_8": (16, 8, 1, 1),
    "w_depth": (16, 1, 3, 3),
    "w_depth5": (16, 1, 2, 5),
    "bias": (16,),
    "gain": (16,),
    "per_channel": (16, 1, 1),
    "per_group": (4,),
    "matrix": (16, 16),
    "w_4x4": (16, 16, 4, 4),
}
NUMBERS = {
    "twice": np.float32([1, 1, 2, 2]),
    "uneven": np.float32([1, 1, 1.5, 2.25]),
    "decimal": np.float32([1, 1, 1.3, 0.7]),
    "groups": [0, 4, -1],
    "planes": [2, 3],
    "one": [1],
    "halves": [8, 8],
    "codes": np.random.default_rng(0).integers(0, 9, (16, 16, 3, 3), np.uint8),
    "depth_codes": np.random.default_rng(1).integers(0, 9, (16, 1, 3, 3), np.uint8),
    "zero": np.uint8(4),
    "frame": [0, 0, 1, 1, 0, 0, 1, 1],
}
#: Each makes `b` of `a`, both of 16 channels. With it, a variant that must run.
KEPT = {
    "residual": (f"c = Conv{PADDED}(a, w, bias) r = Relu(c) b = Add(r, a)", "conv"),
    "pointwise": ("c = Conv(a, w_1x1, bias) b = PRelu(c, per_channel)", "conv"),
    "strided": (
        "b = Conv<strides = [2, 1], dilations = [1, 2], pads = [0, 3, 2, 1]>(a, w)",
        "conv",
    ),
    "grouped": ("b = Conv<group = 2, pads = [1, 1, 1, 1]>(a, w_halves, bias)", "conv"),
    "transposed": ("b = ConvTranspose<strides = [2, 2]>(a, w, bias)", "conv"),
    "depthwise": ("b = Conv<group = 16, pads = [1, 1, 1, 1]>(a, w_depth, bias)", "depthwise"),
    "depthwise-strided": (
        "b = Conv<group = 16, strides = [2, 2], dilations = [2, 3], pads = [1, 7, 2, 6]>"
        "(a, w_depth5)",
        "depthwise",
    ),
    "chunks": (f"c = Conv(a, w_wide) b = Conv{PADDED}(c, w_32)", "conv"),
    "pool": (
        "b = MaxPool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1]>(a)",
        "pool",
    ),
    "average": ("b = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)", "pool"),
    "upsampled": (
        'b = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
        "(a, , twice)",
        "conv",
    ),
    "upsampled-sum": ("u = Resize(a, , twice) b = Add(u, per_channel)", "conv"),
    "linear": ('b = Resize<mode = "linear">(a, , uneven)', "multilinear-quads"),
    "cubic": ('b = Resize<mode = "cubic">(a, , decimal)', "resample-quads"),
    "concat": (f"c = Concat<axis = 1>(a, a) r = Tanh(c) b = Conv{PADDED}(r, w_32)", "concat"),
    "split": (
        "c, d = Split<axis = 1>(a, halves) e = Neg(c) f = Abs(d) b = Concat<axis = 1>(f, e)",
        "conv",
    ),
    "instance-norm": ("b = InstanceNormalization(a, gain, bias)", "conv"),
    "group-norm": (
        "g = Reshape(a, groups) n = InstanceNormalization(g, per_group, per_group) s = Shape(a)"
        "r = Reshape(n, s) b = Mul(r, per_channel)",
        "conv",
    ),
    "softmax": ("b = Softmax<axis = 1>(a)", "conv"),
    "excitation": (
        "m = GlobalAveragePool(a) c = Conv(m, w_1x1) s = Sigmoid(c) b = Mul(a, s)",
        "conv",
    ),
    "spatial-gate": ("m = ReduceMax(a, one) b = Mul(a, m)", "conv"),
    "tokens": (
        "t = Transpose<perm = [0, 2, 3, 1]>(a) n = LayerNormalization(t, gain)"
        "p = MatMul(n, matrix) r = Transpose<perm = [0, 3, 1, 2]>(p) b = Add(r, a)",
        "matmul",
    ),
}
#: These need ONNX's order, for all of `a` or beside a reader that does not.
MIXED = {
    "pad": 'b = Pad<mode = "reflect">(a, frame)',
    "rows": "b = Concat<axis = 2>(a, a)",
    "softmax-of-rows": "s = Softmax<axis = 3>(a) c = Conv(a, w_1x1) b = Add(s, c)",
    "transpose": "t = Transpose<perm = [0, 1, 3, 2]>(a) b = Conv(t, w_1x1)",
    "shuffle": "c = DepthToSpace<blocksize = 2>(a) b = SpaceToDepth<blocksize = 2>(c)",
    "indices": "p, i = MaxPool<kernel_shape = [2, 2]>(a) c = CastLike(i, p) b = Sub(p, c)",
}
DENSE = f"""c = Conv{PADDED}(a, w) r = Relu(c) j = Concat<axis = 1>(a, r) d = Conv{PADDED}(j, w_32)
    k = Concat<axis = 1>(a, r, d) e = Conv{PADDED}(k, w_48, bias) b = Add(e, a)"""


def noise(shape, seed):
    """Of float16, so that both types have the same numbers."""
    values = np.random.default_rng(seed).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return values.astype(np.float16)


def network(middle, dtype, outputs):
    text = f"""g({np.dtype(dtype).name.removesuffix("32")}[n, 3, h, w] x) => ({outputs}) {{
        z = Conv{PADDED}(x, w_in, bias) a = Tanh(z) {middle} y = Conv{PADDED}(b, w_out) }}"""
    weights = {
        name: noise(shape, i).astype(dtype) for i, (name, shape) in enumerate(SHAPES.items())
    }
    return parse(text, **weights, **NUMBERS)


def check(
    device, middle, dtype=np.float32, sizes=((2, 9, 7), (3, 6, 18)), outputs="y", tolerance=1e-5
):
    """One session at all sizes. Returns the variants that ran at the last."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    model = network(middle, np.float32, outputs).SerializeToString()
    theirs = onnxruntime.InferenceSession(model, options)
    ours = ow.InferenceSession(network(middle, dtype, outputs), device=device)
    traces = set()
    for images, *sides in sizes:
        x = 16 * noise((images, 3, *sides), 99)
        with (
            guarded(device),
            mock.patch.object(device.executor, "run", wraps=device.executor.run) as ran,
        ):
            actual = ours.run(None, {"x": x.astype(dtype)})
        for got, want in zip(actual, theirs.run(None, {"x": x.astype("f")}), strict=True):
            assert difference(got, want) < (tolerance if dtype is np.float32 else 3e-3)
        traces.add(ours.stats()["traces"])
    assert len(traces) == 1, "a new size was traced"
    return [dispatch.variant for dispatch in ran.call_args.args[0].dispatches]


@pytest.fixture(scope="module")
def dtype(device):
    """float16 reaches other code only where there are matrix units."""
    return np.float16 if device.executor.capabilities.matrix_units else np.float32


@pytest.mark.parametrize("name", KEPT)
def test_nothing_is_transposed_on_the_way(device, dtype, name):
    middle, variant = KEPT[name]
    ran = check(device, middle, dtype)
    assert any(variant in each for each in ran)
    assert not [each for each in ran if each.startswith(("transpose", "copy"))]
    convolutions = [each for each in ran if each.startswith("conv-")]
    assert convolutions[-1] == "conv-few-filters", "it reads planes"


@pytest.mark.parametrize("name", MIXED)
def test_operators_that_need_planes(device, name):
    check(device, MIXED[name])


def test_quantized_convolutions(device):
    middle = f"""q, s, o = DynamicQuantizeLinear(a) c = ConvInteger{PADDED}(q, codes, o, zero)
        f = Cast<to = 1>(c) t = Mul(f, s) u, v, w_zero = DynamicQuantizeLinear(t)
        d = ConvInteger<group = 16>(u, depth_codes, w_zero) e = Cast<to = 1>(d) b = Mul(e, v)"""
    ran = check(device, middle, tolerance=1e-2)  # A tie may round the other way.
    assert "conv-depthwise" in ran
    assert "transpose" not in ran


def test_a_stored_program_serves_another_session(device, stored):
    middle = DENSE.replace("b = Add", "f = Add") + " b = Conv<group = 16>(f, w_depth)"
    model = network(middle, np.float32, "y")
    feeds = {"x": noise((2, 3, 9, 7), 0).astype("f")}
    wanted = ow.InferenceSession(model, device=device).run(None, feeds)
    program_store.flush()
    session = ow.InferenceSession(model, device=device)
    np.testing.assert_array_equal(session.run(None, feeds), wanted)
    assert session.stats()["traces"] == 0


def test_an_output_in_the_middle(device, dtype):
    assert "transpose" in check(device, KEPT["residual"][0], dtype, outputs="y, a")


def test_a_shortcut_is_stored_in_its_own_type(device):
    middle = f"c = Conv(a, w_1x1, bias) d = Conv{PADDED}(a, w, bias) b = Add(c, d)"
    session = ow.InferenceSession(network(middle, np.float16, "y"), device=device)
    (plan,) = plans(session, {"x": noise((1, 3, 64, 64), 0)})
    assert plan.scratch_bytes[:3] == (16 * 64 * 64 * 2,) * 3


def test_upsampling_is_in_the_load(device, dtype):
    ran = check(device, KEPT["upsampled"][0], dtype)
    assert all(each.startswith(("conv-", "merge")) for each in ran)


def test_the_phases_of_a_transposed_convolution_keep_their_channels_last(device, dtype):
    middle = "b = ConvTranspose<strides = [2, 2]>(a, w_4x4, bias)"
    ran = check(device, middle, dtype)
    assert "transpose" not in ran
    assert "conv-few-filters" in ran


def test_a_concat_is_read_in_parts(device, dtype):
    assert "concat" not in check(device, DENSE, dtype)


def test_a_split_is_read_where_it_lies(device, dtype):
    middle = f"""c, d = Split<axis = 1>(a, halves) e = Conv{PADDED}(d, w_halves)
        j = Concat<axis = 1>(d, e, c) k = Conv{PADDED}(j, w_32) l = Conv(d, w_8) b = Add(k, l)"""
    assert all(each.startswith(("conv-", "merge")) for each in check(device, middle, dtype))


def test_parts_that_would_take_too_many_bindings_are_joined(baseline_device):
    assert check(baseline_device, DENSE, np.float16).count("concat") == 1


def test_tensors_of_several_bindings(cramped_device, dtype):
    """On a small GPU. A large one would split these sums, into more bindings than Dawn has."""
    own = replace(cramped_device.executor.capabilities, hardware=LAPTOP)
    small = ow.Device._with_capabilities(cramped_device.wgpu_device, own)
    assert "concat" not in check(small, DENSE, dtype, sizes=[(2, 31, 37)])


@pytest.mark.parametrize(
    ("subgroups", "combine"), [(True, "second-pass"), (False, "last-workgroup")]
)
def test_groups_that_no_workgroup_can_keep(device, dtype, monkeypatch, subgroups, combine):
    own = device.executor.capabilities
    own = replace(own, workgroup_size=256, subgroups=subgroups and own.subgroups, matrix_units=())
    small = ow.Device._with_capabilities(device.wgpu_device, own)
    monkeypatch.setattr(small, "tunings", {EVERY_PROBLEM: {"combine": combine}})
    ran = check(small, KEPT["group-norm"][0], dtype, sizes=[(2, 63, 67)])
    assert ran[ran.index("flat") - 1] == "second-pass"
    assert ran[ran.index("flat") - 2].startswith(("columns", "strided"))
    assert ran[ran.index("flat") - 2].endswith("-split") or combine != "second-pass"


def test_tokens_are_not_taken_for_an_image(device):
    """A mean over them would otherwise ask for the whole residual stream transposed."""
    model = parse(
        """g(float[2, 3, 6, 6] x) => (y) {
        c = Conv(x, w_in) f = Reshape(c, flat) t = Transpose<perm = [0, 2, 1]>(f)
        p = MatMul(t, matrix) a = Add(t, p) q = MatMul(a, matrix) b = Add(a, q)
        y = ReduceMean(b, one) }""",
        **{name: noise(SHAPES[name], 0).astype("f") for name in ("w_in", "matrix")},
        flat=[0, 0, -1],
        one=[1],
    )
    session = ow.InferenceSession(model, device=device)
    with mock.patch.object(device.executor, "run", wraps=device.executor.run) as ran:
        session.run(None, {"x": np.ones((2, 3, 6, 6), np.float32)})
    assert not {"transpose", "copy"} & {x.variant for x in ran.call_args.args[0].dispatches}


@pytest.mark.parametrize(
    "middle",
    [DENSE, KEPT["upsampled"][0].replace("b =", "u =") + " b = Conv(u, w)"],
    ids=["parts", "upsampling"],
)
def test_winograd_reads_parts_and_upsamplings(device, monkeypatch, middle):
    if device.executor.capabilities.compiles_slowly:
        pytest.skip("Winograd needs a quick compiler")
    monkeypatch.setattr(winograd, "LEAST_GROUPS", 1)
    monkeypatch.setattr(winograd, "LEAST_CHANNELS", 8)
    ran = check(device, middle)
    assert "conv-winograd" in ran
    assert not {"concat", "map", "transpose", "copy"} & set(ran)
