"""The inputs and outputs that a decoder passes from one step to the next."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.graph.signature import NodeArg
from onnx_wgpu.language.config import Config

_STATE = re.compile(r"conv|recurrent|ssm|state")


class CacheSlot(NamedTuple):
    """Keys or values, of `[1, head, position, size]`."""

    past: str
    present: str
    heads: int
    size: int
    dtype: DType


class StateSlot(NamedTuple):
    """What a layer replaces at each step. It begins as zeros."""

    past: str
    present: str
    shape: Shape
    dtype: DType


class Slots(NamedTuple):
    full: Sequence[CacheSlot]
    #: The caches of which a token sees no more than the last `window` positions.
    windowed: Sequence[CacheSlot]
    window: int
    states: Sequence[StateSlot]

    @property
    def caches(self) -> list[CacheSlot]:
        return [*self.full, *self.windowed]

    @property
    def all(self) -> list[CacheSlot | StateSlot]:
        return [*self.caches, *self.states]


def slot_of(arg: NodeArg, outputs: Sequence[str], config: Config) -> CacheSlot | StateSlot | None:
    present = _present_name(arg.name, config)
    if present == arg.name or present not in outputs or not arg.element_type:
        return None
    # Only the batch may be open in a state.
    if _STATE.search(arg.name) and arg.rank and sum(type(n) is not int for n in arg.shape) <= 1:
        shape = tuple(size if isinstance(size, int) else 1 for size in arg.shape)
        return StateSlot(arg.name, present, shape, arg.element_type)
    if arg.rank != 4:
        return None
    _, heads, positions, size = arg.shape
    size = size if isinstance(size, int) else config.head_size
    if not isinstance(heads, int) or isinstance(positions, int) or size is None:
        return None
    return CacheSlot(arg.name, present, heads, size, arg.element_type)


def _present_name(past: str, config: Config) -> str:
    for role, old in (config.inputs or {}).items():
        new = (config.outputs or {}).get(role.replace("past_", "present_"))
        if new and (layer := re.fullmatch(re.escape(old).replace("%d", r"(\d+)"), past)):
            return new.replace("%d", layer[layer.lastindex or 0])
    return re.sub(r"^past(_key_values)?", "present", past)
