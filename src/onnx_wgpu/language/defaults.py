"""How a model's folder says that tokens are chosen, and where an answer ends."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, RootModel

from onnx_wgpu.language.config import config_file
from onnx_wgpu.language.files import at, beside, read_record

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


def _search(name: str) -> Any:
    return at(f"search.{name}", name)


class Defaults(BaseModel):
    ends: int | list[int] | None = at(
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

    def ending_also_at(self, tokens: Iterable[int]) -> "Defaults":
        return self.model_copy(update={"ends": [*self.end_tokens, *tokens]})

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


def read_defaults(model: Path) -> Defaults:
    path = config_file(model)
    defaults = read_record(path, Defaults)
    if path.name == "config.json" and (own := beside(model, "generation_config.json")):
        # As in transformers, it takes the config's place. But an answer must still be able to end.
        path, ends, defaults = own, defaults.ends, read_record(own, Defaults)
        defaults.ends = defaults.end_tokens or ends
    if defaults.samples and defaults.top_k is None:
        defaults.top_k = USUAL_TOP_K
    if lacking := read_record(path, _Settings).not_offered():
        message = f"{path} asks for {', '.join(lacking)}; tokens are chosen without that"
        warnings.warn(message, stacklevel=3)
    return defaults
