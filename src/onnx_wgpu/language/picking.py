"""Picks tokens on the GPU. The steps and their order are those of transformers."""

from math import inf, log
from typing import NamedTuple

import numpy as np

from onnx_wgpu.compiler.value import Value, apply, coordinates, from_sizes, full, reinterpreted
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT32, UINT64
from onnx_wgpu.operators.generators.random import gumbel_noise
from onnx_wgpu.operators.indexing.gather import gather_elements
from onnx_wgpu.operators.indexing.selection import topk
from onnx_wgpu.operators.movement.kv_cache import put
from onnx_wgpu.operators.reductions.cumulative import running
from onnx_wgpu.operators.reductions.normalization import softmax
from onnx_wgpu.operators.reductions.reduce import arg_max, reduce_max, widened

#: The marks of a token: it is in the sequence, or it may not be picked. Where a recipe counts, what
#: a mark has beyond BANNED is how often the answer has the token.
SEEN, BANNED = 1, 2
#: An export has the first four.
NUMBERS = (
    *("repetition_penalty", "temperature", "top_p", "top_k"),
    *("log_min_p", "presence_penalty", "frequency_penalty"),
)
#: Of one row: the key of its draw, and the numbers.
CONTROLS = np.dtype([("key", "u8"), *((name, "f4") for name in NUMBERS)], align=True)


class Recipe(NamedTuple):
    """Which steps run. Their numbers are inputs, so changing one costs nothing."""

    penalizes: bool
    draws: bool
    #: How many of the best tokens are sorted out first, or 0.
    candidates: int
    has_nucleus: bool
    #: Whether a number says how many of the candidates stay.
    trims: bool = False
    bans: bool = False
    #: An export has one value of min_p. Otherwise `has_min_p` reads it from the numbers.
    min_p: float = 0.0
    has_min_p: bool = False
    #: Whether the marks count.
    counts: bool = False
    #: Whether there is a bit for each token that may be picked.
    masks: bool = False


def pick_rows(recipe: Recipe, logits: Value, controls: Value, *others: Value) -> list[Value]:
    """The controls come as words. If the recipe needs them, the marks follow as their flat places
    and their values, and then the masks."""
    rows, words = controls.shape
    keys = reinterpreted(controls, UINT64).view([rows, 1], [words // 2, 0])
    numbers = reinterpreted(controls, FLOAT32).view([rows, len(NUMBERS)], [words, 1], 2)
    marks = full([logits.size, 1], 0, UINT32)
    if recipe.penalizes or recipe.bans:
        marks.pinned, count = True, others[0].shape[1]
        places, values = (others[0].narrow(0, i, 1).reshape([count, 1]) for i in range(2))
        (marks,) = put([marks], [values], places)
    masks = others[-1] if recipe.masks else None
    return pick(recipe, logits, numbers, marks.reshape(logits.shape), keys, masks)


def pick(
    recipe: Recipe,
    logits: Value,
    numbers: Value,
    marks: Value,
    key: Value,
    masks: Value | None = None,
) -> list[Value]:
    """int32 `[row, 1]`, for logits of `[row, token]`."""
    rows, width = logits.shape

    def number(name: str) -> Value:
        return numbers.narrow(numbers.rank - 1, NUMBERS.index(name), 1)

    scores, tokens, temperature = widened(logits), None, number("temperature")
    if recipe.penalizes:
        penalty = number("repetition_penalty")
        lowered = apply("where", scores < 0, scores * penalty, scores / penalty)
        scores = apply("where", marks < SEEN, scores, lowered)
    if recipe.counts:
        counts = marks.astype(FLOAT32) - BANNED
        lowered = scores - (counts * number("frequency_penalty") + number("presence_penalty"))
        scores = apply("where", counts < 1, scores, lowered)
    if recipe.bans:
        is_banned = (marks >= BANNED) & (marks <= BANNED) if recipe.counts else marks >= BANNED
        scores = apply("where", is_banned, -inf, scores)
    if masks:
        words = masks.reshape([*masks.shape, 1])
        bits = apply("bitwise_and", apply("shift_right", words, coordinates([32], 0)), 1)
        bits = bits.reshape([rows, masks.shape[1] * 32]).narrow(1, 0, width)
        scores = apply("where", bits < 1, -inf, scores)
    if recipe.candidates:
        scores, tokens = topk(scores, from_sizes([recipe.candidates]), index_dtype=INT32.numpy)
    if recipe.trims:
        places = coordinates(scores.shape, 1).astype(FLOAT32)
        scores = apply("where", places < number("top_k"), scores, -inf)
    if recipe.has_nucleus:
        # A token stays unless those before it exceed top_p, so the best always does.
        before = running(softmax(scores / temperature), 1, "add", 0, exclusive=True)
        scores = apply("where", before <= number("top_p"), scores, -inf)
    if recipe.min_p or recipe.has_min_p:
        log_min_p = number("log_min_p") if recipe.has_min_p else log(recipe.min_p)
        least = reduce_max(scores, from_sizes([1])) + temperature * log_min_p
        scores = apply("where", scores < least, -inf, scores)
    if recipe.draws:
        # The noise goes with the token, so it stays the same if rounding swaps two candidates.
        own = tokens.astype(UINT32) if tokens else coordinates(scores.shape, 1)
        scores = scores + gumbel_noise(own, key) * temperature
    best = arg_max(scores, axis=1, index_dtype=INT32.numpy)
    return [gather_elements(tokens, best, axis=1) if tokens else best]
