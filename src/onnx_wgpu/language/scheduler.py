"""Lets the requests of a model share its steps.

There is no thread for that. Whoever needs a token, and finds no round under way, runs one for all.
"""

import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.gpu.memory import OutOfMemory
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.request import Request
from onnx_wgpu.language.rounds import Rounds

#: Further requests wait for one of these to end or to pause.
MOST_RUNNING = 64
#: A thread that waits looks again this often, since Ctrl-C may have cost it its call.
LOOK_SECONDS = 1.0


class Scheduler:
    """Threads may share it, and Ctrl-C may strike anywhere."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.rounds = decoder, Rounds(decoder)
        #: Each is taken by a plain `with`, which Ctrl-C cannot tear.
        self._running, self._lock = threading.Lock(), threading.RLock()
        self._round_ended = threading.Condition(self._lock)
        #: Both in order of arrival. Any thread may add to the first.
        self._arrived: list[Request] = []
        self._requests: list[Request] = []
        #: How many may hold memory. It falls when that is full, and rises as they end.
        self._room = inf

    def wait_for(self, request: Request) -> None:
        """Until it has a token that was not read, or is over."""
        if request.is_awaited and not request.has_joined:
            self._arrived.append(request)
            request.has_joined = True
        while request.is_awaited:
            with self._lock:
                if request.is_awaited and self._running.locked():
                    self._round_ended.wait(LOOK_SECONDS)
                    continue
            try:
                with self._running:
                    if request.is_awaited:
                        self._round()
            finally:
                with self._lock:
                    self._round_ended.notify_all()

    def leave(self, request: Request) -> None:
        """Its reader takes no more. It needs no lock, since the next round retires the request."""
        request.is_dropped = True
        if all(each.is_over for each in self._requests):
            self.rounds.prepare_when_idle()

    def _round(self) -> None:
        self._retire()
        running = self._admitted()
        try:
            self.rounds.advance(running)
        except Exception as error:
            if not self._make_room(error):
                self._find_the_cause(running, error)
        self._retire()

    def _retire(self) -> None:
        arrived = self._arrived[:]
        known = list(dict.fromkeys([*self._requests, *arrived]))
        ended = [request for request in known if request.is_over]
        for request in ended:
            self._evict(request)
        self._requests = [request for request in known if request not in ended]
        del self._arrived[: len(arrived)]
        self._room += len(ended)
        if ended and not any(request.snapshot for request in self._requests):
            self.rounds.rest()
            self._room = inf
            with suppress(OutOfMemory):
                self.decoder.cache.shrink()

    def _admitted(self) -> list[Request]:
        """The oldest go first. Paused ones give way, and are computed again if need be."""
        running = [request for request in self._requests if not request.is_paused]
        paused = [x for x in self._requests if x.snapshot and x not in running]
        room = int(min(self._room, MOST_RUNNING))
        for request in [*running, *paused][room:]:
            self._evict(request)
        for request in paused:
            if request.snapshot and not self.rounds.has_queued(request):
                with suppress(OutOfMemory):
                    request.snapshot = self.decoder.cache.apart(request.snapshot)
        return running[:room]

    def _evict(self, request: Request) -> None:
        snapshot, request.snapshot = request.snapshot, None
        if snapshot and snapshot.length and not request.error:
            with suppress(OutOfMemory):
                self.decoder.cache.keep(snapshot)

    def _make_room(self, error: Exception) -> bool:
        traceback.clear_frames(error.__traceback__)  # Their snapshots would keep places in use.
        if not isinstance(error, OutOfMemory):
            return False
        if self.decoder.cache.forget_older_half():
            return True
        holders = sum(bool(request.snapshot) for request in self._requests)
        self._room = max(holders - 1, 1)
        return holders > 1

    def _find_the_cause(self, running: Sequence[Request], error: Exception) -> None:
        """An error belongs to the requests that meet it alone. If none does, the model's graph
        cannot take a draft, or else a batch."""
        rounds, had_drafts = self.rounds, self.rounds.has_drafts
        if len(running) == 1 and not had_drafts:
            running[0].error = error
            return
        for request in running:
            try:
                rounds.advance([request], is_plain=True)
            except Exception as own:
                if self._make_room(own):
                    return
                request.error = own
        if any(request.error for request in running):
            return
        if not isinstance(error, InvalidArgumentError | UnsupportedError):
            for request in running:
                request.error = error
        elif had_drafts:
            rounds.speculates = False
        else:
            rounds.most_rows = 1
