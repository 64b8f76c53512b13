"""Linear attention and its gates, against the oracle and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from against_runtime import assert_same, compare, compare_runs, theirs
from guarded import check, guarded, random_array, run

import onnx_wgpu as ow
from onnx_wgpu.bench.oracle import expected
from onnx_wgpu.kernels.linear_attention import planner
from onnx_wgpu.operators.registry import MICROSOFT

NEAR = {"rtol": 1e-4, "atol": 1e-5}


def tokens(length, heads=(2, 2, 4), sizes=(16, 16), rule="gated_delta", dtype="float32", **more):
    """Inputs and attributes. `heads` are those of q, k and v."""
    outer, random = (more.get("batch", 2), length), np.random.default_rng(length)
    shapes = zip(heads, (sizes[0], *sizes), strict=True)
    q, k, v = (random.normal(size=(*outer, *shape)) for shape in shapes)
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    inputs = [x.reshape(*outer, x.shape[2] * x.shape[3]) for x in (q, k, v)]
    inputs.append(random.normal(size=(outer[0], heads[2], *sizes)))
    decays = heads[2] * (sizes[0] if more.get("by_key") else 1)
    inputs.append(-random.uniform(0, 0.3, (*outer, decays)) if "gated" in rule else None)
    inputs.append(random.uniform(0, 1, (*outer, heads[2])) if "delta" in rule else None)
    inputs = [None if x is None else x.astype(dtype) for x in inputs]
    return inputs, {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule}


def agree(device, op, inputs, attributes, outputs=2):
    variant = check(device, op, inputs, attributes, outputs=outputs, domain=MICROSOFT)
    wanted = theirs(f"{MICROSOFT}.{op}", inputs, attributes, outputs)
    assert_same(expected(op, inputs, attributes, outputs=outputs, domain=MICROSOFT), wanted, **NEAR)
    return variant


@pytest.mark.parametrize(
    "options",
    [
        {"length": 1},
        {"length": 19, "sizes": (128, 128), "batch": 1},
        {"length": 9, "heads": (6, 2, 2), "sizes": (7, 37), "rule": "gated", "by_key": True},
        {"length": 8, "heads": (2, 4, 4), "sizes": (40, 12), "rule": "delta"},
        {"length": 5, "heads": (1, 1, 1), "sizes": (512, 10), "by_key": True},
        {"length": 17, "heads": (3, 3, 3), "sizes": (1, 1), "rule": "linear"},
    ],
    ids=str,
)
def test_rules_heads_and_sizes(any_device, options):
    assert "linear-attention" in agree(any_device, "LinearAttention", *tokens(**options))


def test_float16_rounds_only_its_results(device):
    check(device, "LinearAttention", *tokens(40, dtype="float16"), outputs=2, domain=MICROSOFT)


def test_a_prompt_of_any_length_is_one_dispatch_of_one_trace():
    runs, attributes = zip(*(tokens(length) for length in (5, 64, 301)), strict=True)
    stats = compare_runs(f"{MICROSOFT}.LinearAttention", runs, attributes[0], 2, **NEAR)
    assert (stats["traces"], stats["dispatches"]) == (1, len(runs))


def test_a_long_sequence_goes_on_in_further_dispatches(device, monkeypatch):
    inputs, attributes = tokens(70_000, (1, 1, 1), (4, 4), batch=1)
    actual, _ = run(device, "LinearAttention", inputs, attributes, outputs=2, domain=MICROSOFT)
    assert_same(actual, theirs(f"{MICROSOFT}.LinearAttention", inputs, attributes, 2), **NEAR)
    monkeypatch.setattr(planner, "SPAN", 5)
    check(device, "LinearAttention", *tokens(23, (4, 2, 2)), outputs=3)


@pytest.mark.parametrize("length", [2, 11])
def test_a_window_has_the_last_states(device, length):
    inputs, attributes = tokens(length)
    inputs[3] = np.stack([np.full_like(inputs[3], np.nan)] * 2 + [inputs[3]])
    attributes["state_window"] = 3
    check(device, "LinearAttention", inputs, attributes, outputs=2, domain=MICROSOFT)


def packed(lengths, by_key=False):
    (q, k, v, state, decay, beta), _ = tokens(sum(lengths), sizes=(16, 8), batch=1, by_key=by_key)
    q, k, v = (x[0].reshape(sum(lengths), heads, -1) for x, heads in ((q, 2), (k, 2), (v, 4)))
    state = random_array((len(lengths), 4, 8, 16), "float32")
    decay = decay[0].reshape(-1, 4, 16) if by_key else decay[0]
    return [q, k, v, np.cumsum([0, *lengths], dtype=np.int32), decay, beta[0], state]


@pytest.mark.parametrize(("gate", "by_key"), [("none", False), ("softplus", False), ("kda", True)])
def test_sequences_of_any_lengths_lie_end_to_end(any_device, gate, by_key):
    inputs, attributes = packed([3, 1, 18], by_key), {"gate_activation": gate}
    if gate != "none":
        inputs += [random_array(shape, "float32") for shape in (4, (4, 16) if by_key else 4)]
        inputs[1] *= 3
        inputs[0][2] = 1e-7
        attributes |= {"beta_activation": "sigmoid", "qk_l2_norm": 1}
    agree(any_device, "GatedDeltaNet", inputs, attributes)


def test_equal_lengths_and_packed_rows(device):
    q, k, v, _, *rest = packed([5, 5])
    rows = np.concatenate([x.reshape(10, -1) for x in (q, k, v)], 1)
    agree(device, "GatedDeltaNet", [rows, None, None, None, *rest], {})
    batches = [x.reshape(2, 5, *x.shape[1:]) for x in (q, k, v, *rest[:2])]
    agree(device, "GatedDeltaNet", [*batches[:3], None, *batches[3:]], {})


@pytest.mark.parametrize("offsets", [[0, 5, 4, 9], [1, 2, 3, 9], [0, 2, 3, 8], [0, -1, 3, 9]])
def test_bad_offsets_are_an_error(device, offsets):
    inputs = packed([3, 3, 3])
    inputs[3] = np.int32(offsets)
    with pytest.raises(ow.InvalidArgumentError, match="must rise from 0 to 9"):
        run(device, "GatedDeltaNet", inputs, {}, outputs=2, domain=MICROSOFT)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_gates(device, dtype):
    x, y, gate = (random_array((2, 3, 24), dtype, seed) for seed in range(3))
    each = [random_array(24, "float32", seed) for seed in range(2)]
    for op, inputs, attributes, outputs in [
        ("LinearAttentionGate", [x * 30, *each, y], {}, 2),
        ("GatedRMSNorm", [x, y[0, 0, :8], gate], {"epsilon": 0.1}, 1),
        ("GatedRMSNorm", [x, y[0, 0], gate], {"activation": "sigmoid"}, 1),
        ("GatedAdd", [x, y, gate[..., :1]], {}, 1),
    ]:
        check(device, op, inputs, attributes, outputs=outputs, domain=MICROSOFT)
        if dtype == "float32":
            compare(device, f"{MICROSOFT}.{op}", inputs, attributes, outputs)
    check(device, "GatedAdd", [x, y, gate, y[0, 0, :, None]], domain=MICROSOFT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"update_rule": "other"}, "update_rule"),
        ({"kv_num_heads": 3}, "broadcast|divide"),
        ({"q_num_heads": 0}, "divide into 0 heads"),
        ({"state_window": 3}, "state_window of 3"),
    ],
)
def test_what_does_not_fit_is_named(device, change, message):
    inputs, attributes = tokens(3)
    with pytest.raises(ow.InvalidArgumentError, match=message):
        run(device, "LinearAttention", inputs, attributes | change, domain=MICROSOFT)


UNIT = """<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
    g (float16[2,{n},2,40] q, float16[2,{n},2,40] k, float16[2,{n},48] v, float[2,4,40,12] past,
       float16[2,{n},4] beta) => (y, state) <int64[3] flat = {{0, 0, -1}}, float16 c = {{13312}}> {{
        unit_q = LpNormalization<axis={axis}>(q)
        unit_k = LpNormalization(k)
        flat_q = Reshape(unit_q, flat)
        scaled_q = Mul(flat_q, c)
        flat_k = Reshape(unit_k, flat)
        y, state = com.microsoft.LinearAttention
            <q_num_heads=2, kv_num_heads=4, update_rule="delta">(
            scaled_q, flat_k, v, past, "", beta) }}"""


@pytest.mark.parametrize(("n", "axis", "fuses"), [(1, -1, True), (3, -1, False), (1, 2, False)])
def test_a_lone_token_is_normalized_in_the_kernel(device, n, axis, fuses):
    model = onnx.parser.parse_model(UNIT.format(n=n, axis=axis))
    fused, apart = (ow.InferenceSession(model, device=device, fuse=x) for x in (True, False))
    feeds = {
        arg.name: random_array(arg.shape, "float16" if "16" in arg.type else "float32", seed)
        for seed, arg in enumerate(fused.get_inputs())
    }
    for x in (feeds["q"], feeds["k"]):
        x[0] *= np.float16([[1e4], [1e-6]])
    feeds["q"][1, :, 0] = feeds["k"][1, :, 1] = 0
    with guarded(device):
        actual = fused.run(None, feeds)
    for got, wanted in zip(actual, apart.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-3 * abs(wanted).max())
    assert (fused.stats()["dispatches"] == 1) == fuses
