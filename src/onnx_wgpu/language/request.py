"""A prompt and its answer so far, as the scheduler sees them."""

from array import array
from collections.abc import Collection, Sequence

from onnx_wgpu.core.errors import Error
from onnx_wgpu.language.cache import Snapshot
from onnx_wgpu.language.constraint import Constraint
from onnx_wgpu.language.defaults import Defaults
from onnx_wgpu.language.drafts import Lookup
from onnx_wgpu.language.sampling import Draw, Sampler

#: A request pauses once it has this many tokens that its reader has not taken.
MOST_UNREAD = 64


class Request:
    """Its reader sets `read`, `has_joined` and `is_dropped`, and whoever runs a round the rest."""

    def __init__(
        self,
        prompt: list[int],
        most: int,
        sampler: Sampler,
        defaults: Defaults,
        stops: Collection[int],
        constraint: Constraint | None,
        lookup: Lookup | None,
    ) -> None:
        self.tokens, self.prompt_length = array("i", prompt), len(prompt)
        #: Both count the prompt too.
        self.longest, self.read = len(prompt) + most, len(prompt)
        self.ends = {*stops, *defaults.end_tokens}
        self._sampler, self._defaults, self._constraint = sampler, defaults, constraint
        # A mask for each position of a draft would have to be taken back.
        self.lookup = None if constraint else lookup
        #: How many tokens the constraint knows, and after how many it lets none follow.
        self._told, self._complete_at = len(prompt), -1
        self.has_joined = self.is_dropped = False
        self.error: Exception | None = None
        #: None until it has its turn, and while it waits for memory.
        self.snapshot: Snapshot | None = None
        #: Where it parts from the sequence that it shares the most with.
        self.shared = 0
        #: The number of the model's last piece that was of this prompt.
        self.last_piece = 0

    @property
    def has_stopped(self) -> bool:
        return len(self.tokens) > self.prompt_length and self.tokens[-1] in self.ends

    @property
    def is_complete(self) -> bool:
        return len(self.tokens) == self._complete_at

    @property
    def is_over(self) -> bool:
        has_ended = len(self.tokens) >= self.longest or self.is_complete or self.has_stopped
        return has_ended or self.is_dropped or self.error is not None

    @property
    def is_awaited(self) -> bool:
        return self.read >= len(self.tokens) and not self.is_over

    @property
    def is_paused(self) -> bool:
        """One that has lost its memory does not take it back until a token is needed."""
        return len(self.tokens) - self.read >= (MOST_UNREAD if self.snapshot else 1)

    def draws(self, draft: Sequence[int]) -> list[Draw]:
        """For its next token, and for the one after each of the draft."""
        draws, allowed = [], None
        for count in range(len(draft) + 1):
            length = len(self.tokens) + count
            made = length - self.prompt_length
            banned = self._defaults.banned(length, made)
            if self._constraint:
                if self._told != length:
                    raise Error("the answer was interrupted, and its schema has lost its place")
                allowed, banned = self._constraint.allowed(banned), frozenset()
            draws.append(Draw(self._sampler, self.tokens, draft[:count], made, banned, allowed))
        return draws

    def append(self, token: int) -> None:
        if self._constraint and token not in self.ends:
            self._told, length = -1, len(self.tokens) + 1
            if self._constraint.accept(token):
                self._complete_at = length
            self._told = length
        self.tokens.append(token)
