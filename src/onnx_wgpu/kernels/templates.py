"""Loads templates. Compiling one takes far longer than rendering it, so a wheel has them
compiled, and otherwise the code is cached."""

import hashlib
import marshal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from onnx_wgpu.core.files import cache_folder, write_atomically

_DIGEST_BYTES = 32
#: What every shader needs, then what most models do.
_COMMON = """shader scalar/codecs access/loads access/stores access/buffers access/indices map/map
    map/stores map/tiling matmul/product matmul/plain matmul/matmul matmul/panels concat/concat
    gather/gather reduction/combine/workgroup reduction/mappings/teams_indices
    reduction/mappings/teams_rounds reduction/mappings/teams_keep"""


class _CompiledTemplates(jinja2.BytecodeCache):
    """A file is named by all that its code depends on, so installations can share the folder.

    It begins with a digest, since running damaged bytecode could do anything.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            content = self._path(bucket).read_bytes()
            digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if digest == hashlib.sha256(code).digest():
                bucket.code = marshal.loads(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        path, code = self._path(bucket), marshal.dumps(bucket.code)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, hashlib.sha256(code).digest() + code)

    def _path(self, bucket: Bucket) -> Path:
        origin = f"{bucket.key} {bucket.checksum} {sys.version} {jinja2.__version__} {_SYNTAX}"
        return cache_folder() / "templates" / hashlib.sha256(origin.encode()).hexdigest()[:32]


_SYNTAX = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}

_SOURCES = jinja2.FileSystemLoader(Path(__file__).parent)
#: Only a wheel has it. Its modules serve the version of Jinja that wrote them.
COMPILED = Path(__file__).parent / "compiled" / f"jinja-{jinja2.__version__}"

TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader([jinja2.ModuleLoader(COMPILED), _SOURCES]),
    bytecode_cache=_CompiledTemplates(),
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    # Each template is rendered a few times at most, so optimizing it would cost more than it saves.
    optimized=False,
    **_SYNTAX,  # type: ignore[arg-type]
)


def compile_all(folder: Path) -> None:
    TEMPLATES.overlay(loader=_SOURCES).compile_templates(
        folder, extensions=["jinja"], zip=None, ignore_errors=False
    )


def common_templates() -> Iterator[object]:
    """Loads them, one at a time."""
    return (TEMPLATES.get_template(f"{name}.wgsl.jinja") for name in _COMMON.split())


def each(pattern: str, items: int | Iterable[object], separator: str = ", ") -> str:
    """`{{ "x#" | each(3) }}` gives `x0, x1, x2`."""
    values = range(items) if isinstance(items, int) else items
    return separator.join(pattern.replace("#", str(value)) for value in values)


TEMPLATES.filters["each"] = each
