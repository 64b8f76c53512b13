"""Continues a text, greedily. The key-value cache never leaves the GPU.

python export_models.py models
python generate_text.py models/distilgpt2.onnx "The capital of France is"
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_wgpu as ow

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model")
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=20)
options = parser.parse_args()

tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
session = ow.InferenceSession(options.model)
cache = {
    arg.name: np.zeros((1, arg.shape[1], 0, arg.shape[3]), np.float32)
    for arg in session.get_inputs()
    if arg.name.startswith("past.")
}

tokens, cached = tokenizer.encode(options.prompt or "<|endoftext|>").ids, 0
for _ in range(options.tokens):
    feeds = {
        "input_ids": [tokens[cached:]],
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(cached, len(tokens))[None],
    }
    logits, *present = session.run(None, feeds | cache, on_device=True)
    cache, cached = dict(zip(cache, present, strict=True)), len(tokens)
    tokens.append(int(ow.ops.arg_max(logits, axis=-1, keepdims=False).numpy()[0, -1]))
print(tokenizer.decode(tokens))
