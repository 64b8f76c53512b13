"""The Ray Data example on a local Ray with two actors, which stays on loopback."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import onnx_wgpu as ow

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_embeddings.py"
WORDS = {f"w{number}": number for number in range(50)}
MODEL = """<ir_version: 10, opset_import: ["": 18]>
embed (int64[B, S] input_ids, int64[B, S] attention_mask, int64[B, S] token_type_ids)
    => (float[B, S, 16] hidden) { hidden = Gather(table, input_ids) }"""


@pytest.fixture
def ray(monkeypatch):
    # Its sockets' paths must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even when
        # usage statistics are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On any system, this makes Ray take the loopback address, and not look for a route out.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        ray.init(
            address="local",
            num_cpus=4,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=200 << 20,
            _temp_dir=home,
        )
        yield ray
        ray.shutdown()


def test_two_actors_embed_every_sentence(ray):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((len(WORDS), 16), np.float32)
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    tokenizer = Tokenizer(models.WordLevel(WORDS, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding()
    texts = [" ".join(rng.choice(list(WORDS), rng.integers(1, 9))) for _ in range(96)]

    embed = runpy.run_path(str(EXAMPLE))["embed"]
    sentences = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=12)
    rows = embed(
        sentences, ow.InferenceSession(model), tokenizer, actors=2, batch_size=8
    ).take_all()

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert sorted(row["text"] for row in rows) == sorted(texts)
    for row in rows:
        total = table[[WORDS[word] for word in row["text"].split()]].sum(axis=0)
        np.testing.assert_allclose(row["embedding"], total / np.linalg.norm(total), atol=1e-5)
