"""Picks the next token on the GPU. The steps and their order are those of transformers."""

from collections.abc import Sequence
from functools import partial
from math import inf, log
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Value, apply, coordinates, from_sizes
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT8, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators.generators.random import gumbel_noise
from onnx_wgpu.operators.indexing.gather import gather_elements
from onnx_wgpu.operators.indexing.selection import topk
from onnx_wgpu.operators.reductions.cumulative import running
from onnx_wgpu.operators.reductions.normalization import softmax
from onnx_wgpu.operators.reductions.reduce import arg_max, reduce_max, widened
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Below this the best token is taken, as a draw all but surely would.
LEAST_TEMPERATURE = 1e-6
#: Kinds of sampling that keep their plans.
MAX_RECIPES = 16
#: The marks of a token: it is in the sequence, or it may not be picked.
SEEN, BANNED = 1, 2


class Sampling(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    max_tokens: NonNegativeInt | None = None
    temperature: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    #: 0 keeps all.
    top_k: NonNegativeInt = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    repetition_penalty: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    seed: NonNegativeInt | None = None
    #: Only a model's folder sets this.
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0

    @classmethod
    def of(cls, *layers: dict[str, object]) -> "Sampling":
        """Later layers override earlier ones, except with None."""
        given = {key: x for layer in layers for key, x in layer.items() if x is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            message = f"{first['loc'][0]} is {first['input']!r}: {first['msg'].lower()}"
            raise InvalidArgumentError(message) from None


class Recipe(NamedTuple):
    """Which steps run. Their numbers are inputs, so changing one costs nothing."""

    penalizes: bool
    draws: bool
    #: How many of the best tokens are sorted out first, or 0.
    candidates: int
    has_nucleus: bool
    #: Whether a fourth control says how many of the candidates stay.
    trims: bool = False
    bans: bool = False
    #: One model has one value of it.
    min_p: float = 0.0


class Sampler:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._runners: BoundedCache[tuple[Recipe, int], Runner] = BoundedCache(MAX_RECIPES)
        #: Without a penalty the marks seldom change, so they stay on the device.
        self._marks: BoundedCache[tuple[int, frozenset[int]], Tensor] = BoundedCache(MAX_RECIPES)

    def pick(
        self,
        logits: Tensor,
        sampling: Sampling,
        seen: Sequence[int],
        key: int,
        banned: frozenset[int] = frozenset(),
    ) -> Tensor:
        """int32 `[row, 1]`, for logits of `[row, token]`. The `key` decides the draw."""
        width, device = logits.shape[1], self._device
        draws = sampling.temperature >= LEAST_TEMPERATURE and sampling.top_k != 1
        has_nucleus = draws and sampling.top_p < 1
        candidates = sampling.top_k if draws and 0 < sampling.top_k < width else width * has_nucleus
        penalizes, min_p = sampling.repetition_penalty != 1, sampling.min_p * draws
        recipe = Recipe(penalizes, draws, candidates, has_nucleus, bans=bool(banned), min_p=min_p)
        runner = self._runners.get((recipe, width))
        if runner is None:
            declared = [Argument(axes=(None, width)), Argument(axes=(3,)), Argument(), Argument()]
            runner = Runner(partial(pick, recipe), device, declared)
            self._runners.put((recipe, width), runner)

        controls = np.array([sampling.repetition_penalty, sampling.temperature, sampling.top_p])
        width *= penalizes or recipe.bans
        marks = self._marked(width, seen, banned) if penalizes else self._marks.get((width, banned))
        if marks is None:
            self._marks.put((width, banned), marks := self._marked(width, (), banned))
        numbers = from_host(controls, FLOAT32, device)
        return runner(
            [logits, numbers, marks, from_host(np.array(key, np.uint64), UINT64, device)]
        )[0]

    def _marked(self, width: int, seen: Sequence[int], banned: frozenset[int]) -> Tensor:
        marks = np.zeros(width, np.uint8)
        for mark, tokens in (SEEN, np.array(seen, int)), (BANNED, np.array(list(banned), int)):
            marks[tokens[(tokens >= 0) & (tokens < width)]] = mark
        return from_host(marks, UINT8, self._device)


def pick(recipe: Recipe, logits: Value, controls: Value, marks: Value, key: Value) -> list[Value]:
    penalty, temperature, top_p = (controls.view([], [], i) for i in range(3))
    scores, tokens = widened(logits), None
    if recipe.penalizes:
        lowered = apply("where", scores < 0, scores * penalty, scores / penalty)
        scores = apply("where", marks < SEEN, scores, lowered)
    if recipe.bans:
        scores = apply("where", marks < BANNED, scores, -inf)
    if recipe.candidates:
        scores, tokens = topk(scores, from_sizes([recipe.candidates]), index_dtype=INT32.numpy)
    if recipe.trims:
        places = coordinates(scores.shape, 1).astype(FLOAT32)
        scores = apply("where", places < controls.view([], [], 3), scores, -inf)
    if recipe.has_nucleus:
        # A token stays unless those before it exceed top_p, so the best always does.
        before = running(softmax(scores / temperature), 1, "add", 0, exclusive=True)
        scores = apply("where", before <= top_p, scores, -inf)
    if recipe.min_p:
        least = reduce_max(scores, from_sizes([1])) + temperature * log(recipe.min_p)
        scores = apply("where", scores < least, -inf, scores)
    if recipe.draws:
        scores = scores + gumbel_noise(scores.shape, key) * temperature
    best = arg_max(scores, axis=1, index_dtype=INT32.numpy)
    return [gather_elements(tokens, best, axis=1) if tokens else best]
