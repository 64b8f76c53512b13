"""Tells a repository's other models, such as encoders, from its decoder."""

import json
import re
from contextlib import suppress
from pathlib import Path

from onnx_wgpu.graph.loading import load_proto, naming
from onnx_wgpu.language.files import beside
from onnx_wgpu.language.sources import DECODER_FILE, Source, find_model

_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")
#: A decoder is best quantized, but any other model is wanted as it was trained.
_USUAL_FILES = "model.onnx", "onnx/model.onnx"


def find_other_model(source: str, file: str | None, *, even_a_decoder: bool = False) -> Path | None:
    """Its .onnx file, fetched with its weights; or None for a language model."""
    found = find_model(source, file)
    if found.is_checkpoint or (not even_a_decoder and _is_declared_decoder(found)):
        return None
    repository = found.repository
    usual = next((name for name in _USUAL_FILES if name in repository), found.file)
    found = found._replace(file=found.file if file else usual)
    repository.fetch(repository.with_weights(found.file))
    with naming(found.path):
        has_past = any(x.name.startswith("past") for x in load_proto(found.path).graph.input)
    return None if has_past and not even_a_decoder else found.path


def _is_declared_decoder(found: Source) -> bool:
    """By its config, so that a decoder which is too large is refused before its download."""
    if beside(found.path, "genai_config.json"):
        return True
    if DECODER_FILE.search(found.file) and (config := beside(found.path, "config.json")):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return bool(_GENERATES.search(str(json.loads(config.read_bytes())["architectures"])))
    return False
