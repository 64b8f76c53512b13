"""Embeds each line of a text file on a Ray cluster, and writes the vectors as Parquet.

python ray_embeddings.py sentences.txt embeddings/ --actors 4
"""

import argparse
import math
import os
import pickle
from pathlib import Path

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_wgpu as ow

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    """The session arrives pickled, with its weights, and opens on the GPU that Ray reserved."""

    def __init__(self, pickled_session, tokenizer):
        # Ray hides the other GPUs from CUDA alone. Vulkan still lists them all.
        if reserved := ray.get_gpu_ids():
            os.environ["ONNX_WGPU_ADAPTER"] = str(reserved[0])
        self.session, self.tokenizer = pickle.loads(pickled_session), tokenizer

    def __call__(self, batch):
        encoded = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([sentence.ids for sentence in encoded])
        mask = np.array([sentence.attention_mask for sentence in encoded])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        (hidden,) = self.session.run(None, feeds, on_device=True)
        pooled = ow.ops.matmul(mask[:, None].astype(np.float32), hidden)
        return {**batch, "embedding": ow.ops.lp_normalization(pooled).numpy()[:, 0]}


def share_of_a_gpu(actors):
    """A whole one if there are enough. None at all if Ray knows of none, as on a Mac."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    return 1000 // math.ceil(actors / gpus) / 1000 if gpus else 0


def embed(sentences, session, tokenizer, *, actors, gpus=None, batch_size=64):
    """A dataset with a `text` column gains an `embedding` column."""
    if gpus is None:
        gpus = share_of_a_gpu(actors)
    return sentences.map_batches(
        Embedder,
        fn_constructor_args=(pickle.dumps(session), tokenizer),
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_gpus=gpus,
        batch_size=batch_size,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--gpus", type=float, help="the share of a GPU that each actor reserves")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    session = ow.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    ray.init()
    sentences = ray.data.read_text(str(options.sentences.resolve()))
    embedded = embed(sentences, session, tokenizer, actors=options.actors, gpus=options.gpus)
    embedded.write_parquet(str(options.output.resolve()))


if __name__ == "__main__":
    main()
