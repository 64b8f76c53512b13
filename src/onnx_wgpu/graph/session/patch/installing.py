"""Puts our functions in the place of ONNX Runtime's, and takes them away again.

Programs import its classes by name, test with `isinstance` and derive from them. So the classes
stay, and their constructors change: each gives its object a subclass that has ours in front.
"""

import threading
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, Self

from onnx_wgpu.core.errors import Error

_lock = threading.Lock()
#: The patches in force. The latest decides.
_patches: list["Patch"] = []
#: What they have replaced: its owner, its name, and what it was.
_originals: list[tuple[Any, str, Any]] = []

#: Members of `onnxruntime`, and the function of `replacements` that takes each one's place.
_REPLACED = {
    "InferenceSession.__init__": "construct_session",
    "IOBinding.__init__": "construct_binding",
    "OrtValue.ortvalue_from_numpy": "value_from_numpy",
    "OrtValue.ortvalue_from_shape_and_type": "value_from_shape_and_type",
    "copy_tensors": "copy_tensors",
    "get_available_providers": "available_providers",
}


class Patch:
    """In force from `patch_onnxruntime` until `undo`, or the end of its `with` block."""

    def __init__(self, fallback: bool, precision: str | None = None) -> None:
        self.fallback, self.precision = fallback, precision
        #: The lines that have been printed.
        self._announced: set[str] = set()

    def undo(self) -> None:
        """Later sessions are ONNX Runtime's again. Those made meanwhile stay ours."""
        with _lock:
            if self in _patches:
                _patches.remove(self)
            while _originals and not _patches:
                setattr(*_originals.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_onnxruntime(fallback: bool = False, *, precision: str | None = None) -> Patch:
    """From now on, every `onnxruntime.InferenceSession` that this process makes runs on the GPU.

    A model that cannot raises; or with `fallback`, goes to ONNX Runtime whole, with a warning.
    Each session gets `precision`.
    """
    if precision is not None:
        from onnx_wgpu.operators.linalg.precision import check_precision

        check_precision(precision)
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError as error:
        raise Error(f"there is no onnxruntime to patch: {error}") from None
    with _lock:
        for path, ours in () if _patches else _REPLACED.items():
            kind, _, name = path.rpartition(".")
            owner = getattr(onnxruntime, kind, onnxruntime)
            if original := vars(owner).get(name):  # Older releases lack some.
                _originals.append((owner, name, original))
                setattr(owner, name, _replacement(original, ours))
        _patches.append(patch := Patch(bool(fallback), precision))
    return patch


def _replacement(original: Any, ours: str) -> Any:
    if isinstance(original, classmethod | staticmethod):
        return type(original)(_replacement(original.__func__, ours))

    @wraps(original)
    def replaced(*arguments: Any, **keywords: Any) -> Any:
        if not (patch := next(reversed(_patches), None)):
            return original(*arguments, **keywords)
        own: Callable[..., Any] = getattr(import_module(f"{__package__}.replacements"), ours)
        return own(patch, original, *arguments, **keywords)

    return replaced
