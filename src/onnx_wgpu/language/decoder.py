"""Runs a decoder's steps, computing only the tokens that its cache lacks."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.language.cache import SequenceCache
from onnx_wgpu.language.step import arguments_of, step
from onnx_wgpu.language.wiring import Wiring
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import Runner
from onnx_wgpu.runtime.tensor import Tensor, from_host, to_numpy

#: A prompt runs in pieces of this many tokens, which bounds its scratch.
PIECE_TOKENS = 512


class _Step(NamedTuple):
    runner: Runner
    #: The positions of the arguments that the host must know.
    numbers: tuple[int, ...]
    longest: int


class _Outcome(NamedTuple):
    logits: Tensor
    states: list[Tensor]


class Decoder:
    """Threads may share it, and Ctrl-C may strike anywhere."""

    def __init__(self, wirings: Sequence[Wiring], device: Device) -> None:
        self._steps, self._device = [_planned(wiring, device) for wiring in wirings], device
        self._slots = wirings[0].slots
        self._cache = SequenceCache(self._slots, wirings[-1].longest, PIECE_TOKENS, device)
        #: What computed the cache. Another step has other angles, and cannot go on from it.
        self._step = self._steps[0]
        #: A token that follows the cache's, and a step that was started before it was read.
        self._ahead: tuple[Tensor, _Outcome] | None = None
        self._lock = threading.Lock()

    def logits(self, tokens: list[int], last: Tensor | None = None) -> Tensor:
        """For the token after these. `last` is the last of them, unless they are a prompt."""
        with self._lock:
            cache, ahead, self._ahead = self._cache, self._ahead, None
            if ahead and ahead[0] is last:
                cache.append(tokens[-1:], ahead[1].states, lasts=False)
                return ahead[1].logits
            fitting = next(each for each in self._steps if len(tokens) <= each.longest)
            if fitting is not self._step:
                cache.rewind([])
                self._step = fitting
            shared = cache.rewind(tokens[:-1])
            while (start := cache.length) < len(tokens):
                # Where two sequences have parted, the next is likely to, so a piece ends there.
                piece = tokens[
                    start : min(start + PIECE_TOKENS, shared if start < shared else len(tokens))
                ]
                cache.reserve(len(tokens))
                is_last_alone = start == len(tokens) - 1
                ids = last if last is not None and is_last_alone else self._ids(piece)
                logits, states = self._run(ids)
                cache.append(piece, states, lasts=last is None)
            return logits

    def read_and_go_on(self, token: Tensor, tokens: list[int]) -> int:
        """The token that was picked to follow these. Its own step is queued while the host would
        only wait, so the GPU never idles. If the token is not wanted, that step harms nothing."""

        def go_on() -> None:
            self._ahead = None
            self._ahead = token, self._run(token)

        with self._lock:
            has_room = self._cache.has_room(1) and len(tokens) < self._step.longest
            (array,) = to_numpy([token], go_on if has_room and self._cache.holds(tokens) else None)
        return int(array.item())

    def _run(self, ids: Tensor) -> _Outcome:
        runner, numbers, _ = self._step
        logits, *rest = runner([ids, *self._cache.arguments()], numbers)
        return _Outcome(logits, rest[: len(self._slots.states)])

    def _ids(self, tokens: list[int]) -> Tensor:
        return from_host(np.array([tokens]), INT32, self._device)


def _planned(wiring: Wiring, device: Device) -> _Step:
    # Otherwise the start is a size.
    numbers = () if wiring.takes_whole_buffers else (1,)
    runner = Runner(partial(step, wiring), device, arguments_of(wiring.slots))
    return _Step(runner, numbers, wiring.longest)
