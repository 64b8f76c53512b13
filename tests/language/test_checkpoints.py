"""Checkpoints that run as they are, against the logits that transformers gave for them."""

import json
import tracemalloc
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from runtime_logits import error_of, logits_after
from tiny_checkpoints import (
    CONFIGS,
    LENGTHS,
    SIZES,
    STORED_LOGITS,
    TOKENS,
    WIDTH,
    tensors_of,
    write_checkpoint,
)

import onnx_wgpu as ow
from onnx_wgpu.core.dtypes import RAW, as_dtype, pack, unpack
from onnx_wgpu.graph.loading.external import FileRange
from onnx_wgpu.language import rounds
from onnx_wgpu.language.checkpoint import matrices
from onnx_wgpu.language.checkpoint.tensors import Stored

NEAR = 1e-4
DOWN = "model.layers.0.mlp.down_proj.weight"


def worst_error(folder, name, lengths=LENGTHS, **options):
    model, stored = ow.LanguageModel(folder, **options), np.load(STORED_LOGITS)[name]
    wanted = dict(zip(LENGTHS, stored, strict=True))
    return max(error_of(logits_after(model, TOKENS[:n]), wanted[n]) for n in lengths)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_are_those_of_transformers(tmp_path, name, monkeypatch):
    monkeypatch.setattr(rounds, "PIECE_TOKENS", 13)
    assert worst_error(write_checkpoint(tmp_path, name), name) < NEAR


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_other_types_in_shards_and_small_pieces(tmp_path, dtype, baseline_device, monkeypatch):
    monkeypatch.setattr(matrices, "PIECE_BYTES", 1000)
    write_checkpoint(tmp_path, "qwen2", tensors_of("qwen2", dtype), shards=3)
    assert worst_error(tmp_path, "qwen2", [13, 14], device=baseline_device) < NEAR


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_of_a_vision_model_the_text_runs(tmp_path, prefix):
    tensors = {prefix + key.removeprefix("model."): x for key, x in tensors_of("gemma3").items()}
    write_checkpoint(tmp_path, "gemma3", tensors | {"model.vision_tower.weight": np.int8([1])})
    config = {"model_type": "gemma3", "text_config": SIZES | CONFIGS["gemma3"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert worst_error(tmp_path, "gemma3", [13]) < NEAR
    picture = [{"role": "user", "content": [{"type": "image", "url": "cat.png"}]}]
    with pytest.raises(ow.UnsupportedError, match="image"):
        ow.LanguageModel(tmp_path).chat(picture)


def test_a_tied_matrix_that_is_stored_twice_is_loaded_once(tmp_path, device):
    tensors = tensors_of("llama")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, "f")
    with mock.patch("onnx_wgpu.language.checkpoint.graph.load") as load:
        ow.LanguageModel(write_checkpoint(tmp_path, "llama", tensors))
    assert len(load.call_args.args[0]) == 1 + 2 * 5


def test_a_token_takes_six_dispatches_a_layer(tmp_path, device):
    for bits in (None, 4):
        model = ow.LanguageModel(write_checkpoint(tmp_path, "llama"), quantize=bits)
        with mock.patch.object(device.executor, "run", wraps=device.executor.run) as run:
            logits_after(model, [5])
        variants = [each.variant for each in run.call_args_list[-2].args[0].dispatches]
        second = variants.index("attention-merge") + 4
        attention = ["attention-streamed", "attention-merge"]
        kinds = [variant.removesuffix("-dots") for variant in variants[second:]]
        assert kinds == ["matvec", *attention, *["matvec"] * 4]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("name", ["qwen2", "phi3", "gemma3"])
def test_weights_that_lie_on_the_codes_lose_nothing(tmp_path, baseline_device, name, bits):
    """This device has no packed dots, which would round what the weights multiply."""
    tensors = tensors_of(name, np.float32)
    for x in (x for x in tensors.values() if x.ndim == 2):
        x[:] = np.clip((x * 16).round(), -7, 7) / 16
        x[:, 3::32] = np.random.default_rng(0).choice([-0.5, 0.5], x[:, 3::32].shape)
    write_checkpoint(tmp_path, name, tensors)
    exact, quantized = (
        ow.LanguageModel(tmp_path, quantize=each, device=baseline_device) for each in (None, bits)
    )
    for length in (13, 14):
        assert error_of(*(logits_after(x, TOKENS[:length]) for x in (quantized, exact))) < NEAR


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
def test_each_weight_takes_its_nearest_code(tmp_path, any_device, bits, dtype, monkeypatch):
    monkeypatch.setattr(matrices, "PIECE_BYTES", 1500)
    weights = np.random.default_rng(0).normal(size=(37, 96)) * np.logspace(-30, 30, 37)[:, None]
    weights[5, :32] = 0
    weights, path = weights.astype(dtype), tmp_path / "data"
    path.write_bytes(pack(weights, own := as_dtype(weights.dtype)))
    whole = Stored(weights.shape, own, FileRange(path, 0, weights.nbytes, "weights"))
    matrix = matrices.Matrix.of([whole.rows(0, 10), whole.rows(10, 27)], bits)
    matrices.load([matrix], any_device)
    codes, scales = (x.array for x in matrix.constants)
    levels = unpack(codes.reshape(-1), RAW[bits], weights.size).astype("f").reshape(37, 3, 32)
    steps, middle = scales.astype(np.float64)[..., None], 1 << bits - 1
    blocks = weights.astype(np.float64).reshape(37, 3, 32)
    np.testing.assert_allclose(np.abs(steps[..., 0]) * middle, np.abs(blocks).max(-1), rtol=2**-8)
    nearest = np.clip(blocks / np.where(steps == 0, 1, steps) + middle, 0, 2 * middle - 1)
    assert np.abs(levels - nearest).max() <= 0.501


@pytest.mark.parametrize(("bits", "bound"), [(None, NEAR), (8, 0.1)])
def test_values_beyond_float16_do_not_overflow(tmp_path, bits, bound):
    """What one matrix gains, the next loses, so the logits stay the same."""
    tensors, huge = tensors_of("llama"), ml_dtypes.bfloat16(2.0**30)
    for key in tensors:
        if key.endswith(("v_proj.weight", "up_proj.weight", "k_proj.weight")):
            tensors[key] *= huge
        elif key.endswith(("o_proj.weight", "down_proj.weight", "q_proj.weight")):
            tensors[key] /= huge
    write_checkpoint(tmp_path, "llama", tensors)
    assert worst_error(tmp_path, "llama", [13, 14], quantize=bits) < bound


@pytest.mark.parametrize("bits", [None, 4])
def test_the_host_holds_only_a_piece_of_the_weights(tmp_path, bits, monkeypatch):
    monkeypatch.setattr(matrices, "PIECE_BYTES", 1 << 20)
    words = np.ones((1 << 18, WIDTH), np.float16)
    tensors = tensors_of("llama", np.float16) | {"model.embed_tokens.weight": words}
    write_checkpoint(tmp_path, "llama", tensors, vocab_size=len(words))
    ow.LanguageModel(tmp_path, quantize=bits)
    tracemalloc.start()
    ow.LanguageModel(tmp_path, quantize=bits)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < words.nbytes / 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_act": "xielu"}, "hidden_act = 'xielu' is not implemented"),
        ({"rope_scaling": {"rope_type": "proportional"}}, "rope_type = 'proportional' is not"),
        ({"rope_scaling": {"type": "yarn", "mscale": 2}}, "mscale = 2 is not implemented"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config is not"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is not"),
        ({"use_bidirectional_attention": True}, "use_bidirectional_attention is not"),
        ({"is_causal": False}, "is_causal is not"),
        ({"sliding_window": 8}, "sliding_window is not"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is not"),
        ({"layer_types": ["linear_attention"] * 2}, "'linear_attention' is not implemented"),
        ({"layer_types": ["full_attention"]}, "must list 2 layers"),
        ({"rope_scaling": {"type": "longrope"}}, "must have 8 numbers"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"hidden_size": "wide"}, "at hidden_size"),
        ({"num_hidden_layers": 10**9}, "at num_hidden_layers"),
        ({"num_hidden_layers": 3}, r"no tensor 'model\.layers\.2\."),
        ({"num_hidden_layers": 1}, r"the tensor 'model\.layers\.1\..* no place"),
        ({"intermediate_size": 32}, r"is \[96, 64\] .* needs \[32, 64\]"),
        ({"tie_word_embeddings": False}, r"no tensor 'lm_head\.weight'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_setting_is_followed_or_refused_by_name(tmp_path, settings, message):
    with pytest.raises(ow.Error, match=message):
        ow.LanguageModel(write_checkpoint(tmp_path, "llama", **settings))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "cut short, before the end of"),
        (lambda data: data[:100], "no safetensors file, or it is cut short"),
        (lambda data: b"", "no safetensors file"),
        (lambda data: data[:8] + b"?" + data[9:], "is not JSON"),
        (lambda data: data.replace(b'"BF16"', b'"U16" ', 1), "of type U16"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_names_its_fault(tmp_path, damage, message):
    path = write_checkpoint(tmp_path, "llama") / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ow.Error, match=message):
        ow.LanguageModel(tmp_path)


def test_a_shard_must_be_there_and_in_the_folder(tmp_path):
    write_checkpoint(tmp_path, "llama", shards=2)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(ow.InvalidArgumentError, match=r"cannot read .*model-1\.safetensors"):
        ow.LanguageModel(tmp_path)
    index = {"weight_map": {DOWN: "../model-0.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ow.InvalidArgumentError, match="outside its folder"):
        ow.LanguageModel(tmp_path)
