"""Runs the kernels for matrix units that no software adapter has, by spelling those out in WGSL.

Each thread of a subgroup holds a part of one row of a result, and that row of a left operand. A
right operand is only its place in memory, since kernels multiply it at once. A load or a store that
Vulkan forbids, being out of bounds or badly aligned, gives wrong values.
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
_SHEET = r"&(\w+)(?:\[([^]]*)\])?, "
_LOAD = re.compile(rf"subgroupMatrixLoad<{_TYPE}, (\w+)>\({_SHEET}")
_STORE = re.compile(rf"subgroupMatrixStore<(\w+)>\({_SHEET}")
_ARRAY = re.compile(r"var<workgroup> (\w+): (array<)?array<vec4<u32>, ([^>]*)>")
_ELEMENTS = {
    "f16": "unpack2x16float({} >> (i % 2u * 16u)).x",
    "f32": "bitcast<f32>({})",
    "i8": "bitcast<i32>({} << (24u - i % 4u * 8u)) >> 24u",
}


def like(name, capabilities):
    units, workgroup_bytes = ADAPTERS[name]
    listed = tuple(MatrixUnit(*unit) for unit in units)
    return replace(capabilities, matrix_units=listed, workgroup_bytes=workgroup_bytes)


def emulating(name, device):
    """A Device that plans as for that adapter."""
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
    (operand, k, m, _, lefts, _), (_, n, _, _, rights, _) = loads["left"], loads["right"]
    (results,) = {name for _, name, _ in _STORE.findall(source)}
    m, n, k, bits = int(m), int(n), int(k), int(operand[1:])
    held = m * n // int(re.search(r"SUBGROUP_SIZE = (\d+)u", source)[1])
    scalar = "i32" if operand == "i8" else "f32"
    arrays = {found[0]: found for found in _ARRAY.findall(source)}
    each_held = f"for (var j = 0u; j < hidden({held}u); j++)"
    each_step = f"for (var i = 0u; i < hidden({k}u); i++)"
    own = "index_of(at, own_row(), own_column() + j)"
    source = _LOAD.sub(lambda found: f"load_{found[1]}({_arguments(found[5], found[7])}", source)
    source = _STORE.sub(lambda found: f"store_result({_arguments(found[1], found[3])}", source)
    source = re.sub(_TYPE, lambda found: "LeftRow" if found[1] == "left" else "Held", source)
    source = source.replace("subgroupMatrixMultiplyAccumulate", "multiply_add")
    source = source.replace(" + lane;", " + lane; own_lane = thread % SUBGROUP_SIZE;", 1)
    return f"""{source}
alias Held = array<{scalar}, {held}>;
alias LeftRow = array<{scalar}, {k}>;
struct Matrix {{ sheet: u32, first: u32, steps: vec2<u32> }}
var<private> own_lane: u32;
// A driver that knew a loop's count would unroll it, and take minutes to compile.
fn hidden(count: u32) -> u32 {{ return count + own_lane / 1024u * own_lane; }}
fn own_row() -> u32 {{ return own_lane % {m}u; }}
fn own_column() -> u32 {{ return own_lane / {m}u * {held}u; }}
fn index_of(at: Matrix, row: u32, column: u32) -> u32 {{
  return at.first + row * at.steps.x + column * at.steps.y;
}}
{_place("left_place", arrays[lefts], m, k, bits)}
{_place("load_right", arrays[rights], k, n, bits)}
{_place("result_place", arrays[results], m, n, 32)}
{_element("left", arrays[lefts], operand, scalar)}
{_element("right", arrays[rights], operand, scalar)}
fn load_left(by_rows: bool, sheet: u32, offset: u32, stride: u32) -> LeftRow {{
  let at = left_place(by_rows, sheet, offset, stride);
  var row = LeftRow();
  {each_step} {{ row[i] = left_element(index_of(at, own_row(), i), sheet); }}
  return row;
}}
fn multiply_add(left: LeftRow, right: Matrix, before: Held) -> Held {{
  var a = left;
  var sums = before;
  {each_step} {{
    {each_held} {{
      sums[j] += a[i] * right_element(index_of(right, i, own_column() + j), right.sheet);
    }}
  }}
  return sums;
}}
fn result_word(i: u32, sheet: u32) -> u32 {{ return {_word(arrays[results], "i")}; }}
fn load_result(by_rows: bool, sheet: u32, offset: u32, stride: u32) -> Held {{
  let at = result_place(by_rows, sheet, offset, stride);
  var sums = Held();
  {each_held} {{ sums[j] = bitcast<{scalar}>(result_word({own}, sheet)); }}
  return sums;
}}
fn put_word(i: u32, sheet: u32, word: u32) {{ {_word(arrays[results], "i")} = word; }}
fn store_result(by_rows: bool, sheet: u32, offset: u32, sums: Held, stride: u32) {{
  let at = result_place(by_rows, sheet, offset, stride);
  var kept = sums;
  {each_held} {{ put_word({own}, sheet, bitcast<u32>(kept[j])); }}
}}
"""


def _arguments(order, sheet):
    return f"{str(order == 'row_major').lower()}, {sheet or '0u'}, "


def _word(array, index):
    name, has_sheets, _ = array
    return f"{name}{'[sheet]' * bool(has_sheets)}[{index} / 4u][{index} % 4u]"


def _place(name, array, rows, columns, bits):
    each, length = 128 // bits, array[2]
    return f"""
fn {name}(by_rows: bool, sheet: u32, offset: u32, stride: u32) -> Matrix {{
  let lines = select({columns}u, {rows}u, by_rows);
  let line = select({rows}u, {columns}u, by_rows);
  let first = offset * {each}u;
  let step = stride * {each}u;
  let is_aligned = (first | step) % min(line, {each}u) == 0u;
  let is_inside = step >= line && first + (lines - 1u) * step + line <= ({length}) * {each}u;
  if (!is_aligned || !is_inside) {{ return Matrix(); }}
  return Matrix(sheet, first, select(vec2(1u, step), vec2(step, 1u), by_rows));
}}"""


def _element(side, array, operand, scalar):
    value = _ELEMENTS[operand].format(_word(array, f"i / {32 // int(operand[1:])}u"))
    return f"fn {side}_element(i: u32, sheet: u32) -> {scalar} {{ return {value}; }}"
