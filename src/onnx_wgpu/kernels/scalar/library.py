"""Finds the library declarations that a shader uses."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

from onnx_wgpu.core import dtypes

_COMMENT = re.compile(r"//.*")
# A name that is neither a member access nor being declared as a member or parameter.
_MENTION = re.compile(r"(?<![\w.])[A-Za-z_]\w*+(?!\s*:)")
_GLOBAL = re.compile(r"\b(?:fn|const|struct|override|var<[^>]*>)\s+(\w+)")
_DECLARATION = re.compile(
    r"^(?:(?:fn|struct) (\w+).*?^}|(?:const|var<private>) (\w+).*?;)", re.M | re.S
)


@dataclass(frozen=True)
class _SmallFloat:
    """A float of 8 bits or fewer. The last three fields are codes, without the sign bit."""

    dtype: dtypes.DType
    mantissa_bits: int
    bias: int
    largest: int
    overflow: int
    nan: int


_SMALL_FLOATS = (
    _SmallFloat(dtypes.FLOAT8_E4M3FN, 3, 7, largest=0x7E, overflow=0x7F, nan=0x7F),
    _SmallFloat(dtypes.FLOAT8_E4M3FNUZ, 3, 8, largest=0x7F, overflow=0x80, nan=0x80),
    _SmallFloat(dtypes.FLOAT8_E5M2, 2, 15, largest=0x7B, overflow=0x7C, nan=0x7E),
    _SmallFloat(dtypes.FLOAT8_E5M2FNUZ, 2, 16, largest=0x7F, overflow=0x80, nan=0x80),
    _SmallFloat(dtypes.FLOAT4_E2M1FN, 1, 1, largest=0x7, overflow=0x7, nan=0x8),
)


@cache
def declarations() -> dict[str, str]:
    """The source of every function, constant and struct of the library, by name."""
    from onnx_wgpu.kernels.templates import TEMPLATES  # A stored Program needs no Jinja.

    found = {}
    for file in sorted(files(__package__).iterdir(), key=lambda file: file.name):
        if ".wgsl" not in file.name:
            continue
        if file.name.endswith(".jinja"):
            template = TEMPLATES.get_template(f"scalar/{file.name}")
            text = template.render(dtypes=dtypes.ALL, small_floats=_SMALL_FLOATS)
        else:
            text = file.read_text(encoding="utf-8")
        for match in _DECLARATION.finditer(text):
            name = match[1] or match[2]
            assert name not in found, f"{file.name} declares {name} again"
            found[name] = match[0]
    return found


@lru_cache(maxsize=4096)
def _names(paragraph: str) -> tuple[list[str], list[str]]:
    """The names that it defines, and those of the library that it mentions."""
    code, library = _COMMENT.sub("", paragraph), declarations()
    mentioned = [name for name in dict.fromkeys(_MENTION.findall(code)) if name in library]
    return _GLOBAL.findall(code), mentioned


def link(source: str) -> str:
    """`source`, then the library declarations that it needs and does not define itself."""
    # Most paragraphs are functions that other shaders have too, so each is read only once.
    paragraphs = list(map(_names, source.split("\n\n")))
    defined = {name for own, _ in paragraphs for name in own}
    wanted = [name for _, mentioned in paragraphs for name in mentioned]
    parts = [source.rstrip()]
    for name in wanted:  # Grows as it is walked.
        if name not in defined:
            defined.add(name)
            parts.append(declarations()[name])
            wanted += _names(parts[-1])[1]
    return "\n\n".join(parts) + "\n"
