"""Work is linear in a node's inputs and a model's branches, and nesting has a limit."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from onnx import helper
from small_models import noise, parse

import onnx_wgpu as ow


def joined(node, count, step="Identity"):
    feeds = {f"x{i}": noise(5, 4) for i in range(count)}
    inputs = ", ".join(f"float[n, m] {name}" for name in feeds)
    steps = " ".join(f"s{name} = {step}({name})" for name in feeds)
    names = ", ".join(f"s{name}" for name in feeds)
    return parse(f"g({inputs}) => (y) {{ {steps} y = {node}({names}) }}"), feeds


def branches(count):
    nodes = "".join(
        f"""c{i} = Greater(x{i}, zero) y{i} = If(c{i}) <
            then_branch = t() => (n{i}) {{ n{i} = Neg(x{i}) }},
            else_branch = e() => (p{i}) {{ p{i} = Abs(x{i}) }}> x{i + 1} = Softsign(y{i}) """
        for i in range(count)
    )
    return parse(f"g(float[1] x0) => (x{count}) {{ {nodes} }}", zero=0.0), {"x0": np.float32([1])}


def lines_run(model, feeds):
    """A measure of the first run's work that no other process disturbs."""
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    session = ow.InferenceSession(model)
    sys.settrace(count)
    try:
        session.run(None, feeds)
    finally:
        sys.settrace(None)
    return lines


@pytest.mark.parametrize(
    ("node", "step"),
    [("Sum", "Neg"), ("Concat<axis = 0>", "Identity"), ("Concat<axis = 1>", "Softmax")],
)
def test_work_is_linear_in_a_nodes_inputs(node, step):
    ow.InferenceSession((small := joined(node, 70, step))[0]).run(None, small[1])
    assert lines_run(*joined(node, 280, step)) < 5 * lines_run(*small)


def test_a_long_concat_has_every_input_in_its_place():
    model, feeds = joined("Concat<axis = 0>", 100)
    feeds = {name: noise(2 + i % 7, 4) + i for i, name in enumerate(feeds)}
    (y,) = ow.InferenceSession(model).run(None, feeds)
    np.testing.assert_array_equal(y, np.concatenate(list(feeds.values())))


def test_memory_is_linear_in_the_branches(device):
    def kept(count):
        model, feeds = branches(count)
        # What earlier tests left in a shared device would serve the small model only.
        session = ow.InferenceSession(model, device=ow.Device.from_wgpu(device.wgpu_device))
        tracemalloc.start()
        session.run(None, feeds)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    _, few, many = kept(2), kept(60), kept(360)
    assert many < 7 * few


def test_a_run_of_more_stages_than_are_usually_kept_is_replayed(monkeypatch):
    monkeypatch.setattr("onnx_wgpu.compiler.program.MAX_STAGES", 8)
    monkeypatch.setattr("onnx_wgpu.runtime.runner.KEPT_DISPATCHES", 100)
    model, feeds = branches(30)
    session = ow.InferenceSession(model)
    first = session.run(None, feeds)
    monkeypatch.delattr("onnx_wgpu.compiler.program.Stage.bind")
    assert session.run(None, feeds) == first
    assert session.stats()["traces"] == 1


def nested(op, depth):
    model = parse("g(float[1] x, bool c, int64 n) => (y) { y = Neg(x) }")
    graph = model.graph
    for level in range(depth):
        (node,) = graph.node
        inner = parse(
            f"g(i{level}, c{level}) => (c{level}, y{level}) {{ y{level} = Neg(x) }}"
        ).graph
        if op == "If":
            del inner.input[:], inner.output[0]
        subgraphs = dict.fromkeys(
            ["body"] if op == "Loop" else ["else_branch", "then_branch"], inner
        )
        operands = ["n", "c"] if op == "Loop" else ["c"]
        node.CopyFrom(helper.make_node(op, operands, list(node.output), **subgraphs))
        graph = node.attribute[-1].g
    return model


@pytest.mark.parametrize(("op", "limit"), [("If", 32), ("Loop", 16)])
def test_nesting_has_a_limit(op, limit):
    (y,) = ow.InferenceSession(nested(op, limit)).run(None, {"x": [2], "c": True, "n": 1})
    assert y.item() == -2
    for model in (nested(op, limit + 1), nested(op, 400), nested(op, 40).SerializeToString()):
        with pytest.raises(ow.UnsupportedError, match="may nest 32 deep, and loops 16"):
            ow.InferenceSession(model)


def with_functions(callees):
    """Function `i` calls those of `callees[i]` in turn."""
    model = parse("g(float[1] x) => (y) { y = my.f0(x) }")
    for i, called in enumerate(callees):
        nodes = [helper.make_node("Neg", ["x"], ["t0"])]
        nodes += [
            helper.make_node(f"f{other}", [f"t{n}"], [f"t{n + 1}"], domain="my")
            for n, other in enumerate(called)
        ]
        outputs = nodes[-1].output
        model.functions.append(
            helper.make_function("my", f"f{i}", ["x"], outputs, nodes, model.opset_import)
        )
    return model


def test_functions_that_multiply_or_recur_are_refused():
    def doubling(depth):
        return with_functions([*([i + 1] * 2 for i in range(depth)), []])

    assert ow.InferenceSession(doubling(3)).run(None, {"x": [2]}) == [-2]
    with pytest.raises(ow.UnsupportedError, match="over 1,000,000 nodes"):
        ow.InferenceSession(doubling(40))
    with pytest.raises(ow.InvalidArgumentError, match="calls itself"):
        ow.InferenceSession(with_functions([[1], [0]]))
