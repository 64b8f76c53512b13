"""Checks ONNX Runtime's options. Most concern a CPU, and so mean nothing here."""

import sys
from collections.abc import Iterable
from typing import Any

from onnx_wgpu.core.errors import Error, InvalidArgumentError

#: What a session says that it runs on. Clients know the name, and take it to mean host arrays.
PROVIDER = "WebGpuExecutionProvider"


def check_providers(providers: Any) -> None:
    """The GPU takes the place of them all, and ONNX Runtime too goes on if they are malformed."""
    if not isinstance(providers, Iterable | None):
        raise InvalidArgumentError(f"providers must be a list, not {providers!r}")


def check_session_options(options: Any) -> None:
    if options is not None:
        _check_class(options, "SessionOptions", "sess_options")


def check_run_options(options: Any) -> None:
    _check_class(options, "RunOptions", "run_options")
    if options.terminate:
        raise Error("the run was not started, because RunOptions.terminate is set")


def _check_class(options: Any, kind: str, argument: str) -> None:
    if not isinstance(options, getattr(sys.modules.get("onnxruntime"), kind, ())):
        raise InvalidArgumentError(
            f"{argument} must be an onnxruntime.{kind} or None, not {options!r}"
        )
