"""A checkpoint's config.json. What it leaves out has its family's default in transformers."""

import shlex
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, RootModel

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.checkpoint.rope import Rope
from onnx_wgpu.language.files import beside, read_record, validated
from onnx_wgpu.language.sources import Source

MAX_LAYERS = 1024
_QWEN = {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32}
_QWEN |= {"max_position_embeddings": 32768, "sliding_window": 4096}
#: By model_type, where their defaults differ from Llama's.
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {
        **{"intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096},
        "max_position_embeddings": 131072,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "smollm3": {
        **{"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "rope_theta": 2e6},
        **{"num_attention_heads": 16, "num_key_value_heads": 4, "tie_word_embeddings": True},
        "max_position_embeddings": 32768,
    },
    "phi3": {
        **{"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192},
        **{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        "rms_norm_eps": 1e-5,
    },
    "gemma3_text": {
        **{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "head_dim": 256},
        **{"num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4},
        **{"max_position_embeddings": 131072, "sliding_window": 4096, "rope_theta": 1e6},
        **{"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True},
    },
}
#: Settings that would change the result, with the value that turns each off.
_LACKING: dict[str, object] = {
    **dict.fromkeys(["quantization_config", "quantization", "dual_chunk_attention_config"]),
    **dict.fromkeys(["attn_logit_softcapping", "use_bidirectional_attention", "clip_qkv", "alibi"]),
    **dict.fromkeys(["rope_interleaved", "qk_layer_norms", "attention_chunk_size", "use_qk_norm"]),
    **dict.fromkeys(
        ["num_experts", "num_local_experts", "add_cross_attention", "per_layer_config"]
    ),
    **dict.fromkeys(["embedding_multiplier", "residual_multiplier", "logits_scaling"], 1),
    **{"attention_multiplier": None, "logit_scale": 1, "is_causal": True},
}
#: The families that these makers of ONNX files take. optimum has most others.
_BUILDERS = """ernie4_5 gemma gemma2 gpt_oss granite granitemoehybrid hunyuan_v1_dense lfm2 lfm2_moe
    nemotron olmo phi qwen2_5_vl qwen3_5 qwen3_5_moe qwen3_vl""".split()  # noqa: SIM905
_MOBIUS = "gemma4", "gemma4_unified", "qwen3_moe"
Activation = Literal["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu"]


class Settings(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())

    model_type: str
    dtype: str | None = None
    vocab_size: PositiveInt = 32000
    hidden_size: PositiveInt = 4096
    intermediate_size: PositiveInt = 11008
    num_hidden_layers: Annotated[int, Field(gt=0, le=MAX_LAYERS)] = 32
    num_attention_heads: PositiveInt = 32
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 2048
    rms_norm_eps: Annotated[float, Field(ge=0)] = 1e-6
    hidden_act: Activation = "silu"
    hidden_activation: Activation | None = None
    tie_word_embeddings: bool = False
    query_pre_attn_scalar: PositiveFloat = 256
    final_logit_softcapping: PositiveFloat | None = None

    sliding_window: PositiveInt | None = None
    use_sliding_window: bool | None = False
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    max_window_layers: int | None = 28
    sliding_window_pattern: PositiveInt = 6
    #: In spite of its name, 1 for a layer that rotates.
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: PositiveInt = 4

    rope_parameters: dict[str, Any] | None = None
    #: The earlier spelling of those.
    rope_scaling: dict[str, Any] | None = None
    rope_theta: PositiveFloat = 1e4
    rope_local_base_freq: PositiveFloat = 1e4
    partial_rotary_factor: float | None = None
    original_max_position_embeddings: PositiveInt | None = None

    @property
    def is_gemma(self) -> bool:
        return self.model_type == "gemma3_text"

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def activation(self) -> Activation:
        return (
            self.hidden_activation if self.is_gemma and self.hidden_activation else self.hidden_act
        )

    def rotates(self, layer: int) -> bool:
        if self.model_type != "smollm3":
            return True
        listed = self.no_rope_layers
        return bool(listed[layer] if listed else (layer + 1) % self.no_rope_layer_interval)

    def window(self, layer: int) -> int | None:
        if self.model_type in ("qwen2", "qwen3", "smollm3") and not self.use_sliding_window:
            return None
        if self.layer_types:
            slides = self.layer_types[layer] == "sliding_attention"
        elif self.is_gemma:
            slides = (layer + 1) % self.sliding_window_pattern != 0
        elif self.model_type == "smollm3":
            slides = not self.rotates(layer)
        else:
            first = 0 if self.model_type in ("mistral", "phi3") else self.max_window_layers or 0
            slides = layer >= first
        return self.sliding_window if slides else None

    def rope(self, layer: int) -> Rope:
        is_local = self.is_gemma and self.window(layer) is not None
        own = self.rope_parameters or {}
        if self.is_gemma:
            own = own.get("sliding_attention" if is_local else "full_attention") or {}
        given = {
            "rope_theta": self.rope_local_base_freq if is_local else self.rope_theta,
            "partial_rotary_factor": self.partial_rotary_factor or 1,
            "original_max_position_embeddings": self.max_position_embeddings,
            **own,
            **({} if is_local else self.rope_scaling or {}),
        }
        if self.original_max_position_embeddings:
            given["original_max_position_embeddings"] = self.original_max_position_embeddings
        kind = given.pop("type", "default")
        kind = given.setdefault("rope_type", kind)
        if self.model_type == "phi3" and kind in ("su", "yarn"):
            given["rope_type"] = "longrope"
        return validated({**given, "context": self.max_position_embeddings}, Rope, "its RoPE")


def read_settings(source: Source) -> Settings:
    """Of a vision model, those of its text."""
    path = beside(source.path, "config.json")
    if path is None:
        raise InvalidArgumentError(f"there is no config.json beside {source.path}")
    whole = read_record(path, RootModel[dict[str, Any]]).root
    text = whole["text_config"] if isinstance(whole.get("text_config"), dict) else whole
    family = text.get("model_type", "gemma3_text" if whole.get("model_type") == "gemma3" else None)
    if not isinstance(family, str) or family not in FAMILIES:
        raise UnsupportedError(_other_family(source, str(whole.get("model_type"))))
    lacking = _LACKING | {"sliding_window": None} if family == "llama" else _LACKING
    for key, off in lacking.items():
        if any(part.get(key) not in (None, off or False, off or {}) for part in (whole, text)):
            raise UnsupportedError(f"{path}: the setting {key} is not implemented")
    outer = {"dtype": whole.get("dtype") or whole.get("torch_dtype"), "model_type": family}
    outer |= {key: whole[key] for key in ["tie_word_embeddings"] if key in whole}
    settings = validated(FAMILIES[family] | text | outer, Settings, str(path))
    try:
        _check(settings)
    except (InvalidArgumentError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    return settings


def _check(settings: Settings) -> None:
    layers = settings.num_hidden_layers
    if any(len(x) < layers for x in (settings.layer_types, settings.no_rope_layers) if x):
        raise InvalidArgumentError(f"layer_types and no_rope_layers must list {layers} layers")
    if settings.num_attention_heads % settings.key_heads != 0:
        raise InvalidArgumentError("num_key_value_heads must divide num_attention_heads")
    for layer in range(layers):
        rope = settings.rope(layer)
        if rope.partial_rotary_factor != 1 and settings.model_type != "phi3":
            raise UnsupportedError("the setting partial_rotary_factor is not implemented")
        rope.check(settings.head_size)


def _other_family(source: Source, family: str) -> str:
    is_on_hub = source.repository.is_on_hub
    name = shlex.quote(source.repository.name if is_on_hub else str(source.path.parent))
    if family in _BUILDERS:
        packages = "onnxruntime-genai onnx-ir torch transformers"
        command = f"python -m onnxruntime_genai.models.builder {'-m' if is_on_hub else '-i'} {name}"
        command += " -o FOLDER -e webgpu -p int4 --extra_options hf_token=false"
    elif family in _MOBIUS:
        packages = "mobius-onnx torch transformers==5.14.1"  # With 5.27 it fails on Gemma 4.
        command = f"mobius build {'--model' if is_on_hub else '--config'} {name}"
        command += " --runtime ort-genai --ep cpu FOLDER"
    else:
        packages = "optimum-onnx"
        command = f"optimum-cli export onnx -m {name} --task text-generation-with-past FOLDER"
    return (
        f"a checkpoint of the family {family!r} does not run as it is; those of "
        f"{', '.join(FAMILIES)} do. Convert it, and open FOLDER:\n"
        f"  pip install {packages}\n  {command}"
    )
