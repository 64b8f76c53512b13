"""Plans follow the size of the adapter. Needs no device."""

from math import prod

import pytest

from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.compiler.value import Input, Value
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.hardware import LAPTOP, REFERENCE, default_hardware
from onnx_wgpu.graph.interpreter import apply_node

INTEGRATED = default_hardware("intel", "IntegratedGPU", "Intel(R) UHD Graphics 620")


@pytest.mark.parametrize(
    ("vendor", "kind", "name", "multiprocessors"),
    [
        ("nvidia", "DiscreteGPU", "NVIDIA H100 80GB HBM3", 128),
        ("nvidia", "DiscreteGPU", "NVIDIA A100-SXM4-40GB", 128),
        ("nvidia", "DiscreteGPU", "NVIDIA RTX A1000 Laptop GPU", 40),
        ("nvidia", "DiscreteGPU", "NVIDIA GeForce RTX 4070", 40),
        ("nvidia", "IntegratedGPU", "NVIDIA Tegra Orin (nvgpu)", LAPTOP.multiprocessors),
        ("amd", "DiscreteGPU", "AMD Radeon RX 6700 XT (RADV NAVI22)", 24),
        ("amd", "IntegratedGPU", "AMD Radeon 780M Graphics", 6),
        ("intel", "DiscreteGPU", "Intel(R) Arc(TM) A770 Graphics", 24),
        ("intel", "IntegratedGPU", "Intel(R) Iris(R) Xe Graphics", 6),
        ("apple", "IntegratedGPU", "Apple M1", LAPTOP.multiprocessors),
        ("apple", "IntegratedGPU", "Apple M3 Max", 32),
        ("llvmpipe", "CPU", "llvmpipe (LLVM 15.0.6, 256 bits)", 128),
        ("", "Unknown", "", LAPTOP.multiprocessors),
    ],
)
def test_defaults_go_by_vendor_and_kind(vendor, kind, name, multiprocessors):
    assert default_hardware(vendor, kind, name).multiprocessors == multiprocessors


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("ArgMin", [(1, 1 << 24)], {"axis": 1}),
        ("ArgMin", [(16, 1 << 20)], {"axis": 1}),
        ("ArgMin", [(1 << 20, 15)], {"axis": 0}),
        ("MatMul", [(64, 8192), (8192, 64)], {}),
        ("MatMul", [(128, 4096), (4096, 384)], {}),
    ],
)
def test_a_small_gpu_gets_fewer_splits(op, shapes, attributes):
    def plan_for(hardware):
        inputs = [Value(shape, FLOAT32, Input(i)) for i, shape in enumerate(shapes)]
        target = Target(Capabilities(hardware=hardware))
        return fixed_plan(apply_node(op, inputs, attributes), target)[0]

    small, large = plan_for(INTEGRATED), plan_for(REFERENCE)
    assert "split" in large.variant or "combined" in large.variant
    assert prod(small.dispatches[0].grid) < prod(large.dispatches[0].grid)
    if "split" in large.variant:
        assert sum(small.scratch_bytes) < sum(large.scratch_bytes)
