"""PyTorch as a contestant: the same architectures with random weights, from NumPy to NumPy.

float32 runs eagerly, with TF32 off. float16 runs in a CUDA graph, the fastest that a user could
pick. A capture cannot read a mask back, so the layers are called without one.
"""

from functools import lru_cache, partial

import numpy as np

from onnx_wgpu.bench.timing import median_milliseconds


def _minilm(transformers):
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = transformers.BertModel(config, add_pooling_layer=False)

    def unmasked(input_ids, token_type_ids, attention_mask):
        return model.encoder(model.embeddings(input_ids, token_type_ids))[0]

    return model, unmasked


def _resnet50(transformers):
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return model, lambda pixel_values: model(pixel_values)[0]


def _whisper_encoder(transformers):
    model = transformers.WhisperModel(transformers.WhisperConfig()).encoder  # The tiny one.
    return model, lambda input_features: model(input_features)[0]


def _decoder(sizes, transformers):
    config = transformers.LlamaConfig(
        num_hidden_layers=sizes.layers,
        hidden_size=sizes.width,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.key_heads,
        intermediate_size=sizes.inner,
        vocab_size=sizes.vocabulary,
    )
    model = transformers.LlamaForCausalLM(config)

    def next_token(ids, positions):
        x = model.model.embed_tokens(ids)
        angles = model.model.rotary_emb(x, positions)
        for layer in model.model.layers:
            x = layer(x, position_embeddings=angles)
        return model.lm_head(model.model.norm(x[:, -1])).argmax(-1)

    return model, next_token


MODELS = {"minilm": _minilm, "resnet50": _resnet50, "whisper-encoder": _whisper_encoder}


@lru_cache(maxsize=1)
def _built(build, dtype, device):
    import torch
    import transformers

    with torch.device(device):
        model, forward = build(transformers)
    return model.to(dtype).eval(), forward


def best_device(*, benchmark):
    """Turns TF32 off too. With `benchmark`, cuDNN tries its kernels for each convolution."""
    import torch

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, benchmark
    return "cuda" if torch.cuda.is_available() else "cpu"


def in_a_graph(forward, feeds, device):
    """A call that copies the feeds in and the result out. On the CPU it runs without a graph."""
    import torch

    from onnx_wgpu.bench.peers.pytorch import captured

    given = {name: torch.from_numpy(array) for name, array in feeds.items()}
    kept = {name: x.to(device, copy=True) for name, x in given.items()}
    compute = partial(forward, **kept)
    if device == "cuda":
        graph, output = captured(compute, warm_up=compute)

    def call():
        for name, x in given.items():
            kept[name].copy_(x)
        if device != "cuda":
            return compute().numpy()
        graph.replay()
        return output.cpu().numpy()

    return call


def _milliseconds(build, feeds, seconds, is_half, device):
    import torch

    best_device(benchmark=is_half)
    model, forward = _built(build, torch.float16 if is_half else torch.float32, device)

    def eager():
        tensors = {name: torch.from_numpy(array).to(device) for name, array in feeds.items()}
        return model(**tensors)[0].cpu().numpy()

    def in_halves(**given):
        result = forward(**{n: x.half() if x.is_floating_point() else x for n, x in given.items()})
        return result.float() if result.is_floating_point() else result

    with torch.inference_mode():
        call = in_a_graph(in_halves, feeds, device) if is_half else eager
        call()
        return median_milliseconds(call, seconds)


def model_milliseconds(workload, seconds, device="cuda"):
    """None without CUDA, or for a model that is not written down here."""
    import torch

    name = workload.model.removesuffix("-float16")
    if name not in MODELS or (device == "cuda" and not torch.cuda.is_available()):
        return None
    return _milliseconds(MODELS[name], workload.feeds(), seconds, name != workload.model, device)


def prompt_speed(sizes, prompt, device="cuda"):
    """Tokens a second, with weights of float16 and no cache to fill."""
    feeds = {"ids": np.int64([prompt]), "positions": np.arange(len(prompt))[None]}
    return 1e3 * len(prompt) / _milliseconds(partial(_decoder, sizes), feeds, 0.3, True, device)
