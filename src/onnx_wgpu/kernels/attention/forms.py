"""The four forms of attention, and which one a problem takes. Times are an H100's.

    resident   A thread holds one narrow query and its output, and visits a share of the keys.
    tiled      Two tiled products, with no whole head in any thread.
    units      The same on matrix units, for heads of float16.
    streamed   For few queries, whose time goes into reading the keys and the values.

In the last three a *row* is a query of any of the heads that share a key head, so those share its
loads. They split the keys over workgroups to fill the GPU, and a second dispatch merges the splits.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2, clamp, round_up
from onnx_wgpu.core.symbolic import always_at_most, largest, smallest
from onnx_wgpu.core.tuning import tunable
from onnx_wgpu.kernels.units import Grid, unit_for_halves

WORKGROUP_SIZE = 128
MAX_HEAD_SIZE = 512
#: A tile's sums fit in registers up to here. Wider values are shared out, and scored twice.
MAX_HELD_SIZE = 256
#: The bounds of a window pass through a float.
MAX_KEYS = 1 << 24
#: For one workgroup, which keeps within llvmpipe's limit on loops.
MAX_VISITED_KEYS = 1 << 15
#: Up to here, a query and its output fit in a thread's registers together.
MAX_RESIDENT_SIZE = 64
#: From this head size on, tiles were quicker at every length tried: 267 us for 349 at 8x12x512,
#: and 10.0 for 10.2 at 1x12x16. With heads of 40 they took 57 for 40.
LEAST_TILED_SIZE = 64
#: For 32 heads of 128 and 2,000 keys, four queries stream in 29 us and eight in 44. Tiles take 31.
FEW_QUERIES = 4
#: Splits that the merge has in flight. More of them only pay with many keys for each.
MERGED_AT_ONCE = 16
KEYS_FOR_A_FURTHER_SPLIT = 256
MAX_SPLITS = 64
#: A streamed workgroup of twice the size needs this much. It takes 93 us for 98 at 8x32x1x2048.
WIDE_STREAM_BYTES = 20 << 10
#: The rows and the keys of a tile, in the tiled form and on matrix units.
TILE_ROWS, TILE_KEYS = 32, 64
UNITS_ROWS, UNITS_KEYS = 64, 32


@dataclass(frozen=True)
class AttentionTunables:
    variant: str = tunable("auto", "resident", "tiled", "streamed", "units")
    #: The resident form shares out the keys until it has this many threads, on the reference GPU.
    threads: int = tunable(8192, 16_384, 32_768, 131_072)
    #: Workgroups to reach by splitting the keys; the streamed form aims at a quarter of it.
    #: 8 causal heads of 256 at 1,024 take 284 us unsplit, 205 by default, and 240 with twice that.
    workgroups: int = tunable(1024, 1, 256, 512, 2048)
    #: Eighths of the tiled products' loops that unroll. 8x12x512 takes 267 us, 298 and 322.
    unroll: int = tunable(8, 4, 1)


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
    def widest(self) -> int:
        return max(int(self.key_size), int(self.value_size))


class Resident(NamedTuple):
    #: Threads that share a query's keys.
    members: int


class Split(NamedTuple):
    """Any form but the resident one."""

    name: str
    workgroup_size: int
    #: Workgroups along the rows of one key head, and along the keys.
    tiles: int
    splits: int
    merges: bool
    options: dict[str, Hashable]
    #: Workgroups along the values' width.
    slabs: int = 1


def choose_form(
    sizes: Sizes, tunables: AttentionTunables, capabilities: Capabilities, *, halves: bool
) -> Resident | Split:
    """With `halves`, the heads may be rounded to float16."""
    unit = unit_for_halves(capabilities) if halves else None
    unit = unit if unit and _fits_units(sizes, unit, capabilities) else None
    variant = "auto" if tunables.variant == "units" and not unit else tunables.variant
    if variant == "auto" and sizes.queries <= FEW_QUERIES and sizes.queries < sizes.keys:
        variant = "streamed"
    elif variant in ("auto", "units") and unit:
        return _on_units(sizes, tunables, capabilities, unit)
    elif variant == "auto":
        variant = "resident" if sizes.widest < LEAST_TILED_SIZE else "tiled"
    if variant == "streamed":
        return _streamed(sizes, tunables, capabilities)
    is_in_quads = sizes.key_size % 4 == 0 and sizes.value_size % 4 == 0
    fits = is_in_quads and sizes.widest <= MAX_RESIDENT_SIZE
    if variant == "resident" and fits and sizes.keys <= MAX_VISITED_KEYS:
        return _resident(sizes, tunables, capabilities)
    return _tiled(sizes, tunables, capabilities)


def _resident(sizes: Sizes, tunables: AttentionTunables, capabilities: Capabilities) -> Resident:
    threads = capabilities.hardware.scaled(tunables.threads)
    wanted = smallest(threads // (sizes.layers * sizes.queries), ceil_div(sizes.keys, 2))
    return Resident(ceil_pow2(clamp(wanted, 1, 32)))


def _tiled(sizes: Sizes, tunables: AttentionTunables, capabilities: Capabilities) -> Split:
    # A merge takes as long as a tile.
    wanted = capabilities.hardware.scaled(tunables.workgroups) if sizes.keys > 2 * TILE_KEYS else 1
    unroll = 1 if capabilities.compiles_slowly else tunables.unroll
    division = _divide(sizes, TILE_ROWS, TILE_KEYS, wanted)
    slabs = ceil_div(int(sizes.value_size), MAX_HELD_SIZE)
    return Split("tiled", WORKGROUP_SIZE, *division, {"unroll": unroll, "slabs": slabs}, slabs)


def _on_units(
    sizes: Sizes, tunables: AttentionTunables, capabilities: Capabilities, unit: MatrixUnit
) -> Split:
    """Subgroups share out the rows. Only if there are too few of those, they share the keys too."""
    subgroups = WORKGROUP_SIZE // unit.subgroup_size
    down = min(subgroups, UNITS_ROWS // unit.m)
    across = subgroups // down
    grid = Grid(down, across, UNITS_ROWS // unit.m // down, UNITS_KEYS // unit.n // across)
    value_width = round_up(int(sizes.value_size), UNITS_KEYS)
    options: dict[str, Hashable] = {
        "unit": unit,
        "key_width": round_up(int(sizes.key_size), UNITS_KEYS),
        "value_width": value_width,
        "score_grid": grid,
        "sum_grid": grid._replace(columns=grid.columns * value_width // UNITS_KEYS),
    }
    # A multiprocessor holds only three or four of these workgroups.
    is_long = sizes.keys > 2 * TILE_KEYS
    wanted = capabilities.hardware.scaled(tunables.workgroups * 3 // 8) if is_long else 1
    return Split("units", WORKGROUP_SIZE, *_divide(sizes, UNITS_ROWS, TILE_KEYS, wanted), options)


def _fits_units(sizes: Sizes, unit: MatrixUnit, capabilities: Capabilities) -> bool:
    """Workgroup memory holds the scores, and keys or values, with 16 spare bytes for each row."""
    head_bytes = round_up(sizes.widest, UNITS_KEYS) * unit.bits // 8
    scores, heads, flags = UNITS_ROWS * (4 * UNITS_KEYS + 16), UNITS_KEYS * (head_bytes + 16), 32
    return sizes.widest <= MAX_HELD_SIZE and scores + heads + flags <= capabilities.workgroup_bytes


def _streamed(sizes: Sizes, tunables: AttentionTunables, capabilities: Capabilities) -> Split:
    size = WORKGROUP_SIZE * (2 if capabilities.workgroup_bytes >= WIDE_STREAM_BYTES else 1)
    # A thread holds at most eight quads of a tile's keys, and as many of its values.
    rows, tile = 4, min(64, 8 * size // ceil_pow2(ceil_div(sizes.widest, 4)))
    # A cache soon grows past two tiles, and that should not cost another shader.
    is_short = always_at_most(sizes.keys, 2 * tile)
    wanted = 1 if is_short else capabilities.hardware.scaled(tunables.workgroups // 4)
    columns = max(ceil_pow2(sizes.value_quads), size // tile)
    options: dict[str, Hashable] = {"tile": tile, "columns": columns}
    return Split("streamed", size, *_divide(sizes, rows, tile, wanted), options)


def _divide(sizes: Sizes, rows: int, tile: int, workgroups: int) -> tuple[int, int, bool]:
    """The tiles, the splits, and whether those need a merge."""
    tiles = ceil_div(sizes.rows, rows)
    wanted = workgroups // (sizes.key_heads * tiles)
    most = clamp(sizes.keys // KEYS_FOR_A_FURTHER_SPLIT, MERGED_AT_ONCE, MAX_SPLITS)
    useful = smallest(ceil_div(sizes.keys, tile), most)
    splits = largest(smallest(wanted, useful), ceil_div(sizes.keys, MAX_VISITED_KEYS))
    return tiles, splits, bool(wanted > 1 or sizes.keys > MAX_VISITED_KEYS)
