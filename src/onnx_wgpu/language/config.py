"""What a model's folder says of it: in the builder's genai_config.json, or else in config.json."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.files import at, beside, read_record


class _Provider(BaseModel):
    long_table_offset: NonNegativeInt | None = at(
        "multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"
    )


class Config(BaseModel):
    file: str | None = at("model.decoder.filename")
    embedding: str | None = at("model.embedding.filename")
    context: PositiveInt | None = at(
        "model.context_length",
        "max_position_embeddings",
        "n_positions",
        "text_config.max_position_embeddings",
    )
    vocabulary: PositiveInt | None = at("model.vocab_size", "vocab_size", "text_config.vocab_size")
    head_size: PositiveInt | None = at(
        "model.decoder.head_size", "head_dim", "text_config.head_dim"
    )
    has_encoder: bool | dict[str, Any] | None = at("model.encoder", "is_encoder_decoder")
    #: The builder's names for inputs and outputs, by their roles.
    inputs: dict[str, str] | None = at("model.decoder.inputs")
    outputs: dict[str, str] | None = at("model.decoder.outputs")
    providers: list[dict[str, _Provider]] | None = at(
        "model.decoder.session_options.provider_options"
    )

    @property
    def long_table_offset(self) -> int | None:
        """Where LongRoPE's two tables lie end to end, the first row of the long one."""
        offsets = (x.long_table_offset for each in self.providers or () for x in each.values())
        return next(filter(None, offsets), None)


def config_file(model: Path) -> Path:
    path = beside(model, "genai_config.json") or beside(model, "config.json")
    if path is None:
        raise InvalidArgumentError(f"there is no genai_config.json or config.json beside {model}")
    return path


def read_config(model: Path) -> Config:
    path = config_file(model)
    config = read_record(path, Config)
    if config.has_encoder:
        raise UnsupportedError(f"{path}: the model has an encoder; run it with InferenceSession")
    if config.vocabulary is None:
        raise InvalidArgumentError(f"{path} is not a language model's: it has no vocab_size")
    return config
