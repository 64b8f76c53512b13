"""The tests of each pattern that uses subgroups, at the sizes that lavapipe has besides 8, and at
emulated ones that are as wide as AMD's and Qualcomm's."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from variants import WITH_SUBGROUPS

from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.self_test import trials
from onnx_wgpu.bench.suites import add_suite
from onnx_wgpu.bench.variants import variants_in

KERNEL_TESTS = Path(__file__).parents[1] / "kernels"
OTHER_NAMES = {"reduction": ["reduce", "normalize"]}

PRINTS_THE_SIZE = '''
import onnx_wgpu as ow
device = ow.default_device().wgpu_device
module = device.create_shader_module(code="""
    @group(0) @binding(0) var<storage, read_write> y: u32;
    @compute @workgroup_size(64) fn main() { y = subgroupAdd(1u); }""")
pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
y = device.create_buffer(size=4, usage="STORAGE | COPY_SRC")
entries = [{"binding": 0, "resource": {"buffer": y}}]
group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
encoder = device.create_command_encoder()
compute = encoder.begin_compute_pass()
compute.set_pipeline(pipeline)
compute.set_bind_group(0, group)
compute.dispatch_workgroups(1)
compute.end()
device.queue.submit([encoder.finish()])
print(device.queue.read_buffer(y).cast("I")[0])
'''


@cache
def files_that_test_subgroups():
    """The self-test reaches every template, and a pattern's tests are named after its folder."""
    add_suite(reading := Reading(), "self-test")
    plans = (plan for _, own in trials(reading.cases, WITH_SUBGROUPS) for plan in own)
    templates = {name for plan in plans for name, _, subgroups in variants_in(plan) if subgroups}
    assert templates
    folders = {name.partition("/")[0] for name in templates}
    names = (name for folder in folders for name in OTHER_NAMES.get(folder, [folder]))
    return sorted(KERNEL_TESTS / f"test_{name}.py" for name in names)


def python(size, shader_cache, *arguments):
    """The driver reads its width once, so each size needs a process."""
    settings = {
        "LP_NATIVE_VECTOR_WIDTH": str(32 * size),
        # A shared cache would give code for another width.
        "MESA_SHADER_CACHE_DIR": str(shader_cache),
        "ONNX_WGPU_ADAPTER": "Vulkan",
        "ONNX_WGPU_ENGINE": "wgpu",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    result = subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()[-1]


@pytest.mark.parametrize("size", [4, 16])
def test_kernels_at_another_subgroup_size(size, tmp_path, pytestconfig):
    assert python(size, tmp_path, "-c", PRINTS_THE_SIZE) == str(size)
    # The baseline device has no subgroups.
    options = ["-q", "-k", "not baseline", *["--thorough"] * pytestconfig.getoption("thorough")]
    print(python(size, tmp_path, "-m", "pytest", *files_that_test_subgroups(), *options))


@pytest.mark.parametrize("size", [64, 128])
def test_kernels_in_wide_subgroups(size, tmp_path, pytestconfig):
    options = ["-q", "-p", "wide_subgroups", f"--subgroup-size={size}"]
    options += ["-k", "not baseline and not cramped"]
    options += ["--thorough"] * pytestconfig.getoption("thorough")
    print(python(8, tmp_path, "-m", "pytest", *files_that_test_subgroups(), *options))
