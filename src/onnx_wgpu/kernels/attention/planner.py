"""Plans attention: one dispatch in the form that `forms.py` chooses, and perhaps a merge."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import isqrt
from typing import Literal, NamedTuple

from onnx_wgpu.core.capabilities import MatrixUnit
from onnx_wgpu.core.dtypes import FLOAT16
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_at_most
from onnx_wgpu.core.tuning import size_class
from onnx_wgpu.kernels.attention.forms import (
    FEW_QUERIES,
    MERGED_AT_ONCE,
    UNITS_KEYS,
    WORKGROUP_SIZE,
    AttentionTunables,
    Resident,
    Sizes,
    Split,
    choose_form,
)
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul.matrices import (
    are_lines_aligned,
    bind_pieces,
    has_room_for_pieces,
    is_packed_for,
    per_piece,
)
from onnx_wgpu.kernels.operands import Operand, Sink, Storage

MERGE_WORKGROUP_SIZE = 128
#: What a query gives whose softmax is NaN: because all its keys are masked with -inf, or because a
#: score is NaN or infinite.
Undefined = Literal["nan", "zero if masked", "zero"]


class Rows(NamedTuple):
    """Where `[batch and head, row, column]` lies in an operand."""

    starts: Layout
    row_stride: int
    column_stride: int

    def is_aligned(self, elements: int) -> bool:
        return self.column_stride == 1 and are_lines_aligned(self.starts, self.row_stride, elements)


@dataclass(frozen=True)
class Attention(Call):
    """The output is `[batch, query, head, value]`. The inputs are Q, K and V, and then if used:

    - a bias, which has the fourth of `rows`;
    - the bounds, int32 `[batch, 2]`: where the first query stands among the keys, and their count;
    - a table of places, uint32: for each of the batch where its own begin in the table, and from
      there the row of K and V that holds each key;
    - the sinks, a score for each head.

    If it `appends`, K and V are stored, and come first as what it overwrites. After Q then follow
    a new key and a new value as `[batch, head, size]`, which it writes where the one query stands.
    That takes a table, and heads of one size in whole quads.
    """

    sizes: Sizes
    scale: float
    rows: tuple[Rows, ...]
    softcap: float = 0.0
    #: With bounds, how far back and how far ahead a query sees. No other key is visited.
    reach: tuple[int, int] | None = None
    is_paged: bool = False
    has_sinks: bool = False
    undefined: Undefined = "zero if masked"
    #: Whether Q, K and V are float16, or may be rounded to it.
    halves: bool = False
    appends: bool = False

    fuses_store = True

    def overwrites(self, outputs: int) -> int:
        return 2 * self.appends

    def reads(self, index: int) -> Reads:
        if index < (3 if self.appends else 1) and always_at_most(self.sizes.queries, FEW_QUERIES):
            return "once"
        return "often" if index < len(self.rows) else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        sizes = self.sizes
        classes = map(size_class, (sizes.layers, sizes.queries, sizes.keys, sizes.key_size))
        problem = "attention/" + "halves/" * self.halves + "x".join(map(str, classes))
        tunables = context.tuning.choose(problem, AttentionTunables())
        appended = list(zip(inputs[1:3], outputs[1:], strict=False))
        if appended:
            tunables = replace(tunables, variant="streamed")
            inputs = [inputs[0], *(cache.read_back() for _, cache in appended), *inputs[3:]]
        form = choose_form(sizes, tunables, context.capabilities, halves=self.halves)
        if isinstance(form, Resident):
            self._launch_resident(context, form, inputs, outputs[0])
        else:
            self._launch_splits(context, form, inputs, outputs[0], appended)

    def _launch_resident(
        self, context: Context, form: Resident, inputs: Sequence[Operand], y: Sink
    ) -> None:
        tiles = ceil_div(self.sizes.queries, WORKGROUP_SIZE // form.members)
        kernel = Kernel(context, "attention/resident", "attention")
        self._read_heads(kernel, inputs)
        self._write_result(kernel, inputs, y)
        kernel.parameters(members=form.members, tiles=tiles)
        options = self._options(inputs, on_units=False)
        kernel.launch(self.sizes.layers * tiles, WORKGROUP_SIZE, subgroups=False, **options)

    def _launch_splits(
        self,
        context: Context,
        form: Split,
        inputs: Sequence[Operand],
        y: Sink,
        appended: Sequence[tuple[Operand, Sink]],
    ) -> None:
        sizes, splits = self.sizes, form.splits
        counts = {"key_heads": sizes.key_heads, "sharing": sizes.sharing, "rows": sizes.rows}
        rows = sizes.key_heads * sizes.rows
        parts = Storage(rows * splits * (sizes.value_quads + 1) * 16)

        kernel = Kernel(context, f"attention/{form.name}", f"attention-{form.name}")
        in_pieces = self._in_pieces(context, form, inputs, y)
        for name, (new, cache) in zip("kv", appended, strict=False):
            kernel.read(f"new_{name}", new)
            kernel.update(f"cached_{name}", cache)
        self._read_heads(kernel, inputs, in_pieces)
        if form.merges:
            kernel.bind("parts", parts, "vec4<f32>", 16, writable=True)
        else:
            self._write_result(kernel, inputs, y)
        kernel.parameters(tiles=form.tiles, splits=splits, **counts)
        shared = self._options(inputs, on_units=form.name == "units")
        options = shared | form.options | {"finishes": not form.merges, "in_pieces": in_pieces}
        options["appends"] = self.appends
        groups = sizes.key_heads * form.tiles * splits * form.slabs
        kernel.launch(groups, form.workgroup_size, subgroups=form.name == "units", **options)
        if not form.merges:
            return

        kernel = Kernel(context, "attention/merge", "attention-merge")
        kernel.bind("parts", parts, "vec4<f32>", 16, writable=False)
        self._write_result(kernel, inputs, y)
        kernel.parameters(splits=splits, **counts)
        options = shared | {"at_once": (at_once := isqrt(MERGED_AT_ONCE))}
        groups = ceil_div(rows * sizes.value_quads, MERGE_WORKGROUP_SIZE // at_once)
        kernel.launch(groups, MERGE_WORKGROUP_SIZE, subgroups=False, **options)

    def _in_pieces(
        self, context: Context, form: Split, inputs: Sequence[Operand], y: Sink
    ) -> tuple[str, ...]:
        """Which heads are stored as matrix units take them, so that 16 bytes can move at once."""
        unit = form.options.get("unit")
        if not isinstance(unit, MatrixUnit) or self.sizes.key_size % UNITS_KEYS:
            return ()
        names = tuple(
            name
            for name, operand, rows in zip("qkv", inputs, self.rows, strict=False)
            if is_packed_for(operand, unit) and rows.is_aligned(per_piece(operand))
        )
        return names if has_room_for_pieces(context.capabilities, inputs, y) else ()

    def _read_heads(
        self, kernel: Kernel, inputs: Sequence[Operand], in_pieces: Sequence[str] = ()
    ) -> None:
        sizes = self.sizes
        for name, operand, rows in zip(("q", "k", "v", "bias"), inputs, self.rows, strict=False):
            if name in in_pieces:
                bind_pieces(kernel, name, operand)
            else:
                kernel.read(name, operand)
            kernel.index(f"{name}_start", rows.starts)
            kernel.parameters(
                **{f"{name}_row_stride": rows.row_stride, f"{name}_step": rows.column_stride}
            )
        if self.reach:
            kernel.read("bounds", inputs[len(self.rows)])
            kernel.parameters(back=self.reach[0], ahead=self.reach[1])
        if self.is_paged:
            kernel.read("places", inputs[len(self.rows) + 1], quads=False)
        if self.softcap:
            kernel.parameters(softcap=float(self.softcap))
        kernel.parameters(heads=sizes.heads, keys=sizes.keys, scale=float(self.scale))
        pairs = sizes.layers * sizes.queries * sizes.keys
        kernel.computes(pairs * (sizes.key_size + sizes.value_size))

    def _write_result(self, kernel: Kernel, inputs: Sequence[Operand], y: Sink) -> None:
        if self.has_sinks:
            kernel.read("sinks", inputs[-1])
        kernel.write("y", y, whole_quads=self.sizes.value_size % 4 == 0)
        kernel.parameters(heads=self.sizes.heads, queries=self.sizes.queries, keys=self.sizes.keys)

    def _options(self, inputs: Sequence[Operand], *, on_units: bool) -> dict[str, Hashable]:
        return {
            "shrinks_values": not on_units and inputs[2].dtype is not FLOAT16,
            "key_size": self.sizes.key_size,
            "key_quads": ceil_div(int(self.sizes.key_size), 4),
            "value_size": self.sizes.value_size,
            "value_quads": self.sizes.value_quads,
            "aligned": tuple(rows.is_aligned(4) for rows in self.rows[:3]),
            "has_softcap": bool(self.softcap),
            "has_bias": len(self.rows) == 4,
            "has_window": bool(self.reach),
            "is_paged": self.is_paged,
            "has_sinks": self.has_sinks,
            "undefined": self.undefined,
        }
