"""From a model's source to the graphs that a Decoder runs."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.session import InferenceSession, graph_of
from onnx_wgpu.language.config import read_config
from onnx_wgpu.language.sources import find_model
from onnx_wgpu.language.wiring import Wiring, wire
from onnx_wgpu.runtime.device import Device


class Opened(NamedTuple):
    #: The model's file. Its configs and its tokenizer lie beside it.
    path: Path
    vocabulary: int
    context: int
    wirings: list[Wiring]


def open_model(
    source: str | os.PathLike[str],
    file: str | None,
    context: int | None,
    quantize: int | None,
    device: Device | None,
) -> Opened:
    path = find_model(source, file)
    config = read_config(path)
    context = _checked_context(context, config.context)
    session = InferenceSession(path, device=device)
    wirings = wire(graph_of(session), session.get_inputs(), config, context)
    return Opened(path.absolute(), config.vocabulary or 0, context, wirings)


def _checked_context(asked: int | None, own: int | None) -> int:
    context = own if asked is None else asked
    if context is None:
        raise InvalidArgumentError("the model's config gives no context length; pass a context")
    if not isinstance(context, int | np.integer) or not 2 <= context <= (own or context):
        most = f" and at most the model's {own}" if own else ""
        raise InvalidArgumentError(f"context must be at least 2{most}, not {context!r}")
    return int(context)
