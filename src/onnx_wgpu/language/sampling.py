"""Picks the next token on the GPU. The steps and their order are those of transformers."""

from collections.abc import Sequence
from functools import partial
from math import inf, log
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.value import Value, apply, coordinates, from_sizes
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT8, UINT32, UINT64, Array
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
#: The places of the controls. An export has the first four.
REPETITION, TEMPERATURE, TOP_P, TOP_K, LOG_MIN_P, PRESENCE, FREQUENCY = CONTROLS = range(7)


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


class Recipe(NamedTuple):
    """Which steps run. Their numbers are inputs, so changing one costs nothing."""

    penalizes: bool
    draws: bool
    #: How many of the best tokens are sorted out first, or 0.
    candidates: int
    has_nucleus: bool
    #: Whether a control says how many of the candidates stay.
    trims: bool = False
    bans: bool = False
    #: An export has one value of min_p. Otherwise `has_min_p` reads it from the controls.
    min_p: float = 0.0
    has_min_p: bool = False
    #: Whether it takes how often the answer has each token, and returns that with the new one.
    counts: bool = False
    #: Whether its last input has a bit for each token that it may pick.
    masks: bool = False


class Samplers:
    """What the generations of a model share."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._runners: BoundedCache[tuple[Recipe, int], Runner] = BoundedCache(MAX_RECIPES)

    def runner(self, recipe: Recipe, width: int) -> Runner:
        runner = self._runners.get((recipe, width))
        if runner is None:
            rows, controls = Argument(axes=(None, width)), Argument(axes=(len(CONTROLS),))
            declared = [rows, controls, Argument(), Argument(), *[rows] * recipe.counts]
            declared += [Argument(axes=(-(-width // 32),))] * recipe.masks
            runner = Runner(partial(pick, recipe), self.device, declared)
            self._runners.put((recipe, width), runner)
        return runner


class Sampler:
    """Picks the tokens of one answer. It counts them on the device, so a token uploads only the
    key of its draw, however large the vocabulary and however long the sequence."""

    def __init__(self, samplers: Samplers, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._samplers, self._sampling, self._prompt = samplers, sampling, prompt
        self._keys = np.random.PCG64(sampling.seed)
        self._controls = from_host(_controls(sampling), FLOAT32, samplers.device)
        #: By the tokens that they ban, which change twice at most.
        self._marks: dict[frozenset[int], Tensor] = {}
        self._counts: list[Tensor] = []

    def pick(
        self, logits: Tensor, banned: frozenset[int] = frozenset(), allowed: Array | None = None
    ) -> Tensor:
        """int32 `[row, 1]`, for logits of `[row, token]`. `allowed` is a `Constraint`'s mask."""
        width, device = logits.shape[1], self._samplers.device
        recipe = _recipe(self._sampling, width, bans=bool(banned))
        recipe = recipe._replace(masks=allowed is not None)
        if banned not in self._marks:
            seen = self._prompt if recipe.penalizes else ()
            marks = _marks(width * (recipe.penalizes or recipe.bans), seen, banned)
            self._marks[banned] = from_host(marks, UINT8, device)
        if recipe.counts and not self._counts:
            self._counts = [from_host(np.zeros(logits.shape, np.float32), FLOAT32, device)]
        key = from_host(np.array(self._keys.random_raw(), np.uint64), UINT64, device)
        inputs = [logits, self._controls, self._marks[banned], key, *self._counts]
        if allowed is not None:
            words = -(-width // 32)  # The logits may have another width than the vocabulary.
            mask = np.pad(allowed[:words], (0, max(words - len(allowed), 0)))
            inputs.append(from_host(mask, UINT32, device))
        token, *self._counts = self._samplers.runner(recipe, width)(inputs)
        return token


def _recipe(sampling: Sampling, width: int, bans: bool) -> Recipe:
    draws = sampling.temperature >= LEAST_TEMPERATURE and sampling.top_k != 1
    has_nucleus, has_min_p = draws and sampling.top_p < 1, draws and sampling.min_p > 0
    candidates = sampling.top_k if draws and 0 < sampling.top_k < width else width * has_nucleus
    penalties = sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty
    penalizes = penalties != (1, 0, 0)
    return Recipe(
        penalizes, draws, candidates, has_nucleus, bans=bans, has_min_p=has_min_p, counts=penalizes
    )


def _controls(sampling: Sampling) -> Array:
    controls = np.zeros(len(CONTROLS))
    controls[[TEMPERATURE, TOP_P]] = sampling.temperature, sampling.top_p
    controls[[PRESENCE, FREQUENCY]] = sampling.presence_penalty, sampling.frequency_penalty
    controls[[REPETITION, LOG_MIN_P]] = sampling.repetition_penalty, log(sampling.min_p or 1)
    return controls


def _marks(width: int, seen: Sequence[int], banned: frozenset[int]) -> Array:
    marks = np.zeros(width, np.uint8)
    for mark, tokens in (SEEN, np.array(seen, int)), (BANNED, np.array(list(banned), int)):
        marks[tokens[(tokens >= 0) & (tokens < width)]] = mark
    return marks


def pick(
    recipe: Recipe,
    logits: Value,
    controls: Value,
    marks: Value,
    key: Value,
    *others: Value,
) -> list[Value]:
    counts = others[0] if recipe.counts else None
    control = partial(controls.view, [], [])
    penalty, temperature = control(REPETITION), control(TEMPERATURE)
    scores, tokens = widened(logits), None
    if recipe.penalizes:
        lowered = apply("where", scores < 0, scores * penalty, scores / penalty)
        scores = apply("where", marks < SEEN, scores, lowered)
        if counts is not None:
            lowered = lowered - (counts * control(FREQUENCY) + control(PRESENCE))
            scores = apply("where", counts < 1, scores, lowered)
    if recipe.bans:
        scores = apply("where", marks < BANNED, scores, -inf)
    if recipe.masks:
        words = others[-1].reshape([others[-1].shape[0], 1])
        bits = apply("bitwise_and", apply("shift_right", words, coordinates([32], 0)), 1)
        bits = bits.reshape([words.shape[0] * 32]).narrow(0, 0, scores.shape[1])
        scores = apply("where", bits < 1, -inf, scores)
    if recipe.candidates:
        scores, tokens = topk(scores, from_sizes([recipe.candidates]), index_dtype=INT32.numpy)
    if recipe.trims:
        places = coordinates(scores.shape, 1).astype(FLOAT32)
        scores = apply("where", places < control(TOP_K), scores, -inf)
    if recipe.has_nucleus:
        # A token stays unless those before it exceed top_p, so the best always does.
        before = running(softmax(scores / temperature), 1, "add", 0, exclusive=True)
        scores = apply("where", before <= control(TOP_P), scores, -inf)
    if recipe.min_p or recipe.has_min_p:
        log_min_p = control(LOG_MIN_P) if recipe.has_min_p else log(recipe.min_p)
        least = reduce_max(scores, from_sizes([1])) + temperature * log_min_p
        scores = apply("where", scores < least, -inf, scores)
    if recipe.draws:
        scores = scores + gumbel_noise(scores.shape, key) * temperature
    best = arg_max(scores, axis=1, index_dtype=INT32.numpy)
    token = gather_elements(tokens, best, axis=1) if tokens else best
    if counts is None:
        return [token]
    is_picked = apply("equal", coordinates(counts.shape, 1).astype(INT32), token)
    return [token, apply("where", is_picked, counts + 1, counts)]
