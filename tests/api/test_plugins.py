"""`ow.operator`, in sessions, pickles, cases and commands."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnx_wgpu as ow
from onnx_wgpu.bench import tuner
from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.runner import Options, Runner
from onnx_wgpu.core.discovery import import_plugin
from onnx_wgpu.gpu.timer import Timer
from onnx_wgpu.graph.session import runner_for
from onnx_wgpu.operators import registry
from onnx_wgpu.runtime import program_store
from scripts import follow_tutorial

HEADER = '<ir_version: 10, opset_import: ["": 18, "my.lab": 1]>'
X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
TENSOR = {"dtype": "float32", "shape": [3, 40]}


@pytest.fixture(autouse=True)
def _no_plugin_stays():
    yield
    registry.PLUGINS.clear()


def model_of(nodes, functions=""):
    graph = f"g (float[n, 4] x) => (float[n, 4] y) {{ {nodes} }}"
    return onnx.parser.parse_model(HEADER + graph + functions)


def result_of(nodes, functions=""):
    return ow.InferenceSession(model_of(nodes, functions)).run(None, {"x": X})[0]


def cases_of(op, case=(), **file):
    case = {"name": "sample", "inputs": {"x": TENSOR}, "outputs": {"y": TENSOR}, **dict(case)}
    (reading := Reading()).add_document({"op": op, "cases": [case], **file}, "cases")
    assert (reading.faults, reading.foreign_tunables) == ([], set())
    return reading.cases


def verdict(op, **case):
    (result,) = Runner(ow.default_device(), Options(timed=False)).run(cases_of(op, case))
    return f"{result.status}: {result.message}"


def test_inputs_attributes_and_outputs():
    @ow.operator("my.lab.Concat")
    def both(x, bias=None, *, scale=1.0, precision="high"):
        y = x * scale if bias is None else x + bias
        return y, y * len(precision)

    assert_array_equal(result_of('a, y = my.lab.Concat<scale = 2.0, precision = "low">(x)'), 6 * X)
    # Though ONNX's operator of that name would be folded.
    nodes = "c = Constant<value_floats = [1.0]>() d = my.lab.Concat(c, c) y = Mul(x, d)"
    assert_array_equal(result_of(nodes), 2 * X)
    assert_array_equal(both(X, X)[0], 2 * X)
    with pytest.raises(ow.InvalidArgumentError, match=r"my.lab.Concat.*no attribute 'shift'"):
        result_of("y = my.lab.Concat<shift = 1>(x)")


def test_a_bare_kernel_in_a_loop_and_in_place_of_a_function():
    wgsl = "fn run(i: u32) { y_store(i, x_at(i) * p.by); }"
    scaled = ow.operator("my.lab.Scaled")(ow.kernel(wgsl, ["x"], ["y"]))
    assert_array_equal(scaled(X, by=3.0), 3 * X)
    loop = """trips = Constant<value_int = 3>() y = Loop(trips, "", x) <body =
        b (int64 i, bool going, float[n, 4] a) => (bool again, float[n, 4] z) {
        again = Identity(going) z = my.lab.Scaled<by = 2.0>(a) }>"""
    assert_array_equal(result_of(loop), 8 * X)
    body = '<domain: "my.lab", opset_import: ["": 18]> Scaled <by> (a) => (z) { z = Neg(a) }'
    assert_array_equal(result_of("y = my.lab.Scaled<by = 2.0>(x)", body), 2 * X)


def test_replacing_is_explicit_and_no_rule_undoes_it():
    with pytest.raises(ow.InvalidArgumentError, match=r"built in.*replace=True"):
        ow.operator("Exp")
    nodes = """one = Constant<value_ints = [1]>() e = Exp(x) s = ReduceSum(e, one) l = Log(s)
        y = Add(l, x)"""
    earlier = ow.InferenceSession(model_of(nodes))
    ow.operator("Exp", replace=True)(lambda x: ow.ops.exp(x) + 1)
    assert_allclose(result_of(nodes), np.log((np.exp(X) + 1).sum(1, keepdims=True)) + X, 1e-5)
    want = np.log(np.exp(X).sum(1, keepdims=True)) + X
    assert_allclose(earlier.run(None, {"x": X})[0], want, rtol=1e-5)
    assert verdict("Exp").startswith("wrong")
    for _ in range(2):  # As a notebook does.
        ow.operator("my.lab.Mine")(abs)
    with pytest.raises(ow.InvalidArgumentError, match=r"declared already, by .*test_plugins"):
        exec('ow.operator("my.lab.Mine")(abs)', {"ow": ow, "__name__": "other"})


@pytest.mark.parametrize(("name", "node"), [("my.lab.Mine",) * 2, ("ai.onnx.Neg", "Neg")])
def test_a_pickle_names_the_plugin_that_it_lacks(name, node):
    ow.operator(name, replace=True)(lambda x: x + 1)
    data = pickle.dumps(ow.InferenceSession(model_of(f"y = {node}(x)")))
    assert_array_equal(pickle.loads(data).run(None, {"x": X})[0], X + 1)
    registry.PLUGINS.clear()
    with pytest.raises(ow.UnsupportedError, match=rf"{name}, which .*test_plugins\.py declared"):
        pickle.loads(data)


def test_without_its_plugin_a_model_or_a_case_says_what_to_do():
    with pytest.raises(ow.UnsupportedError, match=r"my\.lab\.Mine.*--plugin"):
        result_of("y = my.lab.Mine(x)")
    assert "--plugin" in verdict("my.lab.Mine")


def test_only_programs_without_a_plugin_are_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("ONNX_WGPU_PROGRAMS_MB", "8")
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(program_store, "_running_code", lambda: "this code")
    branch = """yes = Constant<value = bool {1}>() y = If(yes) <
        then_branch = a () => (float[n, 4] z) { z = my.lab.Mine(x) },
        else_branch = b () => (float[n, 4] z) { z = Neg(x) }>"""
    ow.operator("my.lab.Mine")(ow.ops.abs)
    ow.operator("Relu", replace=True)(ow.ops.abs)
    for nodes in "y = my.lab.Mine(x)", branch, "y = Relu(x)", "y = Neg(x)":
        runner, _ = runner_for(ow.InferenceSession(model_of(nodes)), {"x": X})
        assert (runner.entry is not None) == (nodes == "y = Neg(x)")


def test_check_compares_with_the_reference():
    def declare(reference):
        ow.operator("my.lab.Cast", reference=reference)(lambda x, *, by=1.0: x * by)

    declare(lambda x, by: np.multiply(x, by, out=x).astype(np.float64))
    assert verdict("my.lab.Cast", attrs={"by": 2}).startswith("ok")
    declare(lambda x: x + 1)
    assert "120 of 120 values differ" in verdict("my.lab.Cast")
    declare(lambda x: x[0])
    assert "declared float32[3, 40], but Cast gives float32[40]" in verdict("my.lab.Cast")
    declare(lambda x: 1 // 0)
    assert "the reference failed: ZeroDivisionError" in verdict("my.lab.Cast")
    declare(None)
    assert "give `ow.operator` a `reference`" in verdict("my.lab.Cast")


def test_tune_tries_the_cases_space_and_calls_take_the_winner(monkeypatch, tmp_path):
    """Only FAST=3 is wrong, and here a higher setting always counts as quicker."""
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    wgsl = "fn run(i: u32) { y_store(i, x_at(i) + f32(FAST == 3u) + f32(FAST) * p.shown); }"
    kernel = ow.kernel(wgsl, ["x"], ["y"], {"FAST": [0, 1, 2, 3, 4]})
    mine = ow.operator("my.lab.Mine", reference=lambda x, shown: x)(kernel)

    class Timing:
        def __init__(self, runs):
            source = runs[0][0].dispatches[0].shader.source
            self.median = 9 - next(n for n in range(5) if f"FAST = {n}u" in source)

    monkeypatch.setattr(Timer, "compare", lambda _, calls, cold: list(map(Timing, calls)))
    cases = cases_of("Mine", {"attrs": {"shown": 0.0}}, tunableSpace={"FAST": [2, 3, 7]})
    (outcome,) = tuner.tune(cases, ow.default_device(), seconds=60)
    assert [*outcome.winner.values()] == [{"FAST": 2}]
    assert [bool(trial.rejected) for trial in outcome.trials] == [False, False, True]
    assert outcome.unusable_settings == ["FAST=7"]
    later = ow.Device()
    assert mine(ow.asarray(np.zeros((3, 40), "f4"), device=later), shown=1.0).max().item() == 2
    later.close()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "there is no plugin"),
        ("\nimport missing_module", r"broken\.py:2: ModuleNotFoundError"),
        ("def", "SyntaxError"),
        ("import onnx_wgpu as ow\n@ow.operator\ndef f(x): ...", r'write @ow\.operator\("my'),
    ],
)
def test_a_plugin_that_fails_says_where(text, words, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    if text:
        (tmp_path / "broken.py").write_text(text)
    with pytest.raises(ow.InvalidArgumentError, match=words):
        import_plugin(str(tmp_path / "broken.py"))


def test_exec_hands_a_plugin_to_the_patch(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "mine.py").write_text('import onnx_wgpu as ow\now.operator("my.lab.Mine")(abs)')
    onnx.save(model_of("y = my.lab.Mine(x)"), tmp_path / "m.onnx")
    code = """import os; model = os.path.abspath("m.onnx"); os.chdir(os.sep); import onnxruntime
print(onnxruntime.InferenceSession(model).run(None, {"x": [[-1, 2, -3, 4]]})[0].tolist())"""
    command = [sys.executable, "-m", "onnx_wgpu", "exec", "--plugin", "mine", "-c", code]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [[1, 2, 3, 4]]


def test_the_tutorial(tmp_path):
    """`make wheel` follows its timings too."""
    follow_tutorial.follow(tmp_path, lambda line: "bench" not in line and "tune" not in line)
    assert "fn ow_workgroup_sum" in next((tmp_path / "web").glob("*.wgsl")).read_text()
