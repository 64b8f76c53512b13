"""What a device can do, as far as planners care."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from onnx_wgpu.core.hardware import REFERENCE, Hardware
from onnx_wgpu.core.shapes import ceil_div, floor_pow2
from onnx_wgpu.core.symbolic import largest


class MatrixUnit(NamedTuple):
    """A product of `[m, k]` by `[k, n]` that a subgroup makes at once, with sums of 32 bits."""

    #: WGSL's name for the type: "f16", "f32" or "i8".
    operand: str
    m: int
    n: int
    k: int
    subgroup_size: int

    @property
    def bits(self) -> int:
        return int(self.operand[1:])


@dataclass(frozen=True)
class Capabilities:
    """The defaults are WebGPU's: what every adapter and every browser gives."""

    storage_buffers: int = 8
    binding_bytes: int = 128 << 20
    buffer_bytes: int = 256 << 20
    workgroup_bytes: int = 16 << 10
    workgroup_size: int = 256
    groups_per_dimension: int = 65_535
    subgroups: bool = False
    #: Whether the compiler was seen to need no guard against fast math or a misfolded remainder.
    trusts_compiler: bool = False
    #: In naga's Metal, Apple's compiler may move a plain load of workgroup memory above a barrier,
    #: to a store that only one thread makes. It leaves atomics where they are.
    hoists_loads: bool = False
    #: Direct3D's FXC takes time as the square of a shader's length, so planners unroll less.
    compiles_slowly: bool = False
    #: SwiftShader zeroes it with an instruction for each word, which takes 0.1 s a KiB to compile.
    slow_workgroup_memory: bool = False
    hardware: Hardware = REFERENCE
    matrix_units: tuple[MatrixUnit, ...] = ()
    #: Whether `dot4I8Packed` is likely to be one instruction. Metal and FXC spell it out.
    packed_dots: bool = False
    #: Whether `pack2x16float` was seen to round to nearest even, and to overflow to infinity.
    rounds_halves: bool = False

    @cached_property
    def window_bytes(self) -> int:
        """A larger tensor is bound as several windows. A power of two makes finding one a shift."""
        return floor_pow2(self.binding_bytes)

    def windows(self, nbytes: int) -> int:
        """How many bindings a tensor takes."""
        return ceil_div(largest(nbytes, 1), self.window_bytes)

    @property
    def data_bindings(self) -> int:
        """The last binding is kept for the status word."""
        return self.storage_buffers - 1
