"""Builds one launch: collects its buffers and parameters, and names its accessors."""

from collections.abc import Hashable
from typing import cast

import numpy as np

from onnx_wgpu.core.dtypes import FLOAT64, DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.expr import Scalar
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.plan import PARAMETER_BYTES, PRODUCTS_PER_BYTE
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import Real, Text, always_equal, formula, largest, pinned, real
from onnx_wgpu.kernels import access
from onnx_wgpu.kernels.call import Context, Launch
from onnx_wgpu.kernels.operands import Leaf, Load, Operand, Sink, Storage, Uniform
from onnx_wgpu.kernels.render import Appendix, Interface, render


class Kernel:
    """A launch of `kernels/<template>.wgsl.jinja`, which defines `fn run(group, thread)`.

    The template sees `p.<parameter>`, the constant `WORKGROUP_SIZE`, the scalar library, and the
    functions that each method below lists.
    """

    def __init__(
        self, context: Context, template: str, variant: str, appendix: Appendix | None = None
    ) -> None:
        self._appendix = appendix or Appendix()
        self._context = context
        self._template = template
        self._variant = variant
        self._parameters: dict[str, int | float] = {}
        self._bindings: list[tuple[Storage, int]] = []
        self._buffers: list[access.BufferAccess] = []
        self._tensors: dict[tuple[Storage, DType], access.BufferAccess] = {}
        self._indices: list[tuple[Layout, access.IndexAccess]] = []
        self._named_indices: list[access.IndexAccess] = []
        self._reads: list[access.ReadAccess] = []
        self._writes: list[access.WriteAccess] = []
        self._failure: tuple[str, Text] | None = None
        self._times: int | None = None
        self._products = 0

    def parameters(self, **values: int | float) -> None:
        """Fields of `p`: f32 for a float, else u32. A negative integer wraps, as strides may."""
        self._parameters.update(values)

    def read(
        self, name: str, operand: Operand, *, encoded: bool = False, quads: bool = True
    ) -> None:
        """Gives `name_at(i)`, `name_quad(q)` for elements 4q to 4q + 3, `name_from(i)` for i to
        i + 3, and `name_gather(vec4)`; and the types `name_type` and `name_quad_type`. For an
        expression, `name_evaluate(name_fetch_quad(q))` is the quad in two steps.

        Reading out of range is safe, and gives an arbitrary value. Values that go straight to a
        store may be `encoded`, which saves rounding them twice. Without `quads`, single elements
        are quicker to read, and quads slower.
        """
        leaves = self._leaves(name, operand.leaves, quads)
        self._reads.append(access.ReadAccess(name, operand.expr, leaves, encoded))

    def write(self, name: str, sink: Sink, *, whole_quads: bool, exact: bool = True) -> None:
        """Gives `name_store_quad(q, values)`, and the types `name_type` and `name_quad_type`.

        A tensor's last quad may be stored whole. Without `whole_quads` there are also
        `name_store(i, value)` and `name_store_lanes(q, values, valid)`, and stores are slower.
        Each store is also given in two steps, `name_encode*` and `name_put*`, so that the loads of
        a fused expression can all be in flight before the first store.
        Without `exact`, 16-bit floats are rounded more quickly, and may be 1 ULP off.
        """
        whole_quads = whole_quads and sink.dtype.bits >= 8
        element = ("u32" if sink.dtype.bits >= 32 else "atomic<u32>", 4)
        if whole_quads:
            element = access.quad_element(sink.dtype)
        buffer = self.bind(f"{name}_data", sink.storage, *element, writable=True)
        leaves = self._leaves(name, sink.leaves, True)
        self._writes.append(
            access.WriteAccess(name, sink.expr, leaves, sink.takes, buffer, whole_quads, exact)
        )

    def update(self, name: str, sink: Sink) -> None:
        """As `write` of whole quads, for a tensor that a later `read` takes too."""
        self.write(name, sink, whole_quads=True)
        self._buffers[-1] = buffer = self._buffers[-1]._replace(dtype=sink.dtype)
        self._tensors[sink.storage, sink.dtype] = buffer

    def bind(
        self,
        name: str,
        storage: Storage,
        element: str,
        element_bytes: int,
        *,
        writable: bool,
        dtype: DType | None = None,
    ) -> access.BufferAccess:
        """A buffer as an array of `element`, whose size is a power of two.

        Gives `name_get(i)` and `name_set(i, value)`; for "atomic<u32>" also
        `name_merge(i, mask, bits)` and `name_max(i, value)`.
        """
        capabilities = self._context.capabilities
        window = capabilities.window_bytes
        windows = 1 if storage.nbytes <= window else int(capabilities.windows(storage.nbytes))
        self._bindings += [(storage, index * window) for index in range(windows)]
        length = window // element_bytes if windows > 1 else 0
        self._buffers.append(access.BufferAccess(name, element, writable, windows, length, dtype))
        return self._buffers[-1]

    def index(self, name: str, layout: Layout) -> None:
        """Gives `name(i)`, the layout's source index, and `name_quad(q)` for four of them."""
        self._named_indices.append(self._describe(name, layout))

    def failure(self, name: str, message: str) -> None:
        """`fail(p.<name>)` makes the results raise InvalidArgumentError with this message."""
        self._failure = name, message if isinstance(message, Text) else Text(message)

    def computes(self, products: int) -> None:
        """Its multiply-adds, if they are far more than the elements of its buffers."""
        self._products = products

    def repeat(self, times: int) -> None:
        """Dispatch it so often, one after the other, with `p.time` counting from 0."""
        self._times = times

    def launch(
        self, groups: int, workgroup_size: int, *, subgroups: bool = False, **options: Hashable
    ) -> None:
        """Run `groups` workgroups. `options` are baked in: each new value compiles a shader.
        Equal values share one, as 0.0 and -0.0 would, so floats go as parameters or expressions.

        A template that asks for `subgroups` sees whether it got them, and if so its `run` takes the
        subgroup size as a third argument.
        """
        if groups == 0:
            return
        context = self._context
        limit = context.capabilities.groups_per_dimension
        is_folded = groups > limit
        height = ceil_div(groups, limit) if is_folded else 1
        width = ceil_div(groups, height)
        self.parameters(groups=groups, grid_width=width)
        self._check_limits(height)
        code, failure = self._failure or (None, None)
        names = [
            *(["time"] if self._times is not None else []),
            *self._parameters,
            *filter(None, [code]),
        ]
        interface = Interface(
            tuple((name, _is_float(self._parameters.get(name))) for name in names),
            tuple(self._buffers),
            (*self._named_indices, *(index for _, index in self._indices)),
            tuple(self._reads),
            tuple(self._writes),
            failure is not None,
            is_folded,
            subgroups and context.capabilities.subgroups,
            context.capabilities.trusts_compiler,
            context.capabilities.hoists_loads,
            context.capabilities.rounds_halves,
        )
        baked = pinned(tuple(options.items()))
        shader, used = render(self._template, interface, int(workgroup_size), baked, self._appendix)
        assert self._times is None or used[0] == "time", "a repeated kernel must use p.time"
        assert code is None or used[-1] == code, "a kernel must use the code of its failure"
        bindings = (*self._bindings, *([(context.status, 0)] if failure else []))
        words = tuple(_word(self._parameters[name]) for name in used if name in self._parameters)
        # Fused views can make far more elements than their buffers hold, so the grid counts too.
        moved = sum(real(storage.nbytes) for storage in dict(self._bindings))
        work = (
            largest(moved, real(groups) * (16 * workgroup_size))
            + real(self._products) // PRODUCTS_PER_BYTE
        )
        grid = width, height
        context.launches.append(
            Launch(shader, self._variant, bindings, words, grid, work, self._times, failure)
        )

    def _check_limits(self, grid_height: int) -> None:
        capabilities = self._context.capabilities
        if len(self._bindings) > capabilities.data_bindings:
            raise UnsupportedError(
                f"these tensors need {len(self._bindings)} bindings of "
                f"{capabilities.window_bytes} bytes, and the adapter has "
                f"{capabilities.data_bindings}; use smaller tensors"
            )
        if grid_height > capabilities.groups_per_dimension:
            raise UnsupportedError("the tensors need more workgroups than the adapter can launch")
        # The time, the code of a failure and the corner of a split dispatch may come on top.
        if (len(self._parameters) + 4) * 4 > PARAMETER_BYTES:
            raise UnsupportedError("the tensors have too many axes that cannot be merged")

    def _leaves(
        self, name: str, leaves: tuple[Leaf, ...], quads: bool
    ) -> tuple[access.LeafAccess, ...]:
        return tuple(self._leaf(f"{name}_{i}", leaf, quads) for i, leaf in enumerate(leaves))

    def _leaf(self, name: str, leaf: Leaf, quads: bool) -> access.LeafAccess:
        if isinstance(leaf, Uniform):
            self._uniform(name, leaf.value, leaf.dtype)
            return access.LeafAccess(name, leaf.dtype)
        # Leaves with one layout, such as a scale and its zero point, share the index arithmetic.
        index = next(
            (index for layout, index in self._indices if always_equal(layout, leaf.layout)), None
        )
        if index is None:
            index = self._describe(f"{name}_index", leaf.layout)
            self._indices.append((leaf.layout, index))
        if not isinstance(leaf, Load):
            return access.LeafAccess(name, leaf.dtype, None, index)
        key = leaf.storage, leaf.dtype
        if key not in self._tensors:
            by_quads = quads and index.spread == "aligned"
            element = access.quad_element(leaf.dtype) if by_quads else ("u32", 4)
            self._tensors[key] = self.bind(
                f"{name}_data", leaf.storage, *element, writable=False, dtype=leaf.dtype
            )
        return access.LeafAccess(name, leaf.dtype, self._tensors[key], index)

    def _uniform(self, name: str, value: Scalar, dtype: DType) -> None:
        if dtype is FLOAT64:
            value = int(np.float64(float(value)).view(np.uint64))
        elif dtype.is_float and not isinstance(value, Real):
            value = float(value)
        self._parameters[name] = value
        if dtype.bits == 64:
            self._parameters[f"{name}_high"] = value // (1 << 32)

    def _describe(self, name: str, layout: Layout) -> access.IndexAccess:
        if not layout.is_contiguous:
            self._parameters[f"{name}_offset"] = layout.offset
            for i, axis in enumerate(layout.axes):
                self._parameters[f"{name}_stride{i}"] = axis.stride
                if i > 0:
                    self._parameters[f"{name}_size{i}"] = axis.size
                if axis.block != 1:
                    self._parameters[f"{name}_block{i}"] = axis.block
        return access.describe_index(name, layout)


def _is_float(value: object) -> bool:
    return isinstance(value, float | Real)


def _word(value: int | float) -> int:
    return cast(int, formula("float32_bits", value) if _is_float(value) else value)
