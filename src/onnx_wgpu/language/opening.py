"""From a model's source to the graphs that a Decoder runs."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.session import InferenceSession, graph_of
from onnx_wgpu.language import checkpoint
from onnx_wgpu.language.config import Config, read_config
from onnx_wgpu.language.fitting import check_fits
from onnx_wgpu.language.sources import DECODER_FILE, Source, find_model
from onnx_wgpu.language.wiring import Embedding, Wiring, wire
from onnx_wgpu.runtime.device import Device, device_or_default, open_default_device_early


class Opened(NamedTuple):
    #: The model's file. Its configs and its tokenizer lie beside it.
    path: Path
    vocabulary: int
    context: int
    wirings: list[Wiring]

    @property
    def has_experts(self) -> bool:
        return any(node.op in ("MoE", "QMoE") for node in self.wirings[0].graph.nodes)


def open_model(
    source: str | os.PathLike[str],
    file: str | None,
    context: int | None,
    quantize: int | None,
    device: Device | None,
) -> Opened:
    if not isinstance(device, Device | None):
        raise InvalidArgumentError(f"device must be an ow.Device, not {device!r}")
    if quantize is not None and not (isinstance(quantize, int | np.integer) and quantize in (4, 8)):
        raise InvalidArgumentError(f"quantize must be None, 8 or 4, not {quantize!r}")
    if device is None:
        open_default_device_early()
    found = find_model(source, file, wants_checkpoint=quantize is not None)
    if found.is_checkpoint:
        return _open_checkpoint(found, context, quantize and int(quantize), device)
    if quantize:
        raise InvalidArgumentError(f"quantize is for checkpoints; {found.file} runs as it is")
    return _open_onnx(found, context, device)


def _open_onnx(found: Source, context: int | None, device: Device | None) -> Opened:
    repository, config = found.repository, read_config(found.path)
    context = _checked_context(context, config.context)
    files = found.onnx_files
    decoders = filter(
        DECODER_FILE.search, repository.ending_in(".onnx") if repository.is_on_hub else ()
    )
    others = {f"file={x!r}": sum(found._replace(file=x).onnx_files.values()) for x in decoders}
    check_fits(found.name, sum(files.values()), others, device)
    repository.fetch(files)

    session, embedding = InferenceSession(found.path, device=device), None
    if found.embedding:
        own = InferenceSession(repository.folder / found.embedding, device=device)
        embedding = Embedding(graph_of(own), own.get_inputs())
    wirings = wire(graph_of(session), session.get_inputs(), config, context, embedding)
    return Opened(found.path, config.vocabulary or 0, context, wirings)


def _open_checkpoint(
    found: Source, context: int | None, bits: int | None, device: Device | None
) -> Opened:
    settings = checkpoint.read_settings(found)
    context = _checked_context(context, settings.max_position_embeddings)
    others = {f"quantize={n}": checkpoint.weight_bytes(settings, n) for n in (8, 4)}
    check_fits(found.name, checkpoint.weight_bytes(settings, bits), others, device)
    tensors = checkpoint.read_tensors(found)
    graph, inputs = checkpoint.decoder_graph(settings, tensors, bits, device_or_default(device))
    return Opened(found.path, settings.vocab_size, context, wire(graph, inputs, Config(), context))


def _checked_context(asked: int | None, own: int | None) -> int:
    context = own if asked is None else asked
    if context is None:
        raise InvalidArgumentError("the model's config gives no context length; pass a context")
    if not isinstance(context, int | np.integer) or not 2 <= context <= (own or context):
        most = f" and at most the model's {own}" if own else ""
        raise InvalidArgumentError(f"context must be at least 2{most}, not {context!r}")
    return int(context)
