"""ONNX Runtime itself, whether or not it is patched."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from inspect import unwrap
from itertools import compress
from typing import Any

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.session.options import PROVIDER

#: Each makes ONNX Runtime write a file.
NO_FILES = {"optimized_model_filepath": "", "enable_profiling": False}

_options_lock = threading.RLock()


def module() -> Any:
    try:
        return import_module("onnxruntime")
    except ImportError:
        raise UnsupportedError("OrtValues need onnxruntime; use copy_outputs_to_cpu()") from None


def open_session(*arguments: Any, **keywords: Any) -> Any:
    theirs = module().InferenceSession
    unwrap(theirs.__init__)(session := object.__new__(theirs), *arguments, **keywords)
    return session


def open_on_cpu(model: Any, options: Any, settings: Mapping[str, object] = NO_FILES) -> Any:
    """With these settings in place of those that `options` has."""
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    options = options or module().SessionOptions()
    with _changed(options, settings):
        return open_session(model, options, ["CPUExecutionProvider"], enable_fallback=0)


def write_optimized_model(model: Any, options: Any) -> None:
    """The highest level would fit it to this very CPU, which a GPU's provider does not do."""
    levels = module().GraphOptimizationLevel
    level = min(options.graph_optimization_level, levels.ORT_ENABLE_EXTENDED, key=int)
    try:
        open_on_cpu(model, options, {"graph_optimization_level": level, "enable_profiling": False})
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        path = os.fspath(options.optimized_model_filepath)
        raise InvalidArgumentError(f"ONNX Runtime could not write {path}: {error}") from None


def without_our_provider(providers: Any, provider_options: Any) -> tuple[Any, Any]:
    """A program may have taken it from the available ones."""
    if not isinstance(providers, list | tuple) or PROVIDER in _own_providers():
        return providers, provider_options
    is_kept = [PROVIDER not in (x if isinstance(x, tuple) else [x]) for x in providers]
    if isinstance(provider_options, Sequence) and len(provider_options) == len(providers):
        provider_options = list(compress(provider_options, is_kept))
    return list(compress(providers, is_kept)), provider_options


@contextmanager
def without_shrinking(run_options: Any) -> Iterator[None]:
    """The options may name a GPU's arena, which a session on the CPU would refuse."""
    key, own = "memory.enable_memory_arena_shrinkage", ""
    with _options_lock:
        with suppress(RuntimeError):
            own = run_options.get_run_config_entry(key)
        try:
            if own:
                run_options.add_run_config_entry(key, "")
            yield
        finally:
            if own:
                run_options.add_run_config_entry(key, own)


def _own_providers() -> Any:
    return unwrap(module().get_available_providers)()


@contextmanager
def _changed(options: Any, settings: Mapping[str, object]) -> Iterator[None]:
    """SessionOptions cannot be copied."""
    with _options_lock:
        own = {name: getattr(options, name) for name in settings}
        try:
            _set(options, settings)
            yield
        finally:
            _set(options, own)


def _set(options: Any, values: Mapping[str, object]) -> None:
    for name, value in values.items():
        setattr(options, name, value)
