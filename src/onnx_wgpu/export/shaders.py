"""An export's shaders, as one file in which each begins with what it computes."""

import re
import textwrap
from collections import Counter, defaultdict
from importlib import import_module
from typing import Any

from onnx_wgpu.compiler.choices import Recipe
from onnx_wgpu.core.plan import Shader

#: Only an operator's name is taken from a node's label, since the rest is the user's text.
_OPERATOR = re.compile(r"[A-Za-z0-9_.]+")
_WORD, _COMMENT = re.compile(r"\w+"), re.compile(r"//.*")
# At the top level, with the comment above it. None of them has a `;` or a `}` before its end.
_DECLARATION = re.compile(
    r"^(?://.*\n)*(?:(struct)|const|alias|var<\w+>) (?P<name>\w+)(?(1)[^}]*\}|[^;]*;)[ /]*\n", re.M
)


def browser_source(shader: Shader) -> str:
    """Browsers require a directive that wgpu refuses."""
    return "enable subgroups;\n\n" * shader.uses_subgroups + _without_unused(shader.source)


def _without_unused(source: str) -> str:
    """`kernels` has dropped the functions that nothing calls. Their types and constants go here."""
    if "/*" in source:  # Only a user's kernel has such comments, and they may hide anything.
        return source
    while True:
        code = _COMMENT.sub(lambda comment: "/" * len(comment[0]), source)
        counts = Counter(_WORD.findall(code))
        unused = [found for found in _DECLARATION.finditer(code) if counts[found["name"]] == 1]
        if not unused:
            return re.sub(r"\n\n\n+", "\n\n", source)
        for found in reversed(unused):
            source = source[: found.start()] + source[found.end() :]


class Shaders:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._first_uses: list[Recipe] = []
        self._operators: dict[int, set[str]] = defaultdict(set)

    def number(self, recipe: Recipe, nodes: list[str]) -> int:
        number = self._numbers.setdefault(recipe.shader.source, len(self._numbers))
        if number == len(self._first_uses):
            self._first_uses.append(recipe)
        self._operators[number] |= {name[0] for name in map(_OPERATOR.match, nodes) if name}
        return number

    def joined(self) -> tuple[bytes, list[dict[str, Any]]]:
        """The file, and where each shader lies in it."""
        content, places = bytearray(), []
        for number, recipe in enumerate(self._first_uses):
            shader, start = recipe.shader, len(content)
            content += f"{self._header(number, recipe)}\n{browser_source(shader)}\n".encode()
            place = {"start": start, "end": len(content), "writable": shader.writable}
            places.append({"name": f"{number} {recipe.variant}", **place})
        return bytes(content), places

    def _header(self, number: int, recipe: Recipe) -> str:
        operators = ", ".join(sorted(self._operators[number])) or "the model"
        pattern = import_module(f"onnx_wgpu.kernels.{recipe.shader.name.partition('/')[0]}")
        lines = [
            f"Shader {number}, for {operators}: {recipe.shader.name}, as {recipe.variant}.",
            (pattern.__doc__ or "").partition("\n")[0],
            *recipe.shader.legend,
        ]
        if recipe.failure:
            lines.append(f"Binding {len(recipe.bindings)}: status, set if the data is bad")
        wrapped = (textwrap.wrap(line, 97, subsequent_indent="  ") for line in lines)
        return "/" * 100 + "".join(f"\n// {line}" for each in wrapped for line in each) + "\n"
