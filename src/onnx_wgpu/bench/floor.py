"""Measures the two numbers behind a case's floor, with a plain copy that no planner touches."""

import numpy as np

from onnx_wgpu.bench.results import Floor
from onnx_wgpu.core.plan import Binding, Dispatch, Plan, Shader
from onnx_wgpu.gpu.timer import Timer
from onnx_wgpu.runtime.device import Device

COPY = Shader(
    "floor",
    """
@group(0) @binding(0) var<uniform> p: vec4<u32>;
@group(0) @binding(1) var<storage, read> source: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> copy: array<vec4<u32>>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  let i = id.y * p.x + id.x;
  copy[i] = source[i];
}
""",
    (False, True),
)
STORE = Shader(
    "floor",
    """
@group(0) @binding(1) var<storage, read_write> word: u32;

@compute @workgroup_size(1)
fn main() { word = 1u; }
""",
    (True,),
)
_GROUP_BYTES = 256 * 16
_GROUPS_IN_A_ROW = 256
LARGE_BYTES = 256 << 20
SOFTWARE_LARGE_BYTES = 32 << 20


def measure_floor(device: Device, timer: Timer) -> Floor:
    """The time of one dispatch that waits for the last, and the speed of a large cold copy."""
    large = SOFTWARE_LARGE_BYTES if device.executor.adapter.is_software else LARGE_BYTES
    large = min(large, device.executor.capabilities.window_bytes)
    latency = _dispatch_us(device, timer)
    total = _copy_us(device, timer, large)
    moving = max(total - latency, total / 2)  # on a busy CPU the latency can be mostly noise
    return Floor(latency_us=latency, bandwidth_gbs=2 * large / moving / 1e3)


def _dispatch_us(device: Device, timer: Timer) -> float:
    dispatch = Dispatch(STORE, "floor", (Binding(0, 0),), (0, 0, 0, 0), (1, 1))
    window = device.executor.capabilities.window_bytes
    return timer.time([(Plan((dispatch,), (), (), (4,), (), (0,), window), [])], cold=True).median


def _copy_us(device: Device, timer: Timer, nbytes: int) -> float:
    groups = nbytes // _GROUP_BYTES
    across = min(groups, _GROUPS_IN_A_ROW)
    bindings = Binding(0, 0), Binding(1, 0)
    dispatch = Dispatch(
        COPY, "floor", bindings, (across * 256, 0, 0, 0), (across, groups // across)
    )
    window = device.executor.capabilities.window_bytes
    plan = Plan((dispatch,), (nbytes,), (), (nbytes,), (), (1,), window)
    # Noise, because some GPUs compress zeros on the way to memory.
    noise = np.random.default_rng(0).integers(0, 256, _GROUP_BYTES, np.uint8)
    source = device.executor.upload(np.tile(noise, groups))
    return timer.time([(plan, [source])], cold=True).median
