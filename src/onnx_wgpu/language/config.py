"""What a model's folder says of it: in the builder's genai_config.json, or else in config.json."""

import json
import warnings
from pathlib import Path
from typing import Any, TypeVar

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    RootModel,
    ValidationError,
)

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.loading.external import refuse_lfs_pointer

Record = TypeVar("Record", bound=BaseModel)
#: What transformers takes where a folder samples and gives no top_k.
USUAL_TOP_K = 50
#: Ways to choose tokens that a folder may ask for and we lack, with the value that turns each off.
_NOT_OFFERED = {
    **dict.fromkeys(["num_beams", "typical_p", "guidance_scale", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff", "penalty_alpha"], 0),
    **dict.fromkeys(["bad_words_ids", "force_words_ids", "sequence_bias", "top_h", "max_time"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "watermarking_config"]),
    **dict.fromkeys(["exponential_decay_length_penalty", "dola_layers", "token_healing"]),
}


def _at(*paths: str) -> Any:
    """A field that may lie at any of these dotted paths, and may be missing."""
    return Field(None, validation_alias=AliasChoices(*(AliasPath(*p.split(".")) for p in paths)))


def _search(name: str) -> Any:
    return _at(f"search.{name}", name)


class _Provider(BaseModel):
    long_table_offset: NonNegativeInt | None = _at(
        "multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"
    )


class Config(BaseModel):
    file: str | None = _at("model.decoder.filename")
    context: PositiveInt | None = _at(
        "model.context_length",
        "max_position_embeddings",
        "n_positions",
        "text_config.max_position_embeddings",
    )
    vocabulary: PositiveInt | None = _at("model.vocab_size", "vocab_size", "text_config.vocab_size")
    head_size: PositiveInt | None = _at("model.decoder.head_size", "head_dim")
    has_encoder: bool | dict[str, Any] | None = _at("model.encoder", "is_encoder_decoder")
    #: The builder's names for inputs and outputs, by their roles.
    inputs: dict[str, str] | None = _at("model.decoder.inputs")
    outputs: dict[str, str] | None = _at("model.decoder.outputs")
    providers: list[dict[str, _Provider]] | None = _at(
        "model.decoder.session_options.provider_options"
    )

    ends: int | list[int] | None = _at(
        "model.eos_token_id", "eos_token_id", "text_config.eos_token_id"
    )
    samples: bool | None = _search("do_sample")
    max_tokens: NonNegativeInt | None = _search("max_new_tokens")
    temperature: float | None = _search("temperature")
    top_k: int | None = _search("top_k")
    top_p: float | None = _search("top_p")
    min_p: float | None = _search("min_p")
    repetition_penalty: float | None = _search("repetition_penalty")
    stop_strings: str | list[str] | None = _search("stop_strings")
    suppressed: list[int] | None = _search("suppress_tokens")
    suppressed_first: list[int] | None = _search("begin_suppress_tokens")
    #: Until the whole sequence, and the answer, are so long, no end token is picked.
    min_length: NonNegativeInt | None = _search("min_length")
    min_tokens: NonNegativeInt | None = _search("min_new_tokens")

    @property
    def end_tokens(self) -> list[int]:
        return [self.ends] if isinstance(self.ends, int) else self.ends or []

    @property
    def long_table_offset(self) -> int | None:
        """Where LongRoPE's two tables lie end to end, the first row of the long one."""
        offsets = (x.long_table_offset for each in self.providers or () for x in each.values())
        return next(filter(None, offsets), None)

    def banned(self, length: int, made: int) -> frozenset[int]:
        """The tokens that may not follow a sequence, whose last `made` tokens are the answer."""
        is_short = made < self.min_tokens if self.min_tokens else length < (self.min_length or 0)
        first = self.suppressed_first if made == 0 else None
        return frozenset([*(self.suppressed or ()), *(first or ()), *self.end_tokens * is_short])


class _Settings(RootModel[dict[str, Any]]):
    def not_offered(self) -> list[str]:
        search = self.root.get("search")
        given = search if isinstance(search, dict) else self.root
        return [key for key, off in _NOT_OFFERED.items() if given.get(key) and given[key] != off]


def beside(model: Path, name: str) -> Path | None:
    """The hub's layout has its models one folder below their other files."""
    folder = model.absolute().parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((own / name for own in folders if (own / name).is_file()), None)


def read_bytes(path: Path) -> bytes:
    content = path.read_bytes()
    refuse_lfs_pointer(content, str(path))
    return content


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{path} is not UTF-8 text") from None


def read_record(path: Path, kind: type[Record]) -> Record:
    content = read_bytes(path)
    try:
        return kind.model_validate(json.loads(content))
    except RecursionError:
        raise InvalidArgumentError(f"{path} is nested too deeply") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top"
        raise InvalidArgumentError(f"{path}: at {place}: {first['msg']}") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{path} is not JSON: {error}") from None


def builder_file(folder: Path) -> str | None:
    path = folder / "genai_config.json"
    return read_record(path, Config).file if path.is_file() else None


def read_config(model: Path) -> Config:
    path = beside(model, "genai_config.json") or beside(model, "config.json")
    if path is None:
        raise InvalidArgumentError(f"there is no genai_config.json or config.json beside {model}")
    config = read_record(path, Config)
    if config.has_encoder:
        raise UnsupportedError(f"{path}: the model has an encoder; run it with InferenceSession")
    if config.vocabulary is None:
        raise InvalidArgumentError(f"{path} is not a language model's: it has no vocab_size")
    if path.name == "config.json" and (defaults := beside(model, "generation_config.json")):
        path, given = defaults, dict(read_record(defaults, Config))
        config = config.model_copy(update={key: x for key, x in given.items() if x is not None})
    if config.samples and config.top_k is None:
        config.top_k = USUAL_TOP_K
    if lacking := read_record(path, _Settings).not_offered():
        message = f"{path} asks for {', '.join(lacking)}; tokens are chosen without that"
        warnings.warn(message, stacklevel=3)
    return config
