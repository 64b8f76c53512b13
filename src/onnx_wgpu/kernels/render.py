"""Turns a template and its interface into a Shader."""

import re
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.kernels import access, scalar


class Interface(NamedTuple):
    #: Each parameter's name, and whether it is a float.
    parameters: tuple[tuple[str, bool], ...]
    buffers: tuple[access.BufferAccess, ...]
    indices: tuple[access.IndexAccess, ...]
    reads: tuple[access.ReadAccess, ...]
    writes: tuple[access.WriteAccess, ...]
    can_fail: bool
    #: Whether the workgroups are too many for one dimension of the grid.
    folded: bool
    subgroups: bool


def quad_type(dtype: DType) -> str:
    element = scalar.wgsl_type(dtype)
    return f"array<{element}, 4>" if dtype.bits == 64 else f"vec4<{element}>"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    # Each template is rendered a few times at most, so optimizing it would cost more than it saves.
    optimized=False,
)
_TEMPLATES.globals.update(
    wgsl_type=scalar.wgsl_type,
    quad_type=quad_type,
    function=scalar.function,
    guess=scalar.guess,
    literal=scalar.literal,
    LANES=range(4),
)

# A top-level function with the comment above it: on one line, or closed by a brace in column 0.
_FUNCTION = re.compile(
    r"^(?://[^\n]*\n)*(?:@[^\n]*\n)?fn (\w+)\((?:[^\n]*\}$|.*?^\}$)\n*", re.MULTILINE | re.DOTALL
)
_PARAMETER = re.compile(r"\bp\.(\w+)")
_CALLED = re.compile(r"(\w+)\(")


@lru_cache(maxsize=4096)
def render(
    template: str,
    interface: Interface,
    workgroup_size: int,
    options: tuple[tuple[str, Hashable], ...],
) -> tuple[Shader, tuple[str, ...]]:
    """The shader, and the names of the parameters that it uses, in the order it takes them."""
    source = _TEMPLATES.get_template("shader.wgsl.jinja").render(
        body=f"{template}.wgsl.jinja",
        interface=interface,
        subgroups=interface.subgroups,
        workgroup_size=workgroup_size,
        **dict(options),
    )
    writable = [buffer.writable for buffer in interface.buffers for _ in range(buffer.windows)]
    writable += [True] * interface.can_fail
    source = _without_unused_functions(source)
    # Every 64 bytes of parameters are one more cache miss before the first load.
    mentioned = set(_PARAMETER.findall(source))
    used = [pair for pair in interface.parameters if pair[0] in mentioned] or [("groups", False)]
    fields = "".join(f"  {name}: {'f32' if is_float else 'u32'},\n" for name, is_float in used)
    source = f"struct Parameters {{\n{fields}}}\n\n{source}"
    return Shader(template, scalar.link(source), tuple(writable)), tuple(name for name, _ in used)


def _without_unused_functions(source: str) -> str:
    calls = {match[1]: _CALLED.findall(match[0]) for match in _FUNCTION.finditer(source)}
    used: set[str] = set()
    pending = ["main"]
    while pending:
        name = pending.pop()
        if name in calls and name not in used:
            used.add(name)
            pending += calls[name]
    kept = _FUNCTION.sub(lambda match: f"{match[0]}\n" if match[1] in used else "", source)
    return re.sub(r"\n{3,}", "\n\n", kept)
