"""The tokens that follow one prompt."""

from collections.abc import Iterator

from onnx_wgpu.language.constraint import Constraint
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.defaults import Defaults
from onnx_wgpu.language.sampling import Sampler


class Generation:
    """It keeps no state but its own tokens, so it may be dropped, or take turns with others."""

    def __init__(
        self,
        decoder: Decoder,
        sampler: Sampler,
        defaults: Defaults,
        prompt: list[int],
        most: int,
        stops: set[int],
        constraint: Constraint | None = None,
    ) -> None:
        self._constraint = constraint
        self._decoder, self._sampler, self._defaults = decoder, sampler, defaults
        self.prompt, self._most, self._ends = prompt, most, stops.union(defaults.end_tokens)
        #: The tokens that were picked so far, with the one that ended it.
        self.count = 0
        self.is_closed = False
        #: Whether it went on until it had as many as it may.
        self.ran_out = False

    def __iter__(self) -> Iterator[int]:
        tokens, last = list(self.prompt), None
        for number in range(self._most):
            if self.is_closed:
                return
            logits = self._decoder.logits(tokens, last)
            banned = self._defaults.banned(len(tokens), number)
            if self._constraint:
                last = self._sampler.pick(logits, allowed=self._constraint.allowed(banned))
            else:
                last = self._sampler.pick(logits, banned)
            # The first token does not wait for the shaders of the second.
            goes_on = 0 < number < self._most - 1
            token = self._decoder.read_and_go_on(last, tokens) if goes_on else int(last)
            self.count += 1
            if token in self._ends:
                return
            tokens.append(token)
            is_complete = self._constraint and self._constraint.accept(token)
            yield token
            if is_complete:
                return
        self.ran_out = True

    def close(self) -> None:
        """From any thread. A step that has begun is the last."""
        self.is_closed = True
