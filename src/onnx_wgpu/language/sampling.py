"""How each answer wants its tokens picked, and picking those of a step together."""

from array import array
from collections.abc import Sequence
from functools import partial
from math import log
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.core.dtypes import UINT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import ceil_div, ceil_pow2
from onnx_wgpu.kernels.gather.planner import NOWHERE
from onnx_wgpu.kernels.select import MOST_SELECTED
from onnx_wgpu.language.picking import BANNED, CONTROLS, NUMBERS, SEEN, Recipe, pick_rows
from onnx_wgpu.language.rows import Row, Stacker, padded_rows
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host

#: Below this the best token is taken, as a draw all but surely would.
LEAST_TEMPERATURE = 1e-6
#: Kinds of sampling that keep their plans.
MAX_RECIPES = 64
LEAST_CANDIDATES = 32
#: From the key of one token to the next: 2^64 over the golden ratio.
KEY_STEP = 0x9E3779B97F4A7C15
#: Marks are padded to a power of two, from here, so that few sizes need plans.
LEAST_MARKS = 256


class Sampling(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    max_tokens: NonNegativeInt | None = None
    temperature: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    #: 0 keeps all.
    top_k: NonNegativeInt = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0.0
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0.0
    seed: NonNegativeInt | None = None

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


class Sampler:
    """For one answer. A pick depends only on the logits, the tokens before it and the seed."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._sampling, self._prompt = sampling, prompt
        self._key = int(np.random.PCG64(sampling.seed).random_raw())
        self.controls = _controls(sampling)
        self._recipes: dict[tuple[int, bool, bool], Recipe] = {}
        self._seen: Array | None = None

    def recipe(self, width: int, bans: bool, masks: bool) -> Recipe:
        if (key := (width, bans, masks)) not in self._recipes:
            self._recipes[key] = _recipe(self._sampling, width)._replace(bans=bans, masks=masks)
        return self._recipes[key]

    def key(self, number: int) -> int:
        return (self._key + number * KEY_STEP) % 2**64

    def marks(self, draw: "Draw", width: int, penalizes: bool) -> tuple[Array, Array]:
        """The tokens that have a mark, some of them several times, and their marks."""
        seen = answer = banned = np.array([x for x in draw.banned if 0 <= x < width], np.intp)
        marks = np.empty(width, np.uint32)  # Only a few of them are ever touched.
        if penalizes:
            seen = self._seen = np.unique(self._prompt) if self._seen is None else self._seen
            answer = np.asarray(
                draw.tokens[len(self._prompt) :] + array("i", draw.drafted), np.intp
            )
            marks[seen], marks[answer] = SEEN, BANNED
            np.add.at(marks, answer, np.uint32(1))
        marks[banned] = BANNED
        tokens = np.concatenate([seen, answer, banned]) if penalizes else banned
        return tokens, marks[tokens]


class Draw(NamedTuple):
    """A token to be picked."""

    sampler: Sampler
    #: What comes before it: the prompt with the answer so far, and then a part of a draft.
    tokens: "array[int]"
    drafted: Sequence[int]
    #: Its place in the answer.
    number: int
    banned: frozenset[int] = frozenset()
    #: The mask of a `Constraint`.
    allowed: Array | None = None

    def recipe(self, width: int) -> Recipe:
        return self.sampler.recipe(width, bool(self.banned), self.allowed is not None)


class Samplers:
    """What the answers of a model share."""

    def __init__(self, stacker: Stacker, device: Device) -> None:
        self._stacker, self._device = stacker, device
        self._runners: BoundedCache[tuple[Recipe, int], Runner] = BoundedCache(MAX_RECIPES)

    def pick(self, logits: Tensor, draws: Sequence[Draw | None]) -> Tensor:
        """int32 `[row, 1]`, for logits of `[row, token]`. A row without a draw gets any token."""
        count, width = logits.shape
        alike: dict[Recipe, dict[int, Draw]] = {}
        for row, draw in enumerate(draws):
            if draw:
                alike.setdefault(draw.recipe(width), {})[row] = draw
        if len(alike) == 1:
            ((recipe, own),) = alike.items()
            return self._pick_alike(recipe, logits, own)
        source, picked = [logits], dict[int, Row]()
        for recipe, own in alike.items():
            rows = padded_rows(len(own))
            (taken,) = self._stacker.stack([Row(source, row, count) for row in own], rows)
            tokens = [self._pick_alike(recipe, taken, dict(enumerate(own.values())))]
            picked |= {row: Row(tokens, number, rows) for number, row in enumerate(own)}
        return self._stacker.stack(list(map(picked.get, range(count))), count)[0]

    def prepare(self, logits: Tensor, draw: Draw) -> None:
        """Starts to compile such a pick. The logits need no contents."""
        recipe = draw.recipe(logits.shape[1])
        self._runner(recipe, logits.shape[1]).prepare(self._inputs(recipe, logits, {0: draw}))

    def _pick_alike(self, recipe: Recipe, logits: Tensor, draws: dict[int, Draw]) -> Tensor:
        return self._runner(recipe, logits.shape[1])(self._inputs(recipe, logits, draws))[0]

    def _inputs(self, recipe: Recipe, logits: Tensor, draws: dict[int, Draw]) -> list[Tensor]:
        (count, width), any_draw = logits.shape, next(iter(draws.values()))
        each = (draws.get(row, any_draw) for row in range(count))
        controls = np.array(
            [(x.sampler.key(x.number), *x.sampler.controls) for x in each], CONTROLS
        )
        inputs = [controls.view(np.uint32).reshape(count, -1)]
        if recipe.penalizes or recipe.bans:
            inputs.append(_marks(draws, width, recipe.penalizes))
        if recipe.masks:
            inputs.append(_masks(draws, count, width))
        return [logits, *(from_host(x, UINT32, self._device) for x in inputs)]

    def _runner(self, recipe: Recipe, width: int) -> Runner:
        runner = self._runners.get((recipe, width))
        if runner is None:
            declared = [Argument(axes=("rows", width))]
            declared += [Argument(axes=("rows", CONTROLS.itemsize // 4))]
            declared += [Argument(axes=(2, None))] * (recipe.penalizes or recipe.bans)
            declared += [Argument(axes=("rows", ceil_div(width, 32)))] * recipe.masks
            runner = Runner(partial(pick_rows, recipe), self._device, declared)
            self._runners.put((recipe, width), runner)
        return runner


def _recipe(sampling: Sampling, width: int) -> Recipe:
    draws = sampling.temperature >= LEAST_TEMPERATURE and sampling.top_k != 1
    has_nucleus, has_min_p = draws and sampling.top_p < 1, draws and sampling.min_p > 0
    trims, candidates = draws and 0 < sampling.top_k < width, width * has_nucleus
    if trims:  # Each count has shaders of its own, so there are few.
        rounded = max(ceil_pow2(sampling.top_k), LEAST_CANDIDATES)
        candidates = min(rounded, width) if rounded <= MOST_SELECTED else width
    penalties = sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty
    penalizes = penalties != (1, 0, 0)
    return Recipe(
        penalizes, draws, candidates, has_nucleus, trims, has_min_p=has_min_p, counts=penalizes
    )


def _controls(sampling: Sampling) -> tuple[float, ...]:
    own = sampling.model_dump() | {
        "top_k": min(sampling.top_k, 1 << 31),
        "log_min_p": log(sampling.min_p or 1),
    }
    return tuple(own[name] for name in NUMBERS)


def _marks(draws: dict[int, Draw], width: int, penalizes: bool) -> Array:
    own = {row: draw.sampler.marks(draw, width, penalizes) for row, draw in draws.items()}
    places = np.concatenate([tokens + row * width for row, (tokens, _) in own.items()])
    marks = np.full((2, max(ceil_pow2(len(places)), LEAST_MARKS)), NOWHERE, np.uint32)
    marks[:, : len(places)] = places, np.concatenate([values for _, values in own.values()])
    return marks


def _masks(draws: dict[int, Draw], count: int, width: int) -> Array:
    """The logits may have another width than the vocabulary."""
    masks = np.zeros((count, ceil_div(width, 32)), np.uint32)
    for row, draw in draws.items():
        assert draw.allowed is not None
        words = draw.allowed[: masks.shape[1]]
        masks[row, : len(words)] = words
    return masks
