"""`check --self-test`: what it covers, and that it tells a right adapter from a wrong one."""

import re
from dataclasses import replace
from functools import cache

import pytest
from typer.testing import CliRunner
from variants import WITH_SUBGROUPS, WITH_UNITS, kernel_templates

from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.self_test import trials
from onnx_wgpu.bench.suites import add_suite
from onnx_wgpu.bench.variants import Computation, variants_in
from onnx_wgpu.cli import app
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.gpu.pipelines import Pipelines

LARGE = replace(WITH_UNITS, workgroup_size=1024)


def suite(name, sample=None):
    reading = Reading(Selection(sample=sample))
    add_suite(reading, name)
    return reading.selected()


@cache
def covered(capabilities=WITH_SUBGROUPS):
    plans = (plan for _, own in trials(suite("self-test"), capabilities) for plan in own)
    return set().union(*map(variants_in, plans))


def self_test(*options):
    return CliRunner().invoke(app, ["check", "--self-test", *options])


def break_shaders(monkeypatch, template, old, new):
    """As a faulty compiler would."""
    compile_shader = Pipelines._compile

    def miscompile(self, shader):
        source = shader.source.replace(old, new) if shader.name == template else shader.source
        return compile_shader(self, Shader(shader.name, source, shader.writable))

    monkeypatch.setattr(Pipelines, "_compile", miscompile)


def test_it_reaches_every_template():
    missing = kernel_templates() - {template for template, _, _ in covered() | covered(WITH_UNITS)}
    assert not missing, "give these a case in bench/suites/small.py"


def test_it_reaches_the_variants_of_the_sweep_on_a_large_gpu():
    for case in suite("sweep", 300):
        _, plan = next(Computation.of(case).plans(LARGE, lambda _: False))
        assert not variants_in(plan) - covered(LARGE), f"{case.op} {case.name}"


@pytest.mark.parametrize("name", ["core", "patterns"])
def test_it_reaches_every_variant_that_a_suite_does(name):
    for case in suite(name):
        for _, plan in Computation.of(case).plans(WITH_SUBGROUPS, lambda _: False):
            assert not variants_in(plan) - covered(), f"{case.op} {case.name}"


def test_it_passes_and_says_where(device):
    result = self_test()
    assert result.exit_code == 0, result.stdout
    verdict, *facts = result.stdout.splitlines()
    assert re.fullmatch(r"Self-test passed: (\d+) of \1 cases ok", verdict)
    labels = [fact.split(":")[0].strip() for fact in facts]
    assert labels == ["version", "system", "adapter", "driver", "engine"]
    assert device.name in result.stdout


def test_a_fault_in_a_variant_that_only_tuning_picks_is_named(monkeypatch):
    break_shaders(monkeypatch, "reduction/mappings/flat", "run(id.x,", "run(id.x + 1u,")
    result = self_test("--op", "Softmax", "--match", "1001x4")
    assert result.exit_code == 1
    assert result.stdout.startswith("Self-test FAILED: 3 of 4 cases ok, 1 wrong")
    assert "wrong: Softmax 1001x4 --set variant=flat [rows+flat]" in result.stdout


def test_a_loose_division_is_caught(monkeypatch):
    break_shaders(monkeypatch, "map/map", "has_doubt |= abs(", "_ = abs(")
    result = self_test("--op", "QuantizeLinear")
    assert "wrong: QuantizeLinear ties-float32" in result.stdout


def test_a_shader_that_does_not_compile_stops_no_other(monkeypatch):
    break_shaders(monkeypatch, "scan/rows", "var<workgroup>", "var<nowhere>")
    result = self_test("--op", "CumSum")
    assert result.exit_code == 1
    assert "2 of 4 cases ok, 2 error" in result.stdout
    assert "error: CumSum 33x257-axis1: the scan/rows shader did not compile" in result.stdout


@pytest.mark.parametrize("option", ["--suite=core", "--set=items=2", "cases.json"])
def test_it_takes_no_other_cases(option):
    assert "--self-test takes no" in str(self_test(option).exception)


def test_a_setting_that_the_adapter_has_no_room_for_is_passed_over():
    (case, *_) = (case for case in suite("patterns") if case.op == "QAttention")
    tried = [forced for forced, _ in Computation.of(case).plans(WITH_SUBGROUPS, lambda _: True)]
    assert {"splits": 2} in tried
    assert {"splits": 16} not in tried
