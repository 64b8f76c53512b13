"""The Ray Data example on a local Ray with two actors, which stays on loopback."""

import json
import os
import pickle
import runpy
import shutil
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


def embedding_model(table):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return model


def identical_drivers(folder, count):
    ow.Device("llvmpipe")
    mapped = Path("/proc/self/maps").read_text().split()
    library = next(word for word in mapped if word.endswith("libvulkan_lvp.so"))
    for number in range(count):
        copy = shutil.copy(library, folder / f"lvp{number}.so")
        driver = {"library_path": str(copy), "api_version": "1.1.0"}
        manifest = {"file_format_version": "1.0.0", "ICD": driver}
        (folder / f"lvp{number}.json").write_text(json.dumps(manifest))
    return os.pathsep.join(str(folder / f"lvp{number}.json") for number in range(count))


@pytest.fixture(scope="module")
def ray():
    """With two GPUs, each of which is a copy of the software driver."""
    # Its sockets' paths must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as monkeypatch:
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even when
        # usage statistics are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On any system, this makes Ray take the loopback address, and not look for a route out.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        drivers = identical_drivers(Path(home), 2)
        for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
            monkeypatch.setenv(name, drivers)
        import ray

        ray.init(
            address="local",
            num_cpus=4,
            num_gpus=2,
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
    model = embedding_model(table)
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


def test_each_actor_opens_the_gpu_that_it_has_reserved(ray):
    example = runpy.run_path(str(EXAMPLE))
    assert list(map(example["share_of_a_gpu"], (1, 2, 3, 6))) == [1, 1, 0.5, 0.333]

    @ray.remote(num_gpus=1)
    class Telling(example["Embedder"]):
        def adapter(self):
            assert self.session._onnx_wgpu.device is ow.default_device()
            return os.environ["ONNX_WGPU_ADAPTER"], ow.default_device().executor.adapter.backend

    session = pickle.dumps(ow.InferenceSession(embedding_model(np.ones((9, 16), np.float32))))
    actors = [Telling.remote(session, None) for _ in range(2)]
    opened = ray.get([actor.adapter.remote() for actor in actors])
    assert sorted(opened) == [("0", "Vulkan"), ("1", "Vulkan")]
