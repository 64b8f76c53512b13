"""A pytest plugin that gives shaders subgroups of `--subgroup-size`, wider than any CPU's.

Each subgroup operation becomes a function that exchanges its operands through workgroup memory. As
on a GPU, a workgroup may leave lanes of its subgroup unused, and reading one gives garbage.
"""

import re
from dataclasses import replace

from onnx_wgpu.gpu.pipelines import Pipelines

#: WGSL has no overloading, so a call's beginning tells its operand's type. The first match counts.
OPERANDS = {
    r"Shuffle\(vec2\(": "vec2<u32>",
    r"Shuffle\(u32\(": "u32",
    r"Shuffle\(own\d": "vec4<f32>",
    r"Add\(vec2\(": "vec2<f32>",
    r"\w+\(state\.[xy]\b": "f32",
    r"\w+\(states?\b": "{state}",
}
_CALL = re.compile(r"\bsubgroup([A-Z]\w*)\(")
_STATE = re.compile(r"thread_states: array<(.*?), ")
_BUILTINS = re.compile(r"@builtin\(subgroup_size\).*?let thread = [^;]*;", re.DOTALL)
_COMBINED = {"Add": "{} + {}", "Max": "max({}, {})"}
_SOURCES = {"Shuffle": "operand", "ShuffleXor": "(own_thread % WIDTH) ^ operand"}

_COMMON = """
const WIDTH = {size}u;
var<private> own_thread: u32;
var<workgroup> offered: array<vec4<u32>, WORKGROUP_SIZE>;

fn offer(bits: vec4<u32>) {{
  workgroupBarrier();
  offered[own_thread] = bits;
  workgroupBarrier();
}}

fn active_lanes() -> u32 {{ return min(WIDTH, WORKGROUP_SIZE - own_thread / WIDTH * WIDTH); }}

fn offer_of(lane: u32) -> vec4<u32> {{
  if (lane >= active_lanes()) {{ return vec4(0x7fc0beefu); }}
  return offered[own_thread / WIDTH * WIDTH + lane];
}}

fn wide_Ballot(vote: bool) -> vec4<u32> {{
  offer(vec4(u32(vote)));
  var votes = vec4(0u);
  for (var i = 0u; i < active_lanes(); i++) {{ votes[i / 32u] |= offer_of(i).x << (i % 32u); }}
  return votes;
}}
"""


def widened(source, size):
    functions = {"wide_Ballot": _COMMON.format(size=size)}

    def call(found):
        operation, name = found[1], f"wide_{found[1]}"
        if operation != "Ballot":
            operand = _operand(found.string, found.start(1))
            name += "_" + re.sub(r"\W", "", operand)
            functions[name] = _function(name, operation, operand)
        return f"{name}("

    entry = "@builtin(local_invocation_index) thread: u32) { own_thread = thread;"
    source, count = _BUILTINS.subn(f"{entry} let subgroup_size = WIDTH;", source)
    assert count == 1
    return _CALL.sub(call, source) + "".join(functions.values())


def _operand(source, start):
    for beginning, operand in OPERANDS.items():
        if re.compile(beginning).match(source, start):
            return _STATE.search(source)[1] if operand == "{state}" else operand
    raise AssertionError(f"OPERANDS lacks the type in {source[start : start + 40]!r}")


def _function(name, operation, operand):
    lanes = int(operand[3]) if operand.startswith("vec") else 1
    bits = f"vec{lanes}<u32>" if lanes > 1 else "u32"
    offer = f"offer(vec4(bitcast<{bits}>(value){', 0u' * (4 - lanes)}));"

    def of(lane):
        return f"bitcast<{operand}>(offer_of({lane}).{'xyzw'[:lanes]})"

    if operation in _SOURCES:
        shuffled = of(_SOURCES[operation])
        return f"""
fn {name}(value: {operand}, operand: u32) -> {operand} {{ {offer} return {shuffled}; }}"""
    combined = _COMBINED[operation].format("total", of("i"))
    return f"""
fn {name}(value: {operand}) -> {operand} {{
  {offer}
  var total = {of("0u")};
  for (var i = 1u; i < active_lanes(); i++) {{ total = {combined}; }}
  return total;
}}"""


def pytest_addoption(parser):
    parser.addoption("--subgroup-size", type=int, required=True)


def pytest_configure(config):
    compile_shader, size = Pipelines._compile, config.getoption("subgroup_size")

    def compile_widened(pipelines, shader):
        if shader.uses_subgroups:
            shader = replace(shader, source=widened(shader.source, size))
        return compile_shader(pipelines, shader)

    Pipelines._compile = compile_widened
