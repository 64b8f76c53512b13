"""Makes ONNX Runtime's sessions ours.

Programs import its classes by name, test with `isinstance` and derive from them. So the classes
stay, and their constructors change: each gives its object a subclass that has ours in front.
"""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any, NoReturn, Self

from onnx_wgpu.core.errors import DeviceError, Error, UnsupportedError
from onnx_wgpu.graph.session.binding import IOBinding, as_ort_value
from onnx_wgpu.graph.session.inference import InferenceSession
from onnx_wgpu.operators.linalg.precision import check_precision

_lock = threading.Lock()
#: The patches in force. The latest decides.
_patches: list["Patch"] = []


class Patch:
    """In force from `patch_onnxruntime` until `undo`, or the end of its `with` block."""

    def __init__(self, fallback: bool, precision: str | None = None) -> None:
        self.fallback, self.precision = fallback, precision
        self._announced: set[str] = set()

    def undo(self) -> None:
        """Later sessions are ONNX Runtime's again. Those made meanwhile stay ours."""
        with _lock:
            if self in _patches:
                _patches.remove(self)
                if not _patches:
                    for theirs in _their_classes():
                        theirs.__init__ = theirs.__init__.__wrapped__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def _announce(self, line: str) -> None:
        if line not in self._announced:
            self._announced.add(line)
            print(f"onnx-wgpu: {line}", file=sys.stderr, flush=True)


def patch_onnxruntime(fallback: bool = False, *, precision: str | None = None) -> Patch:
    """From now on, every `onnxruntime.InferenceSession` that this process makes runs on the GPU.

    A model that cannot raises; or with `fallback`, goes to ONNX Runtime whole, with a warning.
    Each session gets `precision`.
    """
    check_precision(precision)
    session, binding = _their_classes()
    with _lock:
        if not _patches:
            session.__init__ = _session_constructor(session.__init__)
            binding.__init__ = _binding_constructor(binding.__init__)
        _patches.append(patch := Patch(bool(fallback), precision))
    return patch


def _their_classes() -> tuple[Any, Any]:
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError as error:
        raise Error(f"there is no onnxruntime to patch: {error}") from None
    return onnxruntime.InferenceSession, onnxruntime.IOBinding


def _session_constructor(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def construct(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **for_their_optimizer: Any,
    ) -> None:
        arguments = path_or_bytes, sess_options, providers, provider_options
        patch, own, name = next(reversed(_patches), None), self.__class__, _name(path_or_bytes)
        if patch:
            self.__class__ = _in_front(_PatchedSession, _their_classes()[0], own)
            try:
                InferenceSession.__init__(self, *arguments, precision=patch.precision)
            except (UnsupportedError, DeviceError) as error:
                if not patch.fallback:
                    raise
                _warn(name, error)
            else:
                if patch.fallback:
                    self._reopen = partial(_reopen, original, arguments, for_their_optimizer)
                patch._announce(f"{name} runs on {self._opened.device.name}")
                return
            self.__class__ = own
        original(self, *arguments, **for_their_optimizer)

    return construct


def _binding_constructor(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def construct(self: Any, session: Any) -> None:
        if isinstance(session, InferenceSession):
            self.__class__ = _in_front(IOBinding, _their_classes()[1], self.__class__)
            IOBinding.__init__(self, session)
        else:
            original(self, session)

    return construct


@cache
def _in_front(ours: type, theirs: type, own: type) -> type:
    """Its methods are those of the program's subclass, if `own` is one; then ours; then theirs."""
    if issubclass(own, ours):
        return own
    bases = (ours, theirs) if own is theirs else (own, _in_front(ours, theirs, theirs))
    return type(own.__name__, bases, {"__module__": own.__module__})


def _name(model: Any) -> str:
    return repr(os.path.basename(model)) if isinstance(model, str | os.PathLike) else "a model"


def _warn(name: str, error: Error) -> None:
    warnings.warn(f"onnx-wgpu leaves {name} to ONNX Runtime: {error}", stacklevel=3)


def _reopen(
    original: Callable[..., None], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    session = object.__new__(_their_classes()[0])
    original(session, *arguments, **keywords)
    return session


class _PatchedSession(InferenceSession):
    """The rest of what programs call on ONNX Runtime's sessions."""

    #: Opens the model there. Some refusals, such as of a type, come only with the first run.
    _reopen: Callable[[], Any] | None = None
    _theirs: Any = None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        if self._theirs is None or on_device:
            try:
                return super().run(output_names, input_feed, run_options, on_device=on_device)
            except UnsupportedError as error:
                if self._reopen is None or on_device:
                    raise
                _warn(_name(self._model_path), error)
                self._theirs = self._reopen()
        return list(self._theirs.run(output_names, input_feed, run_options))

    def get_providers(self) -> list[str]:
        return self._theirs.get_providers() if self._theirs else super().get_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return (
            self._theirs.get_provider_options() if self._theirs else super().get_provider_options()
        )

    def get_session_options(self) -> Any:
        return self._sess_options or import_module("onnxruntime").SessionOptions()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Any,
        run_options: Any = None,
    ) -> list[Any]:
        return list(map(as_ort_value, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        def work() -> None:
            try:
                results, failure = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work).start()

    def end_profiling(self) -> str:
        """No file, as there when profiling is off."""
        return ""

    @property
    def _sess(self) -> NoReturn:
        raise UnsupportedError("onnx-wgpu runs this session, and lacks this part of ONNX Runtime")

    def __reduce__(self) -> tuple[Any, ...]:
        """This class has no name to be found by. A program's own subclass may pickle itself."""
        own = type(self).__mro__[1]
        if issubclass(own, InferenceSession) or not hasattr(own, "__setstate__"):
            own = InferenceSession
        return object.__new__, (own,), self.__getstate__()
