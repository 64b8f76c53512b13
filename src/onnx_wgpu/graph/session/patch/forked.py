"""Sessions in a process that was forked after the GPU opened, where the driver would hang.

They run in a new Python that the process starts for itself, and which ends when its pipe closes.
`multiprocessing` would refuse to start one from a pool's worker.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from onnx_wgpu.core.errors import DeviceError, Error
from onnx_wgpu.gpu.failures import refuse_after_fork
from onnx_wgpu.graph.loading import Model
from onnx_wgpu.graph.rewriting.plugins import with_plugins
from onnx_wgpu.graph.session.opened import OpenedModel
from onnx_wgpu.graph.session.pickling import SessionState, write_state
from onnx_wgpu.runtime.stats import Stats

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_numbers = count()


class RemoteModel:
    """As much of an OpenedModel as a session needs."""

    def __init__(self, model: Model, precision: str | None, stats: Stats) -> None:
        self.model, self._precision, self.stats = model, precision, stats
        self.adapter: dict[str, str] = self._ask(None)

    def state(self) -> dict[str, Any]:
        state = SessionState(self.model, None, True, self._precision)
        return write_state(state, with_plugins(self.model.graph))

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        run_options: None,
        on_device: bool,
    ) -> list[Any]:
        if on_device:
            refuse_after_fork()
        return list(self._ask((output_names, feeds, None, False)))

    def _ask(self, run: object) -> Any:
        answer, stats = _server_of(os.getpid()).ask(self, run)
        if stats:
            self.stats.add(stats)
        if isinstance(answer, Error):
            raise answer
        return answer


class _Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        #: The models that it has opened.
        self._numbers: WeakKeyDictionary[RemoteModel, int] = WeakKeyDictionary()

    def ask(self, model: RemoteModel, run: object) -> tuple[Any, Stats | None]:
        """The answer or the error; and what it has cost, if it could be opened."""
        with self._lock:
            # Until it has answered, an interrupt would leave its pipes out of step.
            process, self._process = self._process, None
            if process is None:
                self._numbers.clear()
                command = [sys.executable, "-c", _SERVE, *sys.path]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert process.stdin
            assert process.stdout
            try:
                state = None if model in self._numbers else model.state()
                number = self._numbers.get(model, next(_numbers))
                pickle.dump((number, state, run, set(self._numbers.values())), process.stdin, 5)
                process.stdin.flush()
                answer, stats = pickle.load(process.stdout)
            except BaseException as error:
                process.kill()
                if isinstance(error, EOFError | OSError):
                    raise DeviceError(
                        "the process that used the GPU for this one has ended"
                    ) from None
                raise
            if stats:
                self._numbers[model] = number
            self._process = process
        return answer, stats


@cache
def _server_of(process_id: int) -> _Server:
    return _Server()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is its parent's.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.
    models: dict[int, OpenedModel] = {}
    with suppress(EOFError, BrokenPipeError):
        while True:
            number, state, run, alive = pickle.load(sys.stdin.buffer)
            models = {each: models[each] for each in alive}
            answer: object
            try:
                opened = models[number] = models.get(number) or OpenedModel.from_state(state)
                answer = opened.run(*run) if run else opened.adapter
            except Error as error:
                answer = error
            stats = models[number].stats if number in models else None
            pickle.dump((answer, stats), answers, 5)
            answers.flush()
            if stats:
                vars(stats).update(vars(Stats()))  # Its runners hold this very object.
