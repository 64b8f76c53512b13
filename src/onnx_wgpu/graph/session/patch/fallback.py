"""Leaves to ONNX Runtime the runs that the GPU refuses, and only those."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from onnx_wgpu.core.errors import DeviceError, Error, UnsupportedError
from onnx_wgpu.runtime.cache import BoundedCache
from onnx_wgpu.runtime.stats import Stats
from onnx_wgpu.runtime.tensor import HOST_COPY_ELEMENTS, Tensor

MAX_REFUSALS = 256


class Fallback:
    """Some refusals, such as of a type or of a size, come only with a run."""

    def __init__(self, model: Any, open_theirs: Callable[[Any], Any]) -> None:
        """ONNX Runtime opens the model only at the first refusal, which may never come."""
        self._name, is_path = model_name(model), isinstance(model, str | os.PathLike)
        path = os.path.abspath(model) if is_path else None
        self._theirs = cache(partial(_reopened, open_theirs, path or model, _version(path)))
        #: The runs that are not worth a trace, since one like them was refused.
        self._refused: BoundedCache[object, bool] = BoundedCache(MAX_REFUSALS)
        #: ONNX Runtime's session, if it made the last run.
        self.last: Any = None

    def run(
        self,
        ours: Callable[[], list[Any]],
        stats: Stats,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
    ) -> list[Any]:
        likeness = partial(_likeness, names, feeds)
        if not (len(self._refused) and any(map(self._refused.get, map(likeness, (False, True))))):
            reads, readbacks = stats.reads, stats.readbacks
            try:
                results, self.last = ours(), None
                return results
            except (UnsupportedError, DeviceError) as error:
                warn_of_fallback(f"a run of {self._name}", error)
                # Memory may come free, and what was read back may differ the next time.
                if isinstance(error, UnsupportedError) and stats.readbacks == readbacks:
                    self._refused.put(likeness(stats.reads != reads), True)
        self.last = theirs = self._theirs()
        arrays = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in feeds.items()}
        return list(theirs.run(names, arrays))


def _version(path: str | None) -> tuple[int, int] | None:
    with suppress(OSError):
        if path:
            return (status := os.stat(path)).st_size, status.st_mtime_ns
    return None


def _reopened(open_theirs: Callable[[Any], Any], model: Any, version: object) -> Any:
    if version and _version(model) != version:
        raise UnsupportedError(
            f"ONNX Runtime cannot take over this run: {model} has changed or gone since the "
            "session opened. Keep the file, or give the session its bytes"
        )
    return open_theirs(model)


def model_name(model: Any) -> str:
    return repr(os.path.basename(model)) if isinstance(model, str | os.PathLike) else "a model"


def warn_of_fallback(what: str, error: Error) -> None:
    warnings.warn(f"onnx-wgpu leaves {what} to ONNX Runtime: {error}", stacklevel=4)


def _likeness(names: Sequence[str] | None, feeds: Mapping[str, Any], is_read: bool) -> object:
    """Shapes and types; and with `is_read`, the contents that a trace gets without a readback."""

    def outline(feed: Any) -> object:
        if isinstance(feed, list | tuple):
            return tuple(map(outline, feed))
        array = feed if isinstance(feed, Tensor) else np.asarray(feed)
        counts = is_read and array.size <= HOST_COPY_ELEMENTS
        return array.shape, array.dtype, counts and np.asarray(array).tobytes()

    return *(names or ()), *((name, outline(feed)) for name, feed in feeds.items())
