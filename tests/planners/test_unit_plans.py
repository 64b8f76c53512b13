"""What is planned for the matrix units of real adapters. No device is needed."""

import re
from dataclasses import replace

import pytest
from emulated_units import ADAPTERS, like
from variants import PLAIN, WITH_SUBGROUPS, WITH_UNITS

from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.self_test import trials
from onnx_wgpu.bench.suites import add_suite
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.core.dtypes import as_dtype
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Tuning
from onnx_wgpu.gpu.matrix_units import FEATURES, usable_units
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.kernels.matmul.packed import SHAPES

SQUARE = 4096, 4096
NBITS = {"K": 4096, "N": 4096, "block_size": 32}
QUANTIZED = [((1024, 4096), "float16"), ((4096, 128, 16), "uint8"), ((4096, 128), "float16")]
PROBLEMS = {
    "halves": ("MatMul", [(SQUARE, "float16")] * 2, {}),
    "odd": ("MatMul", [((2047, 2047), "float16")] * 2, {}),
    "bytes": ("MatMulInteger", [(SQUARE, "uint8"), (SQUARE, "int8")], {}),
    "conv": ("Conv", [((16, 128, 28, 28), "float16"), ((128, 128, 3, 3), "float16")], {}),
    "level 0": ("MatMulNBits", QUANTIZED, NBITS),
    "512 rows": ("MatMulNBits", [((512, 4096), "float16"), *QUANTIZED[1:]], NBITS),
    "level 4": ("MatMulNBits", QUANTIZED, NBITS | {"accuracy_level": 4}),
    **{
        f"heads of {n}": ("Attention", [((8, 12, 512, n), "float16")] * 3, {})
        for n in (32, 128, 256)
    },
}


def last_dispatch(problem, capabilities, **tunables):
    op, tensors, attributes = PROBLEMS[problem]
    inputs = [Value(shape, as_dtype(dtype), Input(i)) for i, (shape, dtype) in enumerate(tensors)]
    outputs = apply_node(op, inputs, attributes, domain="com.microsoft" * (op == "MatMulNBits"))
    target = Target(capabilities, Tuning({EVERY_PROBLEM: {"splits": 1, **tunables}}))
    dispatches = fixed_plan(outputs, target)[0].dispatches
    return next(d for d in reversed(dispatches) if d.variant not in ("map", "merge"))


def workgroup_bytes(source):
    """From the shader's own declarations."""
    constants = dict(re.findall(r"^const (\w+) = (.*);", source, re.M))

    def value(text):
        text = re.sub(r"(?<=\d)u", "", text).replace("/", "//")
        return eval(re.sub(r"[A-Z_]{2,}", lambda name: str(value(constants[name[0]])), text))

    def size(kind):
        if array := re.fullmatch(r"array<(.*), (.*)>", kind):
            return size(array[1]) * value(array[2])
        lanes, bits = re.fullmatch(r"(?:vec(\d))?\D*(\d+)>?", kind).groups()
        return int(lanes or 1) * int(bits) // 8

    kinds = re.findall(r"var<workgroup> \w+: (.*);", source)
    assert len(kinds) == source.count("var<workgroup>")
    return sum(map(size, kinds))


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_plan_keeps_to_the_adapters_list_and_limits(adapter):
    capabilities = like(adapter, WITH_UNITS)
    shapes = {(u.operand, u.k, u.m, u.n, u.subgroup_size) for u in capabilities.matrix_units}
    for problem in PROBLEMS:
        for tile in ["auto"] if "heads" in problem else SHAPES:
            dispatch = last_dispatch(problem, capabilities, tile=tile)
            source = dispatch.shader.source
            assert workgroup_bytes(source) <= capabilities.workgroup_bytes, (problem, tile)
            if problem == "bytes" and (adapter == "apple" or "dots" in tile):
                assert "dots" in dispatch.variant
                continue
            if (adapter, problem) == ("apple", "heads of 256"):  # As float32, a tile is too large.
                assert dispatch.variant == "attention-tiled"
                continue
            operand, k, m = re.search(r"_left<(\w+), (\d+), (\d+)>", source).groups()
            n = re.search(r"_right<\w+, (\d+)", source)[1]
            size = re.search(r"SUBGROUP_SIZE = (\d+)", source)[1]
            assert (operand, *map(int, (k, m, n, size))) in shapes


@pytest.mark.parametrize("problem", ["halves", "odd", "bytes", "conv", "level 4"])
def test_large_operands_are_loaded_16_bytes_at_a_time(problem):
    source = last_dispatch(problem, WITH_UNITS).shader.source
    assert re.findall(r"read> (\w+)_pieces: array<vec4<u32>>;", source) in (
        ["a", "b"],
        ["b", "a"],
        ["a", "x0"],
    )


@pytest.mark.parametrize("problem", ["halves", "bytes", "conv", "level 0", "heads of 128"])
def test_an_h100_loads_operands_from_constant_offsets(problem):
    """Others are checked as the shader runs, which costs up to half the speed."""
    source = last_dispatch(problem, WITH_UNITS).shader.source
    source = source[source.index("fn run(") :].partition("\n}")[0]
    offsets = re.findall(r"subgroupMatrixLoad<.*>\(&[^,]*, (.*)\);", source)
    names = set(re.findall(r"(?<![\w.])[a-z_]+", " ".join(offsets)))
    assert offsets
    assert [name for name in names if re.search(rf"(let|var) {name} =", source)] == []


def test_no_operand_is_repacked_into_more_than_a_binding():
    capabilities = replace(WITH_UNITS, binding_bytes=4 << 20, storage_buffers=16)
    assert "_pieces" not in last_dispatch("odd", capabilities).shader.source


@pytest.mark.parametrize("capabilities", [PLAIN, WITH_SUBGROUPS])
def test_browsers_and_baseline_mode_need_neither(capabilities):
    for problem in PROBLEMS:
        source = last_dispatch(problem, capabilities, tile="dots-64", variant="units").shader.source
        assert not re.search("dot4I8Packed|subgroup_matrix|f16>", source)


@pytest.mark.parametrize(
    "unit", [("f16", 64, 64, 16, 32), ("f16", 4, 4, 4, 16), ("f16", 24, 8, 8, 8)]
)
def test_a_unit_that_divides_no_tile_is_passed_over(unit):
    capabilities = replace(WITH_UNITS, matrix_units=(MatrixUnit(*unit),))
    assert last_dispatch("halves", capabilities).variant == "matmul-128"


def test_which_listed_configurations_are_usable():
    def listed(operand, result, most=32):
        types = {"component_type": operand, "result_component_type": result}
        return types | {"m": 8, "n": 8, "k": 8, "min_subgroup_size": 32, "max_subgroup_size": most}

    def usable(*without):
        configs = [listed("f16", "f16"), listed("f16", "f32"), listed("i8", "i32", 64)]
        units = usable_units(configs, {*FEATURES, "subgroups"} - {*without})
        return [(unit.operand, unit.subgroup_size) for unit in units]

    assert usable() == [("f16", 32), ("i8", 32)]
    assert usable("shader-f16") == [("i8", 32)]
    assert usable("subgroup-size-control") == [("f16", 32)]
    assert usable("subgroups") == []


def test_the_self_test_and_the_tuner_reach_every_tile():
    add_suite(reading := Reading(), "self-test")
    cases = [case for case in reading.cases if case.op.endswith(("MatMul", "MatMulInteger"))]
    plans = [plan for _, own in trials(cases, WITH_UNITS) for plan in own]
    variants = {d.variant.removesuffix("-split") for plan in plans for d in plan.dispatches}
    assert {f"matmul-{name}-bytes" for name in SHAPES} <= variants
    assert {f"matmul-{name}-halves" for name in SHAPES if "units" in name} <= variants
