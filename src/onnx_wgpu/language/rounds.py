"""A round: one step for all requests that make tokens, and one for a piece of a prompt.

    host   | pick 1, queue step 2, read 1 | pick 2, queue step 3, read 2 |
    GPU    ... step 1 | pick 1 | step 2              | pick 2 | step 3 ...

The next step takes the picked tokens where they lie, so it is queued before they are read and the
GPU never idles. If a token turns out not to be wanted, its part of that step harms nothing. Only a
draft has to wait for the tokens before it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.dtypes import INT32, Array
from onnx_wgpu.kernels.matvec import MAX_VECTORS
from onnx_wgpu.language.cache import Snapshot
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.drafts import WIDTHS
from onnx_wgpu.language.preparing import Preparations, StepSize, likely_steps, prepare, worthwhile
from onnx_wgpu.language.request import Request
from onnx_wgpu.language.rows import Row, padded_rows
from onnx_wgpu.language.sampling import Draw, Samplers
from onnx_wgpu.runtime.tensor import Tensor, from_host, to_numpy

#: A prompt runs in pieces of this many tokens, which bounds its scratch. They are half as long
#: while others wait for tokens.
PIECE_TOKENS = 512


class _Part(NamedTuple):
    """One request's part in a step. It counts only if the request is still where that began."""

    request: Request
    before: Snapshot
    after: Snapshot
    #: Whether the step reaches the last of its tokens, so that the next can be picked.
    picks: bool
    draft: Sequence[int] = ()

    @property
    def counts(self) -> bool:
        return self.request.snapshot is self.before and not self.request.is_over


class _Step(NamedTuple):
    parts: list[_Part]
    #: With `width` rows for each part, and then those of the padding.
    logits: Tensor
    width: int = 1
    #: Whether it is a piece of a prompt, whose snapshot others may go on from.
    is_piece: bool = False


class _Start(NamedTuple):
    """Where a request's next step begins."""

    request: Request
    snapshot: Snapshot
    #: Its last token, if that is still on the GPU.
    token: Row | None = None

    @property
    def missing(self) -> int:
        return len(self.request.tokens) + bool(self.token) - self.snapshot.length

    @property
    def is_making(self) -> bool:
        """Whether it is past its prompt, and needs one position for its next token."""
        return self.missing == 1 and self.snapshot.length >= self.request.prompt_length


class Rounds:
    """For one thread at a time. After Ctrl-C, what was not taken in is computed again."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self.samplers = decoder, Samplers(decoder.stacker, decoder.device)
        self.most_rows, self.speculates = MAX_VECTORS if decoder.batches else 1, True
        #: Whether the last round that was begun had drafts.
        self.has_drafts = False
        self._queued: list[_Step] = []
        self._pieces = 0
        #: The steps that later answers may need. None until the first has begun.
        self._preparations: Preparations | None = None

    def rest(self) -> None:
        """No request is left."""
        self._queued = []

    def prepare_when_idle(self) -> None:
        if self._preparations:
            self._decoder.device.executor.pipelines.spare_time.add_for_idle(self._preparations)

    def preparations(self, draw: Draw, parallel: int = 1) -> Preparations:
        """For up to `parallel` answers at once, whose tokens are picked like this one."""
        steps = likely_steps(self._decoder, min(parallel, self.most_rows), PIECE_TOKENS)
        return Preparations(self._decoder, self.samplers, draw, steps)

    def has_queued(self, request: Request) -> bool:
        return any(part.request is request for step in self._queued for part in step.parts)

    def advance(self, requests: Sequence[Request], *, is_plain: bool = False) -> None:
        """A plain round has no drafts, and queues nothing."""
        queued, self._queued, self.has_drafts = self._queued, [], False
        steps = [step for step in queued if any(part.counts for part in step.parts)]
        steps = steps or self._steps(list(self._starts(requests)), may_draft=not is_plain)
        picks = list(map(self._pick, steps))
        hopes = [] if is_plain else self._hopes(requests)

        def go_on() -> None:
            # The next round meets the same error, and has lost no tokens then.
            with suppress(Exception):
                self._queued = self._steps(list(self._starts(requests, steps, picks)))

        goes_on = not (is_plain or hopes or self.has_drafts)
        for step, tokens in zip(steps, to_numpy(picks, go_on if goes_on else None), strict=True):
            self._take_in(step, tokens)
        for request in () if self.has_drafts else hopes:
            if request.lookup and not request.lookup.draft(request.tokens):
                request.lookup.judge(0, 0)

    def _starts(
        self, requests: Sequence[Request], steps: Sequence[_Step] = (), picks: Sequence[Tensor] = ()
    ) -> Iterator[_Start]:
        """Of those that can go on, if these steps give each of their parts one token."""
        moved = {}
        for step, tokens in zip(steps, picks, strict=True):
            source = [tokens]
            for row, part in enumerate(step.parts):
                token = Row(source, row, tokens.shape[0]) if part.picks else None
                if part.counts:
                    moved[part.request] = _Start(part.request, part.after, token)
        for request in requests:
            if start := moved.get(request):
                length = start.snapshot.length + start.missing
                if (
                    length < request.longest
                    and length <= self._decoder.longest[start.snapshot.graph]
                ):
                    yield start
            elif not request.is_over:
                yield _Start(request, self._snapshot_of(request))

    def _snapshot_of(self, request: Request) -> Snapshot:
        graph, cache = self._decoder.graph_for(len(request.tokens)), self._decoder.cache
        if not request.snapshot or request.snapshot.graph != graph:
            request.snapshot, request.shared = cache.resume(request.tokens, graph)
        return request.snapshot

    def _steps(self, starts: Sequence[_Start], *, may_draft: bool = False) -> list[_Step]:
        making, steps = [start for start in starts if start.is_making], []
        for graph in range(len(self._decoder.longest)):
            alike = [start for start in making if start.snapshot.graph == graph]
            for first in range(0, len(alike), self.most_rows):
                steps.append(self._batch(alike[first : first + self.most_rows], may_draft))
        others = [start for start in starts if not start.is_making]
        # They take turns, so that a short prompt does not wait for a long one.
        chosen = min(
            (x for x in others if x.missing), key=lambda x: x.request.last_piece, default=None
        )
        for start in others:
            if start is chosen:
                self._pieces = start.request.last_piece = self._pieces + 1
                start = self._caught_up(start) if len(others) > 1 else start
            elif start.missing:
                continue
            steps.append(self._piece(start, PIECE_TOKENS // 2 if making else PIECE_TOKENS))
        return steps

    def _caught_up(self, start: _Start) -> _Start:
        """Prompts that arrive together often begin alike."""
        request, snapshot, _ = start
        found, shared = self._decoder.cache.resume(request.tokens, snapshot.graph)
        if found.length <= snapshot.length:
            return start
        request.snapshot, request.shared = found, shared
        return _Start(request, found)

    def _piece(self, start: _Start, most: int) -> _Step:
        request, before, _ = start
        if before.logits is not None and not start.missing:
            return _Step([_Part(request, before, before, True)], before.logits)
        # Where two sequences have parted the next is likely to, and a state cannot be cut back.
        end = request.shared if before.length < request.shared else len(request.tokens)
        ids = self._ids([request.tokens[before.length : min(before.length + most, end)]])
        if self._preparations is None and request.longest > len(request.tokens) + 1:
            self._prepare_answer(request, ids.shape[1])
        logits, (after,) = self._decoder.run([before], ids)
        part = _Part(request, before, after, after.length == len(request.tokens))
        return _Step([part], logits, is_piece=before.length < request.prompt_length)

    def _prepare_answer(self, request: Request, piece: int) -> None:
        """The later steps of the first answer are traced while the shaders of the first compile."""
        decoder, (draw,) = self._decoder, request.draws([])
        self._preparations = self.preparations(draw)
        for count in (piece, 1):
            prepare(decoder, self.samplers, draw, StepSize(1, count))
        if request.lookup:
            for step in worthwhile(decoder, [StepSize(1, width, every=True) for width in WIDTHS]):
                prepare(decoder, self.samplers, draw, step)

    def _batch(self, starts: Sequence[_Start], may_draft: bool) -> _Step:
        rows, requests = padded_rows(len(starts)), [start.request for start in starts]
        width, drafts = self._drafts(requests) if may_draft else (1, {})
        self.has_drafts |= width > 1
        source: list[Tensor] = []
        if not all(start.token for start in starts):
            known = [[x.tokens[-1], *drafts.get(x, [0] * (width - 1))] for x in requests]
            source.append(self._ids(known + [[0] * width] * (rows - len(known))))
        last = [start.token or Row(source, row, rows) for row, start in enumerate(starts)]
        (ids,), befores = self._decoder.stacker.stack(last, rows), [x.snapshot for x in starts]
        logits, afters = self._decoder.run(befores, ids, every=True)
        each = zip(requests, befores, afters, strict=True)
        return _Step([_Part(*x, True, drafts.get(x[0], ())) for x in each], logits, width)

    def _drafts(self, requests: Sequence[Request]) -> tuple[int, dict[Request, list[int]]]:
        """All rows of a step get wider, so half of them must gain by it. A state cannot take back
        a part of its step, and would hold the others up while it makes that good."""
        decoder, rows = self._decoder, padded_rows(len(requests))
        widest = MAX_VECTORS // rows
        if not self.speculates or widest < WIDTHS[0] or (decoder.has_states and rows > 1):
            return 1, {}
        for request in requests:
            length = len(request.tokens)
            end = min(decoder.longest[decoder.graph_for(length)] + 1, request.longest)
            widest = min(widest, end - length)
        found = {x: draft for x in requests if x.lookup and (draft := x.lookup.draft(x.tokens))}
        wanted = max((request.lookup.width for request in found if request.lookup), default=1)
        width = max((n for n in WIDTHS if n <= min(wanted, widest)), default=1)
        if width == 1 or 2 * len(found) < len(requests):
            return 1, {}
        return width, {request: draft[: width - 1] for request, draft in found.items()}

    def _hopes(self, requests: Sequence[Request]) -> list[Request]:
        """Those with a draft for the token that is being picked, and so likely for the next."""
        making = [x for x in requests if len(x.tokens) > x.prompt_length and not x.is_over]
        return list(self._drafts(making)[1]) if making else []

    def _pick(self, step: _Step) -> Tensor:
        """What is read of a step. Even a piece is, or a long prompt would fill the queue."""
        draws: list[Draw | None] = [None] * step.logits.shape[0]
        for row, part in enumerate(step.parts):
            if part.picks and part.counts:
                own = part.request.draws(part.draft)
                draws[row * step.width : row * step.width + len(own)] = own
        return self.samplers.pick(step.logits, draws) if any(draws) else step.logits

    def _take_in(self, step: _Step, picks: Array) -> None:
        cache = self._decoder.cache
        for row, part in enumerate(step.parts):
            if not part.counts:
                continue
            request, before, after, _, draft = part
            picked = picks[row * step.width :, 0][: len(draft) + 1].tolist() if part.picks else []
            length = len(request.tokens)
            for token, drafted in zip(picked, [*draft, None], strict=False):
                request.append(token)
                if token != drafted or request.is_over:
                    break
            made = len(request.tokens) - length
            if step.width > 1:
                after = cache.cut(after, before.length + made) or before
            request.snapshot = after
            if draft and request.lookup:
                request.lookup.judge(len(draft), made - 1)
            if step.is_piece:
                cache.keep(after._replace(logits=step.logits) if part.picks else after)

    def _ids(self, rows: object) -> Tensor:
        return from_host(np.asarray(rows), INT32, self._decoder.device)
