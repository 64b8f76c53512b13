"""Writes a small checkpoint of each family, with noise for weights.

Run as a program, with transformers 5, it stores their logits in tests/data/checkpoint-logits.npz.
"""

import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from language.tiny_decoders import END, TEMPLATE, VOCABULARY, tokenizer
from safetensors.numpy import save_file

STORED_LOGITS = Path(__file__).parents[1] / "data" / "checkpoint-logits.npz"
WIDTH, INNER, HEADS, SHARED, LAYERS, CONTEXT = 64, 96, 4, 2, 2, 128
#: The lengths whose last logits are stored. Windows are 7, and LongRoPE's switch is 40.
LENGTHS = 1, 13, 14, 40, 41, 100
TOKENS = np.random.RandomState(0).randint(0, 256, max(LENGTHS)).tolist()
SIZES = {
    **{"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER},
    **{"num_attention_heads": HEADS, "num_key_value_heads": SHARED, "num_hidden_layers": LAYERS},
    **{"max_position_embeddings": CONTEXT, "eos_token_id": END, "pad_token_id": 0},
    "bos_token_id": 1,
}
TIED, ORIGINAL = {"tie_word_embeddings": True}, {"original_max_position_embeddings": 40}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FACTORS = {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [1.0, 3.0, 6.0, 9.0]}
SLIDING = {"use_sliding_window": True, "sliding_window": 7}
GEMMA = {"model_type": "gemma3_text", "head_dim": 32, "query_pre_attn_scalar": 20}
#: In the spellings of transformers 4 and 5.
CONFIGS = {
    "llama": {
        "model_type": "llama",
        "rope_theta": 500.0,
        "rope_scaling": LLAMA3 | ORIGINAL,
        **TIED,
    },
    "llama-biased": {
        **{"model_type": "llama", "attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
        "rope_scaling": {"type": "dynamic", "factor": 2.0},
    },
    "mistral": {"model_type": "mistral", "sliding_window": 7, "head_dim": 24, "rms_norm_eps": 0.1},
    "qwen2": {"model_type": "qwen2", "max_window_layers": 1, **SLIDING},
    "qwen3": {
        **{"model_type": "qwen3", "head_dim": 32, "sliding_window": 7, "max_window_layers": 0},
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e3, "factor": 3.2, **ORIGINAL},
    },
    "smollm3": {"model_type": "smollm3", "no_rope_layer_interval": 2, **SLIDING},
    "phi3": {
        **{"model_type": "phi3", "partial_rotary_factor": 0.5, "sliding_window": 60, **ORIGINAL},
        "rope_scaling": {"type": "longrope", **FACTORS},
    },
    "gemma3": {
        **{"sliding_window": 7, "sliding_window_pattern": 2, "final_logit_softcapping": 3.0},
        **{"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 50.0},
        **GEMMA,
    },
}


def shapes_of(config):
    family, size = config["model_type"], config.get("head_dim", WIDTH // HEADS)
    is_gemma = family == "gemma3_text"
    rows = {"self_attn.q": HEADS * size, "self_attn.k": SHARED * size, "self_attn.v": SHARED * size}
    biased = list(rows) if family == "qwen2" else []
    if family == "phi3":
        rows = {"self_attn.qkv": sum(rows.values()), "mlp.gate_up": 2 * INNER}
    else:
        rows |= {"mlp.gate": INNER, "mlp.up": INNER}
    matrices = {name: (count, WIDTH) for name, count in rows.items()}
    matrices |= {"self_attn.o": (WIDTH, HEADS * size), "mlp.down": (WIDTH, INNER)}
    layer = {f"{name}_proj.weight": shape for name, shape in matrices.items()}
    for name in matrices if config.get("mlp_bias") else biased:
        layer[f"{name}_proj.bias"] = matrices[name][:1]
    norms = ["input", "post_attention", *["pre_feedforward", "post_feedforward"] * is_gemma]
    layer |= {f"{name}_layernorm.weight": (WIDTH,) for name in norms}
    layer |= {f"self_attn.{x}_norm.weight": (size,) for x in "qk" if is_gemma or family == "qwen3"}
    shapes = {f"model.layers.{i}.{name}": x for i in range(LAYERS) for name, x in layer.items()}
    shapes |= {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    is_tied = config.get("tie_word_embeddings", is_gemma or family == "smollm3")
    return shapes | ({} if is_tied else {"lm_head.weight": (VOCABULARY, WIDTH)})


def tensors_of(name, dtype=ml_dtypes.bfloat16):
    """Their values are the same in every type."""
    random = np.random.RandomState(1)
    return {
        key: ((random.normal(0, 0.15, shape) + ("norm" in key)) * 128).round().astype(dtype)
        / dtype(128)
        for key, shape in shapes_of(CONFIGS[name]).items()
    }


def write_checkpoint(folder, name, tensors=None, shards=1, **settings):
    tensors = tensors_of(name) if tensors is None else tensors
    files = (
        [f"model-{i}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {key: files[i % shards] for i, key in enumerate(tensors)}
    for file in files:
        own = {key: x for key, x in tensors.items() if places[key] == file}
        save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(SIZES | CONFIGS[name] | settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def transformers_logits(name):
    import torch
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        write_checkpoint(Path(folder), name)
        options = {"dtype": torch.float32, "attn_implementation": "eager"}
        model = AutoModelForCausalLM.from_pretrained(folder, **options)
        return np.stack([model(torch.tensor([TOKENS[:n]])).logits[0, -1] for n in LENGTHS])


if __name__ == "__main__":
    np.savez(STORED_LOGITS, **{name: transformers_logits(name) for name in CONFIGS})
