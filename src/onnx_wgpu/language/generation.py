"""The tokens that follow one prompt, as its reader takes them."""

from collections.abc import Iterator

from onnx_wgpu.language.request import Request
from onnx_wgpu.language.scheduler import Scheduler


class Generation:
    """It joins the model's steps once a token is asked for, and leaves when it is dropped."""

    def __init__(self, scheduler: Scheduler, request: Request) -> None:
        self._scheduler, self._request = scheduler, request
        self.prompt = request.tokens[: request.prompt_length]
        self.is_closed = False
        #: Whether it went on until it had as many as it may.
        self.ran_out = False

    @property
    def count(self) -> int:
        """The tokens that were taken so far, with the one that ended it."""
        return self._request.read - self._request.prompt_length

    def __iter__(self) -> Iterator[int]:
        request = self._request
        try:
            while not self.is_closed:
                self._scheduler.wait_for(request)
                if self.is_closed or request.read == len(request.tokens):
                    break
                token, request.read = request.tokens[request.read], request.read + 1
                if token in request.ends:
                    return
                yield token
            if request.error and not self.is_closed:
                raise request.error
            self.ran_out = not (self.is_closed or request.is_complete)
        finally:
            self._scheduler.leave(request)

    def close(self) -> None:
        """From any thread. A step that has begun is the last."""
        self.is_closed = self._request.is_dropped = True
