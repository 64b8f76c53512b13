"""Runs the kernels for matrix units that no software adapter has, by spelling those out in WGSL.

Each thread of a subgroup holds a part of one row of a result. An operand is only its place in
memory, since kernels multiply what they load at once. A load or a store that Vulkan forbids, being
out of bounds or badly aligned, gives wrong values.
"""

import re
from dataclasses import replace

import onnx_wgpu as ow
from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.core.plan import Shader

#: What each lists, and its workgroup memory.
ADAPTERS = {
    "nvidia": (
        [("f16", 16, 8, 8, 32), ("f16", 16, 16, 16, 32), ("i8", 16, 16, 32, 32)],
        48 << 10,
    ),
    "apple": ([("f32", 8, 8, 8, 32)], 32 << 10),
    "amd": ([("f16", 16, 16, 16, 64), ("i8", 16, 16, 16, 64)], 64 << 10),
    "intel": ([("f16", 8, 16, 16, 16), ("i8", 8, 16, 32, 16)], 32 << 10),
}
_TYPE = r"subgroup_matrix_(\w+)<(\w+), (\d+), (\d+)>"
_LOAD = re.compile(rf"subgroupMatrixLoad<{_TYPE}, (\w+)>\(&(\w+), ")
_STORE = re.compile(r"subgroupMatrixStore<(\w+)>\(&(\w+), ")
_ARRAY = re.compile(r"var<workgroup> (\w+): array<vec(\d)<(\w+)>, (.*)>;")


def like(name, capabilities):
    units, workgroup_bytes = ADAPTERS[name]
    listed = tuple(MatrixUnit(*unit) for unit in units)
    return replace(capabilities, matrix_units=listed, workgroup_bytes=workgroup_bytes)


def emulating(name, device):
    """A Device that plans as for that adapter. `device` must have the feature `shader-f16`."""
    capabilities = like(name, device.executor.capabilities)
    room = min(capabilities.workgroup_bytes, device.executor.capabilities.workgroup_bytes)
    own = ow.Device._with_capabilities(
        device.wgpu_device, replace(capabilities, workgroup_bytes=room)
    )
    pipelines = own.executor.pipelines
    compile_shader = pipelines._compile
    pipelines._compile = lambda s: compile_shader(Shader(s.name, spelled_out(s.source), s.writable))
    return own


def spelled_out(source):
    if not (loads := {found[0]: found[1:] for found in _LOAD.findall(source)}):
        return source
    (operand, k, m, _, lefts), (_, n, _, _, rights) = loads["left"], loads["right"]
    (target,) = {name for _, name in _STORE.findall(source)}
    m, n, k, bits = int(m), int(n), int(k), int(operand[1:])
    held = m * n // int(re.search(r"SUBGROUP_SIZE = (\d+)u", source)[1])
    scalar = "i32" if operand == "i8" else "f32"
    arrays = {name: rest for name, *rest in _ARRAY.findall(source)}
    products = "".join(
        f"sums[{j}] += a * right_element(right, i, own_column() + {j}u);" for j in range(held)
    )
    stores = "".join(
        f"put_word(index_of(at, own_row(), own_column() + {j}u), bitcast<u32>(sums[{j}]));"
        for j in range(held)
    )
    lanes, kind, _ = arrays[target]
    source = _LOAD.sub(lambda found: f"{found[1]}_place({_is_by_rows(found[5])}, ", source)
    source = _STORE.sub(lambda found: f"store_result({_is_by_rows(found[1])}, ", source)
    source = re.sub(_TYPE, lambda found: "Held" if found[1] == "result" else "Matrix", source)
    source = source.replace("subgroupMatrixMultiplyAccumulate", "multiply_add")
    source = source.replace(" + lane;", " + lane; own_lane = thread % SUBGROUP_SIZE;", 1)
    return f"""enable f16;
{source}
alias Held = array<{scalar}, {held}>;
struct Matrix {{ first: u32, steps: vec2<u32> }}
var<private> own_lane: u32;
fn own_row() -> u32 {{ return own_lane % {m}u; }}
fn own_column() -> u32 {{ return own_lane / {m}u * {held}u; }}
fn index_of(at: Matrix, row: u32, column: u32) -> u32 {{
  return at.first + row * at.steps.x + column * at.steps.y;
}}
{_place("left", arrays[lefts], m, k, bits)}
{_place("right", arrays[rights], k, n, bits)}
{_place("result", arrays[target], m, n, 32)}
{_element("left", lefts, arrays[lefts], operand, scalar)}
{_element("right", rights, arrays[rights], operand, scalar)}
fn multiply_add(left: Matrix, right: Matrix, before: Held) -> Held {{
  var sums = before;
  for (var i = 0u; i < {k}u; i++) {{ let a = left_element(left, own_row(), i); {products} }}
  return sums;
}}
fn put_word(i: u32, word: u32) {{ {target}[i / {lanes}u][i % {lanes}u] = bitcast<{kind}>(word); }}
fn store_result(by_rows: bool, offset: u32, sums: Held, stride: u32) {{
  let at = result_place(by_rows, offset, stride);
  {stores}
}}
"""


def _is_by_rows(order):
    return str(order == "row_major").lower()


def _place(name, array, rows, columns, bits):
    lanes, kind, length = array
    each = int(lanes) * int(kind[1:]) // bits
    return f"""
fn {name}_place(by_rows: bool, offset: u32, stride: u32) -> Matrix {{
  let lines = select({columns}u, {rows}u, by_rows);
  let line = select({rows}u, {columns}u, by_rows);
  let first = offset * {each}u;
  let step = stride * {each}u;
  let is_aligned = (first | step) % min(line, {128 // bits}u) == 0u;
  let is_inside = step >= line && first + (lines - 1u) * step + line <= ({length}) * {each}u;
  if (!is_aligned || !is_inside) {{ return Matrix(); }}
  return Matrix(first, select(vec2(1u, step), vec2(step, 1u), by_rows));
}}"""


def _element(side, name, array, operand, scalar):
    lanes, kind, _ = array
    each = int(kind[1:]) // int(operand[1:])
    value = f"{name}[i / {each * int(lanes)}u][i / {each}u % {lanes}u]"
    if kind == "u32":
        value = {
            "f16": f"unpack2x16float({value} >> (i % 2u * 16u)).x",
            "f32": f"bitcast<f32>({value})",
            "i8": f"bitcast<i32>({value} << (24u - i % 4u * 8u)) >> 24u",
        }[operand]
    return f"""
fn {side}_element(at: Matrix, row: u32, column: u32) -> {scalar} {{
  let i = index_of(at, row, column);
  return {scalar}({value});
}}"""
