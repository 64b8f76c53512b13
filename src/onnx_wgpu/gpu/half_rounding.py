"""Whether a GPU's own conversion to float16 is IEEE's.

WGSL lets `pack2x16float` round either way, and leaves its overflow open. Rounding by hand takes
a dozen instructions, and a tenth of a float16 model's time on an H100.
"""

import numpy as np

from onnx_wgpu.core.plan import Binding, Dispatch, Plan, Shader, padded
from onnx_wgpu.gpu.executor import Executor

# It converts as `kernels/shader.wgsl.jinja` does, since a compiler may drop a round trip.
_PROBE = Shader(
    "half rounding",
    """
@group(0) @binding(0) var<uniform> p: vec4<u32>;
@group(0) @binding(1) var<storage, read> given: array<f32>;
@group(0) @binding(2) var<storage, read_write> found: array<vec2<u32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
  let value = given[id.x + p.x];
  let rounded = unpack2x16float(min(pack2x16float(vec2(value)), 0xfffffffeu)).x;
  found[id.x] = vec2(pack2x16float(vec2(value, 0.0)), bitcast<u32>(rounded));
}
""",
    (False, True),
)
#: Ties that go down and up, among normal and subnormal numbers and at the edge of the range.
_TIES = 1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 2**-14 - 2**-25, 65520


def rounds_halves(executor: Executor) -> bool:
    ties = np.array(_TIES, np.float32)
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    sizes = np.concatenate([ties, *near, np.array([0, 1e30, np.inf, np.nan], np.float32)])
    given = np.concatenate([sizes, -sizes])

    bindings = Binding(0, 0), Binding(1, 0)
    dispatch = Dispatch(_PROBE, _PROBE.name, bindings, (0, 0, 0, 0), (given.size, 1))
    nbytes, window = padded(2 * given.nbytes), executor.capabilities.window_bytes
    plan = Plan((dispatch,), (padded(given.nbytes),), (), (nbytes,), (), (1,), window)
    _, result = executor.run(plan, [executor.upload(given.view(np.uint8))])
    codes, widened = executor.download([(result, 2 * given.nbytes)])[0].view("u4").reshape(-1, 2).T

    with np.errstate(over="ignore"):
        wanted = given.astype(np.float16)
    stored = codes.astype(np.uint16).view(np.float16)
    return _are_same(stored, wanted) and _are_same(widened.view("f4"), wanted.astype("f4"))


def _are_same(got: np.ndarray, wanted: np.ndarray) -> bool:
    """One NaN is as good as another, but -0 is not 0."""
    is_same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    return bool(np.all(np.where(np.isnan(wanted), np.isnan(got), is_same)))
