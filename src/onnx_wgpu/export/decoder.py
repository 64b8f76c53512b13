"""Plans a language model for a browser: its step, and the ways to pick a token."""

from functools import partial

import numpy as np

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import FLOAT32, INT32, UINT8, UINT64
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.export.capture import Capture
from onnx_wgpu.export.exploring import Explored, Feed
from onnx_wgpu.export.targets import Versions, explore_levels, lowest
from onnx_wgpu.kernels.select import MOST_SELECTED
from onnx_wgpu.language.files import text_files
from onnx_wgpu.language.model import LanguageModel, parts_of
from onnx_wgpu.language.picking import Recipe, pick
from onnx_wgpu.language.pool import FIRST_CAPACITY
from onnx_wgpu.language.step import contiguous_step
from onnx_wgpu.language.wiring import Wiring
from onnx_wgpu.operators.movement.kv_cache import POSITIONS

#: Unless it is asked for. Each doubling adds shaders, and a visitor's GPU has little memory.
USUAL_CONTEXT = 4096
#: A prompt runs in pieces of this many tokens, each of which is one submit on a laptop's GPU.
PIECE_TOKENS = 128
#: What the test page continues, and for how many tokens.
SAMPLE_PROMPT, SAMPLE_TOKENS = [1, 15, 7], 4


def capture_language_model(name: str, model: LanguageModel, context: int | None) -> Capture:
    (path, vocabulary, most, wirings), config, defaults = parts_of(model)
    companions = text_files(path)
    context = context or min(most, USUAL_CONTEXT)
    wiring, slots = wirings[0], wirings[0].slots
    # With LongRoPE there is no `step`, so a module that knows of no switch cannot go wrong.
    named = {"step": wiring} if context <= wiring.longest else {"short": wiring, "long": wirings[1]}
    ranges = {
        "tokens": range(1, min(PIECE_TOKENS, context) + 1),
        "capacity": range(min(FIRST_CAPACITY, context), context + 1),
    }
    feeds = [Feed("ids", INT32, (1, "tokens")), Feed("start", INT32, ())]
    feeds += [Feed(x.past, x.dtype, (1, x.heads, "capacity", x.size)) for x in slots.caches]
    feeds += [Feed(x.past, x.dtype, x.shape) for x in slots.states]
    prompt = SAMPLE_PROMPT[: context - 1]
    count = min(SAMPLE_TOKENS, context - len(prompt))
    tokens = list(model.generate(prompt, max_tokens=count, temperature=0))

    steps = {key: explore_levels(partial(_step, x), feeds, ranges) for key, x in named.items()}
    for note in (note for each in steps.values() for note in lowest(each).notes):
        raise UnsupportedError(f"{note}; export it with a smaller --context")
    logits = _logits(lowest(next(iter(steps.values()))))
    language: dict[str, object] = {
        "context": context,
        "vocabulary": vocabulary,
        "logits": logits.axes[1],
        "ends": config.end_tokens,
        "switch": wiring.longest if "long" in steps else None,
        "suppressed": config.suppressed or [],
        "suppressedFirst": config.suppressed_first or [],
        "minLength": config.min_length or 0,
        "minTokens": config.min_tokens or 0,
        "samples": bool(config.samples),
        "defaults": {
            "maxTokens": context if defaults.max_tokens is None else defaults.max_tokens,
            "temperature": defaults.temperature,
            "topK": defaults.top_k,
            "topP": defaults.top_p,
            "repetitionPenalty": defaults.repetition_penalty,
        },
        "pieceTokens": ranges["tokens"][-1],
        "firstCapacity": ranges["capacity"][0],
        "few": MOST_SELECTED,
        "caches": [{"dtype": x.dtype.name, "heads": x.heads, "size": x.size} for x in slots.caches],
    }
    if slots.states:
        language["states"] = [{"dtype": x.dtype.name, "shape": x.shape} for x in slots.states]
    return Capture(
        name,
        steps | _samplers(logits, defaults.min_p),
        {"sizes": {}, "inputs": [], "outputs": [], "language": language},
        {"prompt": np.array(prompt, np.int32)},
        {"tokens": np.array(tokens, np.int32)},
        companions,
    )


def _step(wiring: Wiring, ids: Value, start: Value, *pasts: Value) -> list[Value]:
    """A page's context is short, so its windowed caches keep all of it."""
    if not wiring.takes_whole_buffers:
        start = Value((), INT32, Constant(start.read(), INT32))
        room = pasts[0].shape[POSITIONS] if wiring.slots.caches else wiring.longest
        if not 0 <= start.item() <= room - ids.shape[1]:
            raise InvalidArgumentError("the tokens do not fit in the cache")
    return contiguous_step(wiring, False, ids, start, *pasts)


def _logits(steps: Explored) -> Feed:
    """Some models have more of them than their vocabulary."""
    last = next(stage for stage in steps.first.all_stages() if stage.then is None)
    shape, dtype, _ = last.results[0]
    return Feed("logits", dtype, (1, last.schedule.formulas.records[shape[1]][1]))


def _samplers(logits: Feed, min_p: float) -> dict[str, Versions]:
    """Each takes any marks, and those with candidates any top_k up to that and any top_p."""
    width = int(logits.axes[1])
    feeds = [logits, Feed("controls", FLOAT32, (4,)), Feed("marks", UINT8, (width,))]
    feeds.append(Feed("key", UINT64, ()))
    recipes = {
        "best": Recipe(True, False, 0, False),
        "any": Recipe(True, True, 0, False),
        "few": Recipe(True, True, min(MOST_SELECTED, width), True, trims=True),
        "many": Recipe(True, True, width, True, trims=True),
    }
    full = {key: x._replace(bans=True, min_p=min_p * x.draws) for key, x in recipes.items()}
    return {key: explore_levels(partial(pick, x), feeds, {}) for key, x in full.items()}
