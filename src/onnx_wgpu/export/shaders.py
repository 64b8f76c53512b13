"""An export's shaders, as one file in which each begins with what it computes."""

import re
import textwrap
from collections import defaultdict
from importlib import import_module
from typing import Any

from onnx_wgpu.compiler.choices import Recipe
from onnx_wgpu.core.plan import Shader

#: Only an operator's name is taken from a node's label, since the rest is the user's text.
_OPERATOR = re.compile(r"[A-Za-z0-9_.]+")


def browser_source(shader: Shader) -> str:
    """Browsers require a directive that wgpu refuses."""
    return "enable subgroups;\n\n" * shader.uses_subgroups + shader.source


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

    @property
    def features(self) -> list[str]:
        return ["subgroups"] * any(recipe.shader.uses_subgroups for recipe in self._first_uses)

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
