"""What runs in place of ONNX Runtime's functions. Each is given the patch and the original."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onnx_wgpu.core.errors import DeviceError, Error, UnsupportedError
from onnx_wgpu.graph.session import native, values
from onnx_wgpu.graph.session.inference import InferenceSession
from onnx_wgpu.graph.session.options import PROVIDER
from onnx_wgpu.graph.session.patch import errors
from onnx_wgpu.graph.session.patch.classes import in_front, without_ours
from onnx_wgpu.graph.session.patch.fallback import Fallback, model_name, warn_of_fallback
from onnx_wgpu.graph.session.patch.session import PatchedSession, start

if TYPE_CHECKING:
    from onnx_wgpu.graph.session.patch.installing import Patch

Original = Callable[..., Any]


def construct_session(
    patch: Patch,
    original: Original,
    self: Any,
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Any = None,
    provider_options: Any = None,
    **keywords: Any,
) -> None:
    # ONNX Runtime takes what is empty for None, and goes on whatever is wrong with providers.
    model, options, name = path_or_bytes, sess_options or None, model_name(path_or_bytes)
    theirs = options, *native.without_our_provider(providers, provider_options)

    def open_theirs(source: Any) -> Any:
        return native.open_session(source, *theirs, **keywords)

    try:
        fallback = Fallback(model, open_theirs) if patch.fallback else None
        start(self, model, options, patch.precision, fallback)
    except Error as error:
        if not (patch.fallback and isinstance(error, UnsupportedError | DeviceError)):
            raise errors.of_opening(error, model, options) from None
        warn_of_fallback(name, error)
        self.__class__ = without_ours(self.__class__)
        original(self, model, *theirs, **keywords)
        return
    self.__class__ = in_front(PatchedSession, native.module().InferenceSession, self.__class__)
    line = f"onnx-wgpu: {name} runs on {self._onnx_wgpu.adapter['adapter']}"
    if line not in patch._announced and sys.stderr:
        patch._announced.add(line)
        print(line, file=sys.stderr, flush=True)


def construct_binding(patch: Patch, original: Original, self: Any, session: Any) -> None:
    if not isinstance(session, InferenceSession):
        original(self, session)
        return
    from onnx_wgpu.graph.session.patch.binding import PatchedBinding

    self.__class__ = in_front(PatchedBinding, native.module().IOBinding, self.__class__)
    PatchedBinding.__init__(self, session)


def value_from_numpy(
    patch: Patch,
    original: Original,
    cls: type,
    array: Any,
    device_type: str = "cpu",
    *rest: Any,
    **keywords: Any,
) -> Any:
    with _unless_it_lacks(device_type):
        return original(cls, array, device_type, *rest, **keywords)
    return values.on_gpu(array, device_type)


def value_from_shape_and_type(
    patch: Patch,
    original: Original,
    cls: type,
    shape: Sequence[int],
    element_type: Any,
    device_type: str = "cpu",
    *rest: Any,
    **keywords: Any,
) -> Any:
    with _unless_it_lacks(device_type):
        return original(cls, shape, element_type, device_type, *rest, **keywords)
    return values.zeros(shape, element_type, device_type)


def copy_tensors(
    patch: Patch, original: Original, src: Sequence[Any], dst: Sequence[Any], stream: Any = None
) -> None:
    if not any(isinstance(value, values.GpuValue) for value in (*src, *dst)):
        original(src, dst, stream)
        return
    for source, target in list(zip(src, dst, strict=True)):
        is_ours = isinstance(target, values.GpuValue)
        target.update_inplace(source if is_ours else source.numpy())


def available_providers(patch: Patch, original: Original) -> list[str]:
    return list(dict.fromkeys([PROVIDER, *original()]))


def _unless_it_lacks(device_type: str) -> suppress:
    """A build of ONNX Runtime that has such a device gives real addresses, for CUDA to use."""
    return suppress(*[RuntimeError] * (device_type in values.GPUS))
