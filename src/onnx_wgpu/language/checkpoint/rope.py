"""How fast each pair of a head turns with its position, under each kind of scaling."""

from math import ceil, floor, log, pi, sqrt
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError


class Rope(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid", frozen=True)

    #: A dynamic one differs from the default only beyond the context.
    rope_type: Literal["default", "dynamic", "linear", "llama3", "yarn", "longrope"]
    rope_theta: Annotated[float, Field(gt=1)]
    partial_rotary_factor: Annotated[float, Field(gt=0, le=1)]
    context: PositiveInt
    original_max_position_embeddings: Annotated[int, Field(gt=1)]
    factor: PositiveFloat | None = None
    attention_factor: PositiveFloat | None = None
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    beta_fast: PositiveFloat | None = None
    beta_slow: PositiveFloat | None = None
    truncate: bool = True
    short_factor: tuple[PositiveFloat, ...] = ()
    long_factor: tuple[PositiveFloat, ...] = ()

    @property
    def stretch(self) -> float:
        return self.factor or self.context / self.original_max_position_embeddings

    @property
    def amplitude(self) -> float:
        """Of the cosines and the sines."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        growth = log(max(self.stretch, 1))
        long = sqrt(1 + growth / log(self.original_max_position_embeddings))
        return self.attention_factor or (1 + growth / 10 if self.rope_type == "yarn" else long)

    def pairs(self, head_size: int) -> int:
        return int(head_size * self.partial_rotary_factor) // 2

    def check(self, head_size: int) -> None:
        pairs, lengths = self.pairs(head_size), {len(self.short_factor), len(self.long_factor)}
        if self.rope_type == "longrope" and lengths != {pairs}:
            raise InvalidArgumentError(f"short_factor and long_factor must have {pairs} numbers")
        if pairs == 0 or self.high_freq_factor <= self.low_freq_factor:
            raise InvalidArgumentError("its RoPE has no pairs, or no range of frequencies")

    def speeds(self, head_size: int, *, is_long: bool = False) -> Array:
        """In radians for each position."""
        pairs = self.pairs(head_size)
        speeds = self.rope_theta ** -(np.arange(pairs) / pairs)
        if self.rope_type == "longrope":
            return np.asarray(speeds / (self.long_factor if is_long else self.short_factor), "f")
        slowed = self._slowed(speeds)
        return np.asarray(speeds * (1 - slowed + slowed / self.stretch), "f")

    def _slowed(self, speeds: Array) -> Array | float:
        """From 0 for a pair that keeps its speed, to 1 for one that is stretched fully."""
        original = self.original_max_position_embeddings
        if self.rope_type == "llama3":
            turns = original * speeds / (2 * pi)
            bounds = self.low_freq_factor, self.high_freq_factor
            return np.asarray(np.interp(turns, bounds, (1, 0)))
        if self.rope_type != "yarn":
            return float(self.rope_type == "linear")
        # The pairs that make these many turns within the original context.
        low, high = (
            len(speeds) * log(original / (2 * pi * turns), self.rope_theta)
            for turns in (self.beta_fast or 32, self.beta_slow or 1)
        )
        low, high = (floor(low), ceil(high)) if self.truncate else (low, high)
        low, high = max(low, 0), min(high, 2 * len(speeds) - 1)
        return np.asarray(np.clip((np.arange(len(speeds)) - low) / ((high - low) or 1e-3), 0, 1))
