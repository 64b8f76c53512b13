"""The same decoders for llama.cpp, in Q4_0. It needs the package gguf."""

import gguf
import numpy as np

from benchmarks.zoo.noise_sizes import (
    CHOSEN,
    CONTEXT,
    FULL_EVERY,
    LINEAR_SIZE,
    SECTIONS,
    TAPS,
    WINDOW,
    noise,
    quantized_noise,
)


class Writer:
    def __init__(self, sizes, path):
        self.sizes, self.file = sizes, gguf.GGUFWriter(path, sizes.family)
        self.random = np.random.default_rng(0)

    def matrices(self, names, *shape):
        """Layers share one array on the host, and each gets a copy in the file."""
        codes, scales = quantized_noise(self.random, np.prod(shape[:-1]), shape[-1])
        blocks = np.dstack([scales[..., None].view(np.uint8), codes]).reshape(*shape[:-1], -1)
        for name in names:
            self.file.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    def floats(self, names, array, ending=".weight"):
        for name in names:
            self.file.add_tensor(name + ending, array.astype(np.float32))

    def named(self, *parts, layers=None):
        layers = range(self.sizes.layers) if layers is None else layers
        return [f"blk.{layer}.{part}" for layer in layers for part in parts]

    def attention(self, layers=None, queries=1):
        _, width, heads, key_heads, size, *_ = self.sizes
        self.matrices(self.named("attn_q", layers=layers), queries * heads * size, width)
        self.matrices(self.named("attn_k", "attn_v", layers=layers), key_heads * size, width)
        self.matrices(self.named("attn_output", layers=layers), width, heads * size)

    def feed_forward(self, norm):
        width, inner = self.sizes.width, self.sizes.inner
        self.floats(self.named(norm), np.ones(width))
        self.matrices(self.named("ffn_gate", "ffn_up"), inner, width)
        self.matrices(self.named("ffn_down"), width, inner)

    def llama(self):
        self.attention()
        self.feed_forward("ffn_norm")

    def gpt_oss(self):
        _, width, heads, key_heads, size, inner, vocabulary, _, experts, _ = self.sizes
        self.file.add_expert_count(experts)
        self.file.add_expert_used_count(CHOSEN)
        self.file.add_expert_feed_forward_length(inner)
        self.file.add_sliding_window(WINDOW)
        self.attention()
        self.matrices(["output"], vocabulary, width)
        self.matrices(self.named("ffn_gate_exps", "ffn_up_exps"), experts, inner, width)
        self.matrices(self.named("ffn_down_exps"), experts, width, inner)
        self.floats(self.named("post_attention_norm"), np.ones(width))
        self.floats(self.named("attn_sinks"), np.ones(heads))
        self.floats(self.named("ffn_gate_inp"), noise(self.random, experts, width))
        biases = {"attn_q": [heads * size], "attn_output": [width], "ffn_gate_inp": [experts]}
        biases |= dict.fromkeys(["attn_k", "attn_v"], (key_heads * size,))
        biases |= dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], (experts, inner))
        for part, shape in (biases | {"ffn_down_exps": [experts, width]}).items():
            self.floats(self.named(part), noise(self.random, *shape) / 8, ".bias")

    def qwen35(self):
        width, heads, every = self.sizes.width, self.sizes.linear_heads, range(self.sizes.layers)
        values, full = heads * LINEAR_SIZE, every[FULL_EVERY - 1 :: FULL_EVERY]
        self.file.add_rope_dimension_count(2 * sum(SECTIONS))
        self.file.add_rope_dimension_sections([*SECTIONS, 0])
        self.file.add_ssm_conv_kernel(TAPS)
        self.file.add_ssm_inner_size(values)
        self.file.add_ssm_state_size(LINEAR_SIZE)
        self.file.add_ssm_time_step_rank(heads)
        self.file.add_ssm_group_count(heads // 2)
        self.attention(full, queries=2)
        norms = self.named("attn_q_norm", "attn_k_norm", layers=full)
        self.floats(norms, np.ones(self.sizes.head_size))
        self.feed_forward("post_attention_norm")

        def linear(*parts):
            return self.named(*parts, layers=[layer for layer in every if layer not in full])

        self.matrices(linear("attn_qkv"), 2 * values, width)
        self.matrices(linear("attn_gate"), values, width)
        self.matrices(linear("ssm_alpha", "ssm_beta"), heads, width)
        self.matrices(linear("ssm_out"), width, values)
        self.floats(linear("ssm_conv1d"), noise(self.random, 2 * values, TAPS))
        self.floats(linear("ssm_norm"), np.ones(LINEAR_SIZE))
        self.floats(linear("ssm_dt"), np.zeros(heads), ".bias")
        self.floats(linear("ssm_a"), np.full(heads, -0.1), "")

    def write(self):
        file, (layers, width, heads, key_heads, size, inner, vocabulary, *_) = self.file, self.sizes
        file.add_block_count(layers)
        file.add_context_length(CONTEXT)
        file.add_embedding_length(width)
        file.add_feed_forward_length(inner)
        file.add_head_count(heads)
        file.add_head_count_kv(key_heads)
        file.add_key_length(size)
        file.add_value_length(size)
        file.add_vocab_size(vocabulary)
        file.add_layer_norm_rms_eps(1e-5)
        file.add_tokenizer_model("no_vocab")
        self.matrices(["token_embd"], vocabulary, width)
        self.floats(["output_norm", *self.named("attn_norm")], np.ones(width))
        getattr(self, self.sizes.family.replace("-", "_"))()
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
