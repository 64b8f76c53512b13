"""Ranks sentences by how close they are in meaning to the first one.

python sentence_similarity.py [--int8] "A query" "A sentence" "Another sentence"
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_wgpu as ow

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("query")
parser.add_argument("sentences", nargs="+")
parser.add_argument("--int8", action="store_true", help="use the quantized model")
options = parser.parse_args()

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
encoded = tokenizer.encode_batch([options.query, *options.sentences])
ids = np.array([sentence.ids for sentence in encoded])
mask = np.array([sentence.attention_mask for sentence in encoded])

file = "onnx/model_quantized.onnx" if options.int8 else "onnx/model.onnx"
session = ow.InferenceSession(hf_hub_download(REPOSITORY, file))
(hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})

embeddings = (hidden * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
scores = embeddings[1:] @ embeddings[0]
for number in np.argsort(-scores):
    print(f"{scores[number]:5.2f}  {options.sentences[number]}")
