"""The forms for Metal, whose compiler may move a load of workgroup memory above its barrier."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from guarded import check, random_array

import onnx_wgpu as ow
from onnx_wgpu import kernels


@pytest.fixture
def as_on_metal(device):
    """Only naga takes these forms: the other compilers ask for a proof of uniformity."""
    own = device if device.engine == "wgpu" else ow.Device(engine="wgpu")
    capabilities = replace(own.executor.capabilities, hoists_loads=True)
    metal = ow.Device._with_capabilities(own.wgpu_device, capabilities)
    yield metal
    assert not any("workgroupUniformLoad" in source for source in metal.executor.pipelines._needed)


@pytest.mark.parametrize(
    ("variant", "ran"), [("resident", "+attention+"), ("tiled", "tiled"), ("streamed", "streamed")]
)
def test_attention_finds_its_bounds(as_on_metal, variant, ran):
    queries = 3 if variant == "streamed" else 150
    q, k, v = (random_array((2, 2, n, 8), "float32", n) for n in (queries, 301, 301))
    inputs = [q, k, -v, None, None, None, np.int64([301, 160])]
    window = {"is_causal": 1, "left_window_size": 70}
    assert ran in check(as_on_metal, "Attention", inputs, window, variant=variant)


def test_the_last_split_collects(as_on_metal):
    x = random_array((3, 70_001), "float32")
    assert "combined" in check(
        as_on_metal, "ReduceL2", [x, np.array([1])], combine="last-workgroup"
    )


def test_no_kernel_broadcasts_through_a_plain_variable():
    """But for the one that Metal does not get."""
    plain = re.compile(r"var<workgroup> (\w+): (?!array<|atomic<|\{\{)")
    sources = (path.read_text("utf-8") for path in Path(kernels.__file__).parent.rglob("*.wgsl*"))
    assert [name for source in sources for name in plain.findall(source)] == ["verdict"]
