"""Turns a template and its interface into a Shader."""

import re
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.plan import Listing, Shader
from onnx_wgpu.kernels import access, scalar
from onnx_wgpu.kernels.aliases import without_aliases
from onnx_wgpu.kernels.legend import legend

if TYPE_CHECKING:
    from jinja2 import Template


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
    trusts_compiler: bool
    hoists_loads: bool
    rounds_halves: bool


class Appendix(NamedTuple):
    """WGSL that ends a shader just as it is. It may call the template's functions and read `p`."""

    code: str = ""
    listing: Listing | None = None


def quad_type(dtype: DType) -> str:
    element = scalar.wgsl_type(dtype)
    return f"array<{element}, 4>" if dtype.bits == 64 else f"vec4<{element}>"


@lru_cache(maxsize=4096)
def _remembered(macro: Callable[[Hashable], str], description: Hashable) -> str:
    """Most shaders have accessors in common."""
    return macro(description)


@cache
def _shader_template() -> "Template":
    from onnx_wgpu.kernels.templates import TEMPLATES  # A stored Program needs no Jinja.

    TEMPLATES.globals.update(
        wgsl_type=scalar.wgsl_type,
        quad_type=quad_type,
        function=scalar.function,
        guess=scalar.guess,
        is_emulated=scalar.is_emulated,
        literal=scalar.literal,
        remembered=_remembered,
        LANES=range(4),
    )
    return TEMPLATES.get_template("shader.wgsl.jinja")


# A top-level function with the comment above it: on one line, or closed by a brace in column 0.
_FUNCTION = re.compile(
    r"\n((?://.*\n)*(?:@.*\n)?fn (\w+)\((?:.*\}$|.*\n(?:.*\n)*?\}$))", re.MULTILINE
)
_PARAMETER = re.compile(r"p\.(?<!\wp\.)(\w+)")
_CALLED = re.compile(r"\b(\w++)\(")
_WORD = re.compile(r"\w+")
_BLANK_LINES = re.compile(r"\n\n\n+")


@lru_cache(maxsize=4096)
def render(
    template: str,
    interface: Interface,
    workgroup_size: int,
    options: tuple[tuple[str, Hashable], ...],
    appendix: Appendix,
) -> tuple[Shader, tuple[str, ...]]:
    """The shader, and the names of the parameters that it uses, in the order it takes them."""
    source = _shader_template().render(
        body=f"{template}.wgsl.jinja",
        interface=interface,
        subgroups=interface.subgroups,
        workgroup_size=workgroup_size,
        **dict(options),
    )
    writable = [buffer.writable for buffer in interface.buffers for _ in range(buffer.windows)]
    writable += [True] * interface.can_fail
    roots = ["main", *_WORD.findall(appendix.code)]
    source = _BLANK_LINES.sub("\n\n", without_aliases(_without_unused_functions(source, roots)))
    # Every 64 bytes of parameters are one more cache miss before the first load.
    mentioned = set(_PARAMETER.findall(source + appendix.code))
    used = [pair for pair in interface.parameters if pair[0] in mentioned] or [("groups", False)]
    fields = "".join(f"  {name}: {'f32' if is_float else 'u32'},\n" for name, is_float in used)
    source = f"struct Parameters {{\n{fields}}}\n\n{source}"
    lines = tuple(legend(interface.buffers, interface.reads, interface.writes))
    shader = Shader(
        template, scalar.link(source) + appendix.code, tuple(writable), lines, appendix.listing
    )
    return shader, tuple(name for name, _ in used)


def _without_unused_functions(source: str, roots: list[str]) -> str:
    first, *pieces = _FUNCTION.split(source)
    texts, names, gaps = pieces[::3], pieces[1::3], pieces[2::3]
    unused = dict(zip(names, texts, strict=True))
    # An indented function is not found, and so stays. What it calls must stay too.
    pending = [*roots, *(name for gap in gaps if "fn " in gap for name in _calls(gap))]
    while pending:
        if text := unused.pop(pending.pop(), None):
            pending += _calls(text)
    kept = (
        gap if name in unused else f"\n{text}\n{gap}"
        for text, name, gap in zip(texts, names, gaps, strict=True)
    )
    return first + "".join(kept)


@lru_cache(maxsize=4096)
def _calls(function: str) -> frozenset[str]:
    return frozenset(_CALLED.findall(function))
