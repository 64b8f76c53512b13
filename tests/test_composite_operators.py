"""Operators made of other operators, in forms that ONNX's node tests do not reach."""

import numpy as np
import onnx
import pytest
from guarded import check, random_array, run

import onnx_wgpu as ow
from onnx_wgpu import backend


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 17, 9), (2, 3, 33, 9)]),
        ("ij,jk,kl", [(5, 7), (7, 3), (3, 6)]),
        ("...ij,...jk->...ki", [(4, 1, 5, 7), (3, 7, 2)]),
        ("iij,jk->ik", [(4, 4, 3), (3, 5)]),
        ("ab,cd->da", [(3, 4), (5, 1)]),
        ("ij,ij->i", [(6, 1), (6, 5)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
        ("ij,jk", [(3, 0), (0, 2)]),
        (",i->i", [(), (3,)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_einsum(device, equation, shapes, dtype):
    inputs = [random_array(shape, "int8", i, 9).astype(dtype) for i, shape in enumerate(shapes)]
    (y,), _ = run(device, "Einsum", inputs, {"equation": equation})
    np.testing.assert_array_equal(y, np.einsum(equation, *inputs), strict=True)


@pytest.mark.parametrize("equation", ["ij", "ij,jk->il", "ijk,jk", "ij,ik", "i.j,jk", "ij,jk->ii"])
def test_a_bad_equation_is_refused(equation):
    with pytest.raises(ow.InvalidArgumentError, match="Einsum"):
        ow.ops.einsum(np.ones((2, 3), np.float32), np.ones((3, 4), np.float32), equation=equation)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(any_device, interleaved):
    x, ids = random_array([2, 3, 37, 20], "float32"), np.arange(74).reshape(2, 37) % 50
    cos, sin = (random_array([50, 7], "float32", seed) for seed in (1, 2))
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": 14}
    check(any_device, "RotaryEmbedding", [x, cos, sin, ids], attributes)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_lrn(device, size):
    x = random_array([2, 7, 9, 5], "float32")
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    sums = sum(squares[:, i : i + 7] for i in range(size))
    (y,), _ = run(device, "LRN", [x], {"size": size, "alpha": 0.5})
    np.testing.assert_allclose(y, x / (1 + 0.5 / size * sums) ** 0.75, rtol=1e-5)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_short_sequence_in_a_batch_runs_as_if_alone(device, op, gates):
    shapes = [(5, 2, 3), (2, gates * 4, 3), (2, gates * 4, 4), (2, gates * 8)]
    x, *weights = (random_array(shape, "float32", i) for i, shape in enumerate(shapes))
    attributes, lengths = {"direction": "bidirectional"}, np.array([5, 3], np.int32)
    (y, last), _ = run(device, op, [x, *weights, lengths], attributes, outputs=2)
    (alone, its_last), _ = run(device, op, [x[:3, 1:], *weights], attributes, outputs=2)
    np.testing.assert_allclose(y[:3, :, 1:], alone, atol=1e-5)
    np.testing.assert_allclose(last[:, 1:], its_last, atol=1e-5)
    assert not y[3:, :, 1].any()


def test_a_loop_follows_a_condition_computed_on_the_gpu(device):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        doubling (float x, float limit) => (float y, float[N] seen) {
            starts = Less(x, limit)
            y, seen = Loop("", starts, x) <
                body = step (int64 i, bool going, float a) => (bool more, float b, float before) {
                    b = Add(a, a)
                    more = Less(b, limit)
                    before = Identity(a)
                }>
        }""")
    prepared = backend.prepare(model, device)
    for limit, last, seen in [(5, 8, [1, 2, 4]), (0, 1, []), (2, 2, [1]), (5, 8, [1, 2, 4])]:
        outputs = prepared.run([np.array(1, np.float32), np.array(limit, np.float32)])
        assert [output.tolist() for output in outputs] == [last, seen]
