"""Says in words what a shader's accessors stand for, for those who read an exported shader."""

from collections.abc import Iterator, Sequence

from onnx_wgpu.core.expr import Expr
from onnx_wgpu.kernels.access import BufferAccess, LeafAccess, ReadAccess, WriteAccess

#: An expression that shares its parts could take exponential space.
MAX_DEPTH = 5


def legend(
    buffers: Sequence[BufferAccess], reads: Sequence[ReadAccess], writes: Sequence[WriteAccess]
) -> Iterator[str]:
    """A line for each fused load and store, and then one for each buffer."""
    for read in reads:
        yield f"Loads {read.name} = {_spelled(read.expr, list(map(_leaf, read.leaves)))}"
    for write in writes:
        names = ["result", *map(_leaf, write.leaves)]
        yield f"Stores {write.buffer.name} = {_spelled(write.expr, names)}"
    types = {write.buffer.name: write.expr.dtype.name for write in writes}
    yield "Binding 0: p, the sizes and strides"
    first = 1
    for buffer in buffers:
        last = first + buffer.windows - 1
        place = f"Binding {first}" if first == last else f"Bindings {first} to {last}"
        dtype = buffer.dtype or types.get(buffer.name, buffer.element)
        yield f"{place}: {buffer.name}, {dtype}, {'written' if buffer.writable else 'read'}"
        first = last + 1


def _leaf(leaf: LeafAccess) -> str:
    return leaf.buffer.name if leaf.buffer else "position" if leaf.indexing else f"p.{leaf.name}"


def _spelled(expr: Expr, names: Sequence[str], depth: int = MAX_DEPTH) -> str:
    if not expr.args:
        return names[int(expr.value)] if expr.op == "arg" else str(expr.value)
    inner = ", ".join(_spelled(x, names, depth - 1) for x in expr.args) if depth else "..."
    return f"{expr.dtype if expr.op == 'cast' else expr.op}({inner})"
