"""Embeds each line of a text file on a Ray cluster, and writes the vectors as Parquet.

python ray_embeddings.py sentences.txt embeddings/ --actors 4 --gpus 1
"""

import argparse
from pathlib import Path

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_wgpu as ow

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    """The session arrives pickled, with its weights, and opens the worker's own device."""

    def __init__(self, session, tokenizer):
        self.session, self.tokenizer = session, tokenizer

    def __call__(self, batch):
        encoded = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([sentence.ids for sentence in encoded])
        mask = np.array([sentence.attention_mask for sentence in encoded])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        (hidden,) = self.session.run(None, feeds, on_device=True)
        pooled = ow.ops.matmul(mask[:, None].astype(np.float32), hidden)
        return {**batch, "embedding": ow.ops.lp_normalization(pooled).numpy()[:, 0]}


def embed(sentences, session, tokenizer, *, actors, gpus=0, batch_size=64):
    """A dataset with a `text` column gains an `embedding` column."""
    return sentences.map_batches(
        Embedder,
        fn_constructor_args=(session, tokenizer),
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_gpus=gpus,
        batch_size=batch_size,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--gpus", type=float, default=0, help="GPUs that Ray reserves per actor")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    session = ow.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    sentences = ray.data.read_text(str(options.sentences.resolve()))
    embedded = embed(sentences, session, tokenizer, actors=options.actors, gpus=options.gpus)
    embedded.write_parquet(str(options.output.resolve()))


if __name__ == "__main__":
    main()
