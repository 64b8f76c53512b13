"""Measures the record that describes an adapter to the planners."""

from onnx_wgpu.bench.floor import measure_floor
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import PRODUCTS_PER_BYTE, Binding, Dispatch, Plan, Shader
from onnx_wgpu.gpu.timer import Run, Timer
from onnx_wgpu.runtime.device import Device

#: No GPU lies outside these, so a figure that does comes from a broken clock.
LEAST, MOST = Hardware(1, 0.1, 1_000), Hardware(2048, 1000.0, 100_000_000)
#: A figure stays while measurements are within this factor of it, so that noise changes no plan.
NOISE = 1.15

_THREADS, _ROUNDS, _LOOPS = 256, 16, 128
# Sixteen independent chains a thread, so that one workgroup keeps a multiprocessor busy. Squaring
# stays bounded, and leaves a compiler nothing to fold.
_ROUND = "    a = a * a + k; b = b * b + k; c = c * c + k; d = d * d + k;\n"
_CHAINS = Shader(
    "chains",
    f"""
@group(0) @binding(0) var<uniform> p: vec4<u32>;
@group(0) @binding(1) var<storage, read_write> sink: vec4<f32>;

@compute @workgroup_size({_THREADS})
fn main(@builtin(local_invocation_index) thread: u32) {{
  var a = (f32(thread) + vec4(1.0, 2.0, 3.0, 4.0)) / 512.0;
  var b = a * 0.75;
  var c = a * 0.5;
  var d = a * 0.25;
  let k = -0.5 * f32(p.y);
  for (var i = 0u; i < p.x; i++) {{
{_ROUND * _ROUNDS}  }}
  if dot(a + b, c + d) > 64.0 {{ sink = a; }}
}}
""",
    (True,),
)
#: Turns that the workgroups must take, so that a last, partly idle one hardly counts. A dispatch
#: then lasts at most four times that many, however small the GPU.
_TURNS = 32
_WORKGROUPS = 64, 256, 1024, 4096, 16_384, 65_535
_CALLS = 5


def measure_hardware(device: Device) -> Hardware:
    timer = Timer(device.executor)
    floor = measure_floor(device, timer)
    timer.calls = min(timer.calls, _CALLS)
    count = _multiprocessors(device, timer)
    return Hardware(count, floor.latency_us, round(floor.bandwidth_gbs * 1e3))


def is_plausible(measured: Hardware) -> bool:
    return all(low <= x <= high for low, x, high in zip(LEAST, measured, MOST, strict=True))


def settled(measured: Hardware, current: Hardware) -> Hardware:
    """The figures to use: each current one that the measurement confirms, or else two digits."""
    count, dispatch_us, bytes_per_us = (
        old if old / NOISE <= new <= old * NOISE else float(f"{new:.2g}")
        for new, old in zip(measured, current, strict=True)
    )
    return Hardware(int(count), dispatch_us, int(bytes_per_us))


def _multiprocessors(device: Device, timer: Timer) -> int:
    """How many times the throughput of one workgroup many have. 0 if the clock makes no sense."""
    for workgroups in _WORKGROUPS:
        calls = [[_chains(device, *size)] for size in ((1, 0), (1, _LOOPS), (workgroups, _LOOPS))]
        idle, one, many = (timing.median for timing in timer.compare(calls, cold=False))
        if min(one, many) <= idle:
            return 0
        if (turns := (many - idle) / (one - idle)) >= _TURNS:
            return max(1, round(workgroups / turns))
    return round(workgroups / turns)


def _chains(device: Device, workgroups: int, loops: int) -> Run:
    work = workgroups * _THREADS * loops * _ROUNDS * 16 // PRODUCTS_PER_BYTE
    dispatch = Dispatch(
        _CHAINS, "chains", (Binding(0, 0),), (loops, 1, 0, 0), (workgroups, 1), work=work
    )
    window = device.executor.capabilities.window_bytes
    return Plan((dispatch,), (), (), (16,), (), (0,), window), []
