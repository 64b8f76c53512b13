"""Plans attention, in one of three forms.

    resident   A thread holds one query and its output, and visits a share of the keys.
    tiled      Two tiled products, for heads that no thread could hold.
    streamed   For few queries, whose time goes into reading the keys and the values.

In the last two a *row* is a query of any of the heads that share a key head, so those share its
loads. They split the keys over workgroups to fill the GPU, and a second dispatch merges the splits.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp
from onnx_wgpu.core.symbolic import always_at_most, always_multiple, largest, pinned, smallest
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink, Storage

WORKGROUP_SIZE = 128
MAX_HEAD_SIZE = 256
#: The bounds of a window pass through a float.
MAX_KEYS = 1 << 24
#: For one workgroup, which keeps within llvmpipe's limit on loops.
MAX_VISITED_KEYS = 1 << 15
#: A query and its output must fit in a thread's registers together.
MAX_RESIDENT_SIZE = 64
FEW_QUERIES = 4


@dataclass(frozen=True)
class AttentionTunables:
    variant: str = tunable("auto", "resident", "tiled", "streamed")
    #: The resident form shares out the keys until it has this many threads, on the reference GPU.
    threads: int = tunable(8192, 16_384, 32_768, 131_072)
    #: The tiled form splits the keys until it has this many workgroups, on the reference GPU.
    workgroups: int = tunable(1024, 1, 256, 512, 2048)
    unroll: int = tunable(8, 1, 4)
    stream_size: int = tunable(256, 128)
    stream_tile: int = tunable(64, 32, 128)
    most_splits: int = tunable(16, 8, 32)
    merge_unroll: int = tunable(16, 4, 8)
    merge_size: int = tunable(64, 32)


class Sizes(NamedTuple):
    batch: int
    heads: int
    #: How many heads of queries share one of keys and values.
    sharing: int
    queries: int
    keys: int
    key_size: int
    value_size: int

    @property
    def layers(self) -> int:
        return self.batch * self.heads

    @property
    def key_heads(self) -> int:
        return self.batch * (self.heads // self.sharing)

    @property
    def rows(self) -> int:
        """Of one key head."""
        return self.queries * self.sharing

    @property
    def value_quads(self) -> int:
        return ceil_div(int(self.value_size), 4)

    @property
    def can_be_resident(self) -> bool:
        fits = all(n % 4 == 0 and n <= MAX_RESIDENT_SIZE for n in (self.key_size, self.value_size))
        return fits and self.keys <= MAX_VISITED_KEYS


class Rows(NamedTuple):
    """Where `[batch and head, row, column]` lies in an operand."""

    starts: Layout
    row_stride: int
    column_stride: int

    @property
    def has_aligned_quads(self) -> bool:
        steps = [axis.stride for axis in self.starts.axes if axis.size > 1]
        steps += [self.starts.offset, self.row_stride]
        return self.column_stride == 1 and all(always_multiple(step, 4) for step in steps)


class _Form(NamedTuple):
    """One that can split the keys: a workgroup takes `rows`, and `tile` keys at a time."""

    name: str
    rows: int
    tile: int
    workgroup_size: int
    #: The keys are split until there are so many.
    workgroups: int
    options: dict[str, int]


@dataclass(frozen=True)
class Attention(Call):
    """The output is `[batch, query, head, value]`. The inputs are Q, K and V, and then if used:

    - a bias, which has the fourth of `rows`;
    - the bounds, int32 `[batch, 2]`: where the first query stands among the keys, and their count;
    - the sinks, a score for each head.
    """

    sizes: Sizes
    scale: float
    rows: tuple[Rows, ...]
    softcap: float = 0.0
    #: With bounds, how far back and how far ahead a query sees. No other key is visited.
    reach: tuple[int, int] | None = None
    has_sinks: bool = False
    #: Whether a query whose weights are NaN gives 0.
    drops_nan: bool = False

    fuses_store = True

    def reads(self, index: int) -> Reads:
        if index == 0 and always_at_most(self.sizes.queries, FEW_QUERIES):
            return "once"
        return "often" if index < len(self.rows) else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        sizes = self.sizes
        classes = map(size_class, (sizes.layers, sizes.queries, sizes.keys, sizes.key_size))
        tunables = context.tuning.choose(
            "attention/" + "x".join(map(str, classes)), AttentionTunables()
        )
        variant = tunables.variant
        if variant == "auto":
            variant = "resident" if max(sizes.key_size, sizes.value_size) <= 32 else "tiled"
            variant = "streamed" if sizes.queries <= FEW_QUERIES else variant
        if variant == "resident" and sizes.can_be_resident:
            self._plan_resident(context, tunables, inputs, outputs[0])
        else:
            form = _streamed if variant == "streamed" else _tiled
            self._plan_splits(context, tunables, form(context, sizes, tunables), inputs, outputs[0])

    def _plan_resident(
        self, context: Context, tunables: AttentionTunables, inputs: Sequence[Operand], y: Sink
    ) -> None:
        sizes = self.sizes
        threads = context.hardware.scaled(tunables.threads)
        wanted = smallest(threads // (sizes.layers * sizes.queries), ceil_div(sizes.keys, 2))
        members = ceil_pow2(clamp(wanted, 1, 32))
        tiles = ceil_div(sizes.queries, WORKGROUP_SIZE // members)
        kernel = Kernel(context, "attention/attention", "attention")
        options = self._read_keys(kernel, inputs) | self._write_result(kernel, inputs, y)
        kernel.parameters(members=members, tiles=tiles)
        kernel.launch(sizes.layers * tiles, WORKGROUP_SIZE, subgroups=False, **options)

    def _plan_splits(
        self,
        context: Context,
        tunables: AttentionTunables,
        form: _Form,
        inputs: Sequence[Operand],
        y: Sink,
    ) -> None:
        sizes = self.sizes
        tiles = ceil_div(sizes.rows, form.rows)
        wanted = form.workgroups // (sizes.key_heads * tiles)
        most = clamp(sizes.keys // 256, tunables.most_splits, 64)
        useful = smallest(ceil_div(sizes.keys, form.tile), most)
        splits = largest(smallest(wanted, useful), ceil_div(sizes.keys, MAX_VISITED_KEYS))
        finishes = bool(wanted <= 1 and sizes.keys <= MAX_VISITED_KEYS)
        counts = {"key_heads": sizes.key_heads, "rows": sizes.rows, "splits": splits}
        rows = sizes.key_heads * sizes.rows
        parts = Storage(rows * splits * (sizes.value_quads + 1) * 16)

        kernel = Kernel(context, f"attention/{form.name}", f"attention-{form.name}")
        options = self._read_keys(kernel, inputs) | form.options
        if finishes:
            options |= self._write_result(kernel, inputs, y)
        else:
            options |= self._result_options
            kernel.bind("parts", parts, "vec4<f32>", 16, writable=True)
        kernel.parameters(sharing=sizes.sharing, tiles=tiles, **counts)
        groups = sizes.key_heads * tiles * splits
        kernel.launch(groups, form.workgroup_size, subgroups=False, finishes=finishes, **options)
        if finishes:
            return

        kernel = Kernel(context, "attention/merge", "attention-merge")
        kernel.bind("parts", parts, "vec4<f32>", 16, writable=False)
        options = self._write_result(kernel, inputs, y)
        kernel.parameters(sharing=sizes.sharing, heads=sizes.heads, **counts)
        groups = ceil_div(rows * sizes.value_quads, tunables.merge_size)
        kernel.launch(
            groups, tunables.merge_size, subgroups=False, at_once=tunables.merge_unroll, **options
        )

    def _read_keys(self, kernel: Kernel, inputs: Sequence[Operand]) -> dict[str, Hashable]:
        """Gives a kernel what it needs to weigh the values, and returns the options for that."""
        sizes = self.sizes
        for name, operand, rows in zip(("q", "k", "v", "bias"), inputs, self.rows, strict=False):
            kernel.read(name, operand)
            kernel.index(f"{name}_start", rows.starts)
            kernel.parameters(
                **{f"{name}_row_stride": rows.row_stride, f"{name}_step": rows.column_stride}
            )
        if self.reach:
            kernel.read("bounds", inputs[len(self.rows)])
            kernel.parameters(back=self.reach[0], ahead=self.reach[1])
        if self.softcap:
            kernel.parameters(softcap=float(self.softcap))
        kernel.parameters(heads=sizes.heads, keys=sizes.keys, scale=float(self.scale))
        kernel.computes(
            sizes.layers * sizes.queries * sizes.keys * (sizes.key_size + sizes.value_size)
        )
        return {
            "key_size": sizes.key_size,
            "key_quads": ceil_div(pinned(sizes.key_size), 4),
            "aligned": tuple(rows.has_aligned_quads for rows in self.rows[:3]),
            "has_softcap": bool(self.softcap),
            "has_bias": len(self.rows) == 4,
            "has_window": bool(self.reach),
        }

    def _write_result(
        self, kernel: Kernel, inputs: Sequence[Operand], y: Sink
    ) -> dict[str, Hashable]:
        if self.has_sinks:
            kernel.read("sinks", inputs[-1])
        kernel.write("y", y, whole_quads=self.sizes.value_size % 4 == 0)
        kernel.parameters(queries=self.sizes.queries)
        return self._result_options

    @property
    def _result_options(self) -> dict[str, Hashable]:
        return {
            "value_size": self.sizes.value_size,
            "value_quads": self.sizes.value_quads,
            "has_sinks": self.has_sinks,
            "drops_nan": self.drops_nan,
        }


def _tiled(context: Context, sizes: Sizes, tunables: AttentionTunables) -> _Form:
    rows, tile = 32, 64
    unroll = 1 if context.capabilities.compiles_slowly else tunables.unroll
    # A merge takes as long as a tile.
    wanted = context.hardware.scaled(tunables.workgroups) if sizes.keys > 2 * tile else 1
    return _Form("tiled", rows, tile, WORKGROUP_SIZE, wanted, {"unroll": unroll})


def _streamed(context: Context, sizes: Sizes, tunables: AttentionTunables) -> _Form:
    has_room = context.capabilities.workgroup_bytes >= 20 << 10
    size = tunables.stream_size if has_room else WORKGROUP_SIZE
    widest = ceil_pow2(ceil_div(max(sizes.key_size, sizes.value_size), 4))
    tile = min(tunables.stream_tile, size // 2, 8 * size // widest)
    columns = max(ceil_pow2(sizes.value_quads), size // tile)
    # A cache soon grows past two tiles, and that should not cost another shader.
    is_short = always_at_most(sizes.keys, 2 * tile)
    wanted = 1 if is_short else context.hardware.scaled(tunables.workgroups // 4)
    return _Form("streamed", 4, tile, size, wanted, {"tile": tile, "columns": columns})
