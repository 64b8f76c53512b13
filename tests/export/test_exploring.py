"""An export must hold a stage and alternatives for every size, so these try every size."""

from itertools import product

import numpy as np
import onnx
import pytest
from export_samples import BRANCHES, HOURGLASS, write_text_model
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_wgpu as ow
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT32, INT64
from onnx_wgpu.core.hardware import LAPTOP
from onnx_wgpu.core.symbolic.formulas import OPERATIONS, Formulas
from onnx_wgpu.core.symbolic.guards import Guard
from onnx_wgpu.export import exploring, intervals
from onnx_wgpu.export.exploring import Feed, explore
from onnx_wgpu.export.intervals import Interval
from onnx_wgpu.export.regions import Space, Variable
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.session import graph_of

ends = st.lists(st.integers(-9, 9), min_size=2, max_size=2).map(sorted)


@pytest.mark.parametrize("op", OPERATIONS)
@settings(max_examples=60)
@given(ends, ends)
def test_an_interval_holds_every_value_and_is_exact_at_a_point(op, a, b):
    def bounds(*operands):
        with np.errstate(all="ignore"):
            return intervals.apply(op, *(Interval(*np.float64(own)) for own in operands))

    low, high = bounds(a, b)
    for x, y in product(range(a[0], a[1] + 1), range(b[0], b[1] + 1)):
        value = OPERATIONS[op](x, y)
        assert np.isnan(value) or low <= value <= high
    np.testing.assert_array_equal(bounds([a[0]] * 2, [b[0]] * 2), [OPERATIONS[op](a[0], b[0])] * 2)


def formulas_of(*records):
    formulas = Formulas()
    formulas.records = list(records)
    return formulas


def test_the_search_finds_one_point_among_billions_and_knows_when_there_is_none():
    formulas = formulas_of(("symbol", 0, 0), ("symbol", 1, 0), ("*", 0, 1), ("-", 0, 1))
    space = Space([Variable(1, 1 << 17), Variable(1, 1 << 17)])

    def point(area, difference):
        guards = Guard(2, area, area, ("", "")), Guard(3, difference, difference, ("", ""))
        return space.point(space.region(guards, formulas))

    assert point(70_001 * 9_973, 70_001 - 9_973) == [70_001, 9_973]
    assert point(70_001 * 9_973, 5) is None


def test_the_search_finds_floats():
    formulas = formulas_of(("symbol", 0, 0), ("number", 0.375, 0), ("==", 0, 1))
    space = Space([Variable(-3e38, 3e38, is_float=True)])
    assert space.point(space.region([Guard(2, 1, 1, ("", ""))], formulas)) == [0.375]


def explored(tmp_path, text, feeds, ranges):
    graph = graph_of(ow.InferenceSession(onnx.load(write_text_model(tmp_path, text))))
    capabilities = Capabilities(hardware=LAPTOP)
    return explore(lambda *values: Scope().run(graph, values), feeds, ranges, capabilities)


def served(rivals, symbols):
    """The stage for these symbols, if it has an alternative for every step; and what follows."""
    for stage, following in rivals.stages.items():
        if stage.admits(symbols):
            values = stage.schedule.formulas.evaluate(symbols, [])
            assert all(choice.find(values) for choice in stage.schedule.choices), symbols
            return stage, following
    return None, None


def test_every_size_is_served_unless_the_model_fails_at_it(tmp_path):
    ranges = {"batch": range(1, 4), "height": range(2, 24), "width": range(2, 150)}
    feeds = [Feed("x", FLOAT32, ("batch", 2, "height", "width"))]
    found = explored(tmp_path, HOURGLASS, feeds, ranges)
    for batch, height, width in product(*ranges.values()):
        stage, _ = served(found.first, [batch, 2, height, width])
        assert bool(stage) == (height % 2 == width % 2 == 0)
    assert len(found.first.refusals) <= 8


def test_a_reduction_is_served_over_wide_ranges_of_every_axis(tmp_path):
    text = "g (float[b, c, n] x) => (float[b, c, n] y) { y = Softmax<axis = 1>(x) }"
    ranges = {"b": range(2, 33), "c": range(2, 513), "n": range(2, 1025)}
    found = explored(tmp_path, text, [Feed("x", FLOAT32, ("b", "c", "n"))], ranges)
    sample = product(*(each[::29] for each in ranges.values()))
    assert all(served(found.first, list(sizes))[0] for sizes in sample)


def test_every_size_of_a_product_is_served(tmp_path):
    text = "g (float[m, k] a, float[k, 768] b) => (float[m, 768] y) { y = MatMul(a, b) }"
    ranges = {"m": range(1, 1500), "k": range(500, 508)}
    feeds = [Feed("a", FLOAT32, ("m", "k")), Feed("b", FLOAT32, ("k", 768))]
    found = explored(tmp_path, text, feeds, ranges)
    assert found.notes == []
    assert max(stage.schedule.alternatives for stage in found.first.stages) > 2
    assert all(served(found.first, [m, k, k, 768])[0] for m, k in product(*ranges.values()))


def test_every_branch_and_count_is_served(tmp_path):
    feeds = [Feed("x", FLOAT32, ("n",)), Feed("mode", INT64, ())]
    found = explored(tmp_path, BRANCHES, feeds, {"n": range(40)})
    for n, mode in product(range(1, 40), (-7, 0, 1, 1 << 40)):
        counting = served(served(found.first, [n])[1], [n, mode])[1]
        assert all(served(counting, [n, mode, count])[0].then is None for count in range(n + 1))


def test_a_node_that_pins_a_size_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(exploring, "MAX_RIVALS", 8)
    text = """g (float[n, 2] x) => (float[2] y) <float[2] zero = {0, 0}> {
        [steps] y = Scan(zero, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] r) =>
            (float[2] t) { t = Add(s, r) }> }"""
    feeds = [Feed("x", FLOAT32, ("n", 2))]
    assert len(explored(tmp_path, text, feeds, {"n": range(1, 6)}).first.stages) == 5
    with pytest.raises(ow.UnsupportedError, match=r"Scan 'steps'.* for n being.*narrow a range"):
        explored(tmp_path, text, feeds, {"n": range(1, 100)})


def test_too_many_counts_are_refused_early(tmp_path):
    steps = " ".join(
        f"p{i} = NonZero(x)  s{i + 1} = Concat<axis = 1>(s{i}, p{i})" for i in range(12)
    )
    text = f"g (float[9] x, int64[1, 1] s0) => (int64[1, n] s12) {{ {steps} }}"
    with pytest.raises(ow.UnsupportedError, match="at every turn, such as what NonZero"):
        explored(tmp_path, text, [Feed("x", FLOAT32, (9,)), Feed("s0", INT64, (1, 1))], {})


def test_sizes_beyond_a_buffer_get_a_note(tmp_path):
    text = "g (float[n, 1024] x) => (float[n, 1024] y) { y = Relu(x) }"
    found = explored(tmp_path, text, [Feed("x", FLOAT32, ("n", 1024))], {"n": range(2, 1 << 17)})
    assert "exceeds WebGPU's limit" in found.notes[0]
    assert served(found.first, [1 << 16, 1024])[0]
