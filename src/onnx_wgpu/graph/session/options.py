"""Checks ONNX Runtime's options. Most concern a CPU, and so mean nothing here."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from onnx_wgpu.core.errors import Error, InvalidArgumentError

#: What a session says that it runs on. Clients know the name, and take it to mean host arrays.
PROVIDER = "WebGpuExecutionProvider"
#: Each makes ONNX Runtime write a file, which a probe must not do either.
FILE_OPTIONS = {"optimized_model_filepath": "", "enable_profiling": False}


def check_providers(providers: Any, provider_options: Any) -> None:
    """Any provider may be asked for, since the GPU takes the place of them all."""
    for name, given in (("providers", providers), ("provider_options", provider_options)):
        if isinstance(given, str) or not isinstance(given, Sequence | None):
            raise InvalidArgumentError(f"{name} must be a list, not {given!r}")
    for provider in providers or ():
        if not isinstance(provider[0] if provider and type(provider) is tuple else provider, str):
            raise InvalidArgumentError(f"a provider is a name or (name, options), not {provider!r}")
    if providers and provider_options and len(providers) != len(provider_options):
        raise InvalidArgumentError("providers and provider_options must be equally long")


def check_session_options(options: Any) -> None:
    if options is None:
        return
    _check_class(options, "SessionOptions", "sess_options")
    for name in FILE_OPTIONS:
        if getattr(options, name):
            warnings.warn(f"onnx-wgpu writes no file for SessionOptions.{name}", stacklevel=3)


def check_run_options(options: Any) -> None:
    _check_class(options, "RunOptions", "run_options")
    if options.terminate:
        raise Error("the run was not started, because RunOptions.terminate is set")


def _check_class(options: Any, kind: str, argument: str) -> None:
    if not isinstance(options, getattr(sys.modules.get("onnxruntime"), kind, ())):
        raise InvalidArgumentError(
            f"{argument} must be an onnxruntime.{kind} or None, not {options!r}"
        )
