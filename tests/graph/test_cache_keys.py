"""No result depends on what was computed before it."""

import numpy as np
import onnxruntime
import pytest
from small_models import noise, parse

import onnx_wgpu as ow


@pytest.mark.parametrize(
    ("steps", "signs"),
    [("r = Div(one, x)", [1, -1]), ("a = Abs(x) r = Div(one, a)", [1, 1])],
    ids=["zero", "its magnitude"],
)
def test_a_branch_on_the_sign_of_a_zero(steps, signs):
    text = f"""g(float x) => (float y) {{ {steps} c = Less(r, zero) y = If(c) <
        then_branch = t() => (float n) {{ n = Neg(one) }},
        else_branch = e() => (float p) {{ p = Abs(one) }}> }}"""
    session = ow.InferenceSession(parse(text, one=1.0, zero=0.0))
    assert [session.run(None, {"x": x})[0] for x in (0.0, -0.0) * 2] == signs * 2


def test_attentions_with_one_length_and_other_queries():
    feeds, nodes = {"last": np.int32([6]), "total": np.array(7, np.int32)}, ""
    for n in (1, 3):
        feeds |= {f"x{n}": noise(1, n, 16), f"past{n}": noise(1, 1, 8, 16) * n}
        nodes += f"""y{n}, k{n}, v{n} = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1>(x{n}, x{n}, x{n}, past{n}, past{n}, last, total) """
    kinds = {"int32": "int32", "float32": "float"}
    inputs = (f"{kinds[x.dtype.name]}{list(x.shape) or ''} {name}" for name, x in feeds.items())
    model = parse(f"g({', '.join(inputs)}) => (y1, y3) {{ {nodes} }}")
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(ow.InferenceSession(model).run(None, feeds), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_seeded_draws_go_on_when_other_outputs_are_asked_for():
    model = parse("g() => (r, n) { r = RandomNormal<shape = [4], seed = 1.0>() n = Neg(r) }")
    mixed, alike = ow.InferenceSession(model), ow.InferenceSession(model)
    draws = [mixed.run(names, {})[0] for names in (["r"], ["r", "n"])]
    assert not np.array_equal(*draws)
    np.testing.assert_array_equal(draws, [alike.run(["r"], {})[0] for _ in draws])


def test_an_attribute_is_known_by_its_contents_and_not_by_how_it_prints():
    class Terse(list):
        def __repr__(self):
            return "[...]"

    x = noise(2, 3, 4)
    for order in ([0, 2, 1], [2, 1, 0]):
        for given in (iter(order), Terse(order), ow.asarray(order)):
            assert ow.ops.transpose(x, perm=given).shape == x.transpose(order).shape
