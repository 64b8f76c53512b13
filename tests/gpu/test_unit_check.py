"""Matrix units that are wrong, slow or broken are not used."""

import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import onnx_wgpu as ow
from onnx_wgpu.cli import app
from onnx_wgpu.gpu.executor import Executor
from onnx_wgpu.gpu.matrix_units import operand_in
from onnx_wgpu.gpu.pipelines import Pipelines
from onnx_wgpu.runtime import unit_check
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.verdicts import SETTING, Verdicts

X = (np.arange(40 * 40).reshape(40, 40) % 7 - 3).astype(np.float16)
BYTES = X.astype(np.int8)


def on_units(plan):
    return any(operand_in(dispatch.shader.source) for dispatch in plan.dispatches)


class Units:
    """Opens devices whose trials take as long as it says, and notes the Plans that run on them."""

    def __init__(self, device, monkeypatch):
        self._device, self._monkeypatch = device, monkeypatch
        self.seconds, self.plans, self.trials = {"f16": 0.5, "i8": 0.5, None: 1}, [], []
        run, judge = Executor.run, unit_check._Contest.judge

        def noted(executor, plan, inputs):
            self.plans.append(plan)
            return run(executor, plan, inputs)

        def judged(contest):
            self.trials.append(contest.trial.name)
            return judge(contest)

        def seconds(contender, _):
            operands = (operand_in(each.shader.source) for each in contender._plan.dispatches)
            return self.seconds[next(filter(None, operands), None)]

        monkeypatch.setattr(Executor, "run", noted)
        monkeypatch.setattr(unit_check._Contest, "judge", judged)
        self.best_seconds = unit_check._Contender.best_seconds
        monkeypatch.setattr(unit_check._Contender, "best_seconds", seconds)

    def open(self):
        return ow.Device.from_wgpu(self._device.wgpu_device)

    def spoil(self, old, new, family=""):
        """As a faulty driver would."""
        compile_shader = Pipelines._compile

        def spoiled(pipelines, shader):
            if shader.name.startswith(family):
                shader = replace(shader, source=shader.source.replace(old, new))
            return compile_shader(pipelines, shader)

        self._monkeypatch.setattr(Pipelines, "_compile", spoiled)

    def multiply(self, device, x=X):
        """Whether the product, which must be right, ran on the units."""
        function = ow.ops.matmul if x is X else ow.ops.matmul_integer
        y = function(ow.asarray(x, device=device), x).numpy()
        np.testing.assert_array_equal(y, x.astype(int) @ x.astype(int))
        return on_units(self.plans[-1])


@pytest.fixture
def units(device, monkeypatch, tmp_path):
    if not {"f16", "i8"} <= {unit.operand for unit in device.executor.adapter.matrix_units}:
        pytest.skip("needs Dawn, and an adapter with matrix units for float16 and for bytes")
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv(SETTING, raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield Units(device, monkeypatch)


def test_each_trial_reaches_its_kernel_and_passes(units):
    executor = units.open().executor
    for trial in unit_check.TRIALS:
        units.plans.clear()
        assert unit_check._Contest(trial, executor).judge().finding.startswith("is right")
        tried, plain = units.plans
        shaders = [each.shader for each in tried.dispatches if operand_in(each.shader.source)]
        assert any(shader.name.startswith(trial.family) for shader in shaders), trial.name
        assert not on_units(plain)


def test_only_units_that_are_used_are_tried_and_only_once(units):
    device = units.open()
    ow.ops.matmul(ow.asarray(X, np.float32, device=device), X.astype(np.float32)).numpy()
    assert units.trials == []
    assert units.multiply(device)
    assert units.multiply(units.open())
    assert units.trials == ["float16 product"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("row_major", "col_major", "gives wrong results"),
        ("subgroupMatrixMultiplyAccumulate", "missing", "fails: .* did not compile"),
    ],
)
def test_faulty_units_are_not_used_and_that_is_said_once(units, old, new, words):
    units.spoil(old, new)
    device = units.open()
    with pytest.warns(UserWarning, match=f"float16 product {words}") as said:
        assert not units.multiply(device)
    assert len(said) == 1
    for own in (device, units.open()):
        assert not units.multiply(own)
        assert not units.multiply(own, BYTES)
    assert units.trials == ["float16 product"]
    assert "not used: the float16 product" in CliRunner().invoke(app, ["devices"]).output


def test_slow_units_are_not_used_but_the_other_kind_is(units):
    units.seconds["i8"] = 2
    device = units.open()
    with pytest.warns(UserWarning, match="8-bit product takes 2.0 times as long"):
        assert not units.multiply(device, BYTES)
    for own in (device, units.open()):
        assert not units.multiply(own, BYTES)
        assert units.multiply(own)


def test_units_that_really_are_slow_are_found_out(units, monkeypatch):
    monkeypatch.setattr(unit_check._Contender, "best_seconds", units.best_seconds)
    plan = unit_check.fixed_plan

    def slowed(outputs, target):
        own, registers = plan(outputs, target)
        return replace(own, dispatches=own.dispatches * (30 if on_units(own) else 1)), registers

    monkeypatch.setattr(unit_check, "fixed_plan", slowed)
    monkeypatch.setattr(unit_check, "MOST_ROUNDS", unit_check.LEAST_ROUNDS)
    with pytest.warns(UserWarning, match="times as long"):
        assert not units.multiply(units.open())


def test_a_run_whose_later_stage_is_refused_starts_over(units):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 23]>
        g (float16[n, 40] x) => (float16[1, 1, m, 40] y) {
            axes = Constant<value_ints = [0, 1]>()
            first = Constant<value_int = 0>()
            column = Gather<axis = 1>(x, first)
            wanted = Cast<to = 9>(column)
            rows = Compress<axis = 0>(x, wanted)
            q = Unsqueeze(rows, axes)
            y = Attention(q, q, q)
        }""")
    units.spoil("row_major", "col_major", "attention/")
    session = ow.InferenceSession(model, device=units.open())
    with pytest.warns(UserWarning, match="attention gives wrong results"):
        (y,) = session.run(None, {"x": X})
    rows = X[X[:, 0] != 0].astype(np.float64)
    weights = np.exp(rows @ rows.T / 40**0.5)
    np.testing.assert_allclose(y[0, 0], weights / weights.sum(1, keepdims=True) @ rows, atol=4e-3)


@pytest.mark.parametrize("vectors", [5, 32])
def test_a_few_vectors_wait_for_their_trial_but_a_rehearsal_does_not(units, vectors):
    device, (*_, trial) = units.open(), unit_check.TRIALS
    _, *weights = trial.inputs(True)
    arrays = np.ones((vectors, 512), np.float16), *weights
    tensors = [ow.asarray(x, device=device) for x in arrays]
    runner = Runner(lambda *values: [trial.function(*values)], device, is_exact=True)
    runner.prepare(tensors)
    assert (units.trials, list(device.verdicts.begun)) == ([], ["float16 product", trial.name])
    runner(tensors)
    assert units.trials == ["float16 product", trial.name]
    assert on_units(units.plans[-1])


def test_a_large_models_trials_begin_while_it_loads(units, monkeypatch, tmp_path):
    monkeypatch.setattr("onnx_wgpu.graph.loading.placement.HOST_BYTES", 0)
    for name, dtype, begun in (
        ("float", np.float32, []),
        ("float16", np.float16, ["float16 product"]),
    ):
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
            g ({name}[n, 256] x) => ({name}[n, 256] y) {{ y = MatMul(x, w) }}""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(256, dtype=dtype), "w"))
        onnx.save(model, tmp_path / "m.onnx")
        ow.InferenceSession(tmp_path / "m.onnx", device=(device := units.open()))
        assert list(device.verdicts.begun) == begun


def test_a_closed_device_gives_no_verdict(units):
    device = units.open()
    x = ow.asarray(X, device=device)
    device.close()
    with pytest.raises(ow.DeviceError, match="closed"):
        ow.ops.matmul(x, x)
    assert units.multiply(units.open())


@pytest.mark.parametrize(("setting", "is_used"), [("0", False), ("1", True)])
def test_the_setting_overrules_the_trials(units, monkeypatch, setting, is_used):
    units.seconds["f16"] = 2
    monkeypatch.setenv(SETTING, setting)
    assert units.multiply(units.open()) == is_used
    assert units.trials == []


def test_a_cache_folder_that_cannot_be_written_costs_only_time(units, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path / "file"))
    device = units.open()
    assert units.multiply(device)
    assert Verdicts(device.executor.adapter).lacks("float16 product")
