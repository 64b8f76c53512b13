"""Which of a repository's files are picked and downloaded, and what is said where none will do."""

import fnmatch
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError
from tiny_checkpoints import write_checkpoint
from tiny_decoders import write_folder
from tiny_hybrids import write_hybrid

import onnx_wgpu as ow
from onnx_wgpu.gpu.memory import Memory, OutOfMemory
from onnx_wgpu.language import fitting

NAME, GB = "maker/model", 10**9


class Hub:
    """One repository, which is a folder. `sizes` stand in for those of its files."""

    def __init__(self, folder):
        self.remote, self.local, self.sizes = folder / "remote", folder / "local", {}
        self.remote.mkdir()

    def touch(self, *names):
        for name in names:
            (self.remote / name).parent.mkdir(parents=True, exist_ok=True)
            (self.remote / name).touch()

    def list_repo_tree(self, name, recursive):
        sizes = {x: (self.remote / x).stat().st_size for x in names_in(self.remote)} | self.sizes
        return [SimpleNamespace(path=path, size=size) for path, size in sizes.items()]

    def snapshot_download(self, name, allow_patterns):
        if name != NAME:
            raise FileNotFoundError("404 Client Error\nand much advice")
        for own in names_in(self.remote):
            if any(fnmatch.fnmatch(own, pattern) for pattern in allow_patterns):
                (self.local / own).parent.mkdir(exist_ok=True, parents=True)
                shutil.copy(self.remote / own, self.local / own)
        return str(self.local)

    @property
    def models(self):
        """The large files that were downloaded."""
        return {x for x in names_in(self.local) if not x.endswith((".json", ".jinja"))}


def names_in(folder):
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    own = Hub(tmp_path)
    for function in ("list_repo_tree", "snapshot_download"):
        monkeypatch.setattr(huggingface_hub, function, getattr(own, function))
    return own


def answer(source, **options):
    hello = [{"role": "user", "content": "Hello"}]
    return "".join(ow.LanguageModel(source, **options).chat(hello, max_tokens=4))


def test_the_hub_gives_only_the_file_that_is_used(hub, monkeypatch):
    write_folder(hub.remote, "hub")
    hub.touch("model.safetensors", "onnx/model.onnx", "onnx/model_q4.onnx_data", "runs/log.json")
    assert answer(NAME) == answer(hub.remote)
    with pytest.raises(ow.InvalidArgumentError, match=r"files: onnx/model\.onnx, onnx/model_q4"):
        ow.LanguageModel(NAME, file="onnx/other.onnx")
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", mock.Mock(side_effect=ConnectionError))
    assert answer(NAME) == answer(hub.remote)
    assert hub.models == {"onnx/model_q4.onnx", "onnx/model_q4.onnx_data"}
    assert not (hub.local / "runs").exists()
    with pytest.raises(ow.InvalidArgumentError, match=r"no folder, and the hub .* Client Error$"):
        ow.LanguageModel("maker/other")


def test_an_embedding_comes_in_the_form_of_its_decoder(hub):
    write_hybrid(hub.remote, "borrowed", "hub")
    others = "decoder_model_merged", "embed_tokens", "embed_tokens_q4f16", "vision_encoder_q4"
    hub.touch(*(f"onnx/{name}.onnx" for name in others))
    assert answer(NAME) == answer(hub.remote / "onnx/decoder_model_merged_q4.onnx")
    assert hub.models == {"onnx/decoder_model_merged_q4.onnx", "onnx/embed_tokens_q4.onnx"}


def test_of_whole_folders_the_quantized_one_for_a_gpu_is_taken(hub):
    write_folder(hub.remote / "gpu/gpu-int4-rtn", "builder")
    write_folder(hub.remote / "cpu_and_mobile/cpu-int4", "builder")
    hub.touch("config.json", "cuda/cuda-fp16/genai_config.json", "cuda/cuda-fp16/model.onnx")
    assert answer(NAME) == answer(hub.remote)
    assert hub.models == {"gpu/gpu-int4-rtn/model.onnx"}
    for file in ("cpu_and_mobile/cpu-int4", "cpu_and_mobile/cpu-int4/model.onnx"):
        assert answer(NAME, file=file) == answer(hub.remote)
    assert hub.models == {"gpu/gpu-int4-rtn/model.onnx", "cpu_and_mobile/cpu-int4/model.onnx"}


def test_a_checkpoint_is_taken_where_it_is_alone_or_asked_for(hub):
    write_checkpoint(hub.remote, "llama", shards=2)
    hub.touch("consolidated.safetensors", "pytorch_model.bin", "onnx/model_q4.onnx")
    assert answer(NAME, quantize=8) == answer(hub.remote, quantize=8)
    assert answer(NAME, file="model.safetensors.index.json")
    assert hub.models == {"model-0.safetensors", "model-1.safetensors"}


def test_quantize_is_for_checkpoints(written):
    with pytest.raises(ow.InvalidArgumentError, match="quantize is for checkpoints"):
        ow.LanguageModel(written("builder")[1], quantize=4)
    for bits in (0, 2, True, "4", 4.0):
        with pytest.raises(ow.InvalidArgumentError, match="must be None, 8 or 4"):
            ow.LanguageModel(written("builder")[1], quantize=bits)


@pytest.mark.parametrize(
    ("family", "command"),
    [
        ("lfm2", "onnxruntime_genai.models.builder -m maker/model -o FOLDER .* hf_token=false"),
        ("qwen3_moe", "mobius build --model maker/model"),
        ("gpt2", "optimum-cli export onnx -m maker/model"),
    ],
)
def test_another_family_gets_a_command_and_no_download(hub, family, command):
    (hub.remote / "config.json").write_text(json.dumps({"model_type": family}))
    hub.touch("model.safetensors")
    with pytest.raises(ow.UnsupportedError, match=command):
        ow.LanguageModel(NAME)
    assert not hub.models


def test_gguf_gets_the_name_of_its_checkpoint(hub, monkeypatch):
    hub.touch("model-Q4_0.gguf")
    card = SimpleNamespace(card_data=SimpleNamespace(base_model=["maker/base"]))
    monkeypatch.setattr(huggingface_hub, "model_info", lambda name: card)
    with pytest.raises(ow.UnsupportedError, match="onnx-wgpu chat maker/base --quantize 4"):
        ow.LanguageModel(NAME)
    for source in (hub.remote, hub.remote / "model-Q4_0.gguf"):
        with pytest.raises(ow.UnsupportedError, match="GGUF files are not read"):
            ow.LanguageModel(source)


@pytest.fixture
def small_gpu(monkeypatch):
    """Its driver gives 1.5 GiB beyond what small tensors take."""
    create, large = Memory._create, []

    def limited(memory, size):
        large.append(size >= 1 << 27 and size)
        if sum(large) > 3 << 29:
            large.clear()
            raise OutOfMemory("out of GPU memory")
        return create(memory, 256 if large[-1] else size)

    monkeypatch.setattr(Memory, "_create", limited)


@pytest.mark.usefixtures("small_gpu")
def test_a_model_that_is_too_large_says_what_would_fit_before_its_download(hub):
    config = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192}
    (hub.remote / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 24}))
    hub.touch("model.safetensors")
    with pytest.raises(
        ow.DeviceError, match=r"3\.5 GB of .* for 1\.3 GB; .* quantize=4 \(1\.0 GB\)$"
    ):
        ow.LanguageModel(NAME)

    write_folder(hub.remote, "hub")
    hub.sizes = {"onnx/model_q4.onnx_data": 2 * GB, "onnx/model_q4f16.onnx": GB}
    with pytest.raises(ow.DeviceError, match=r"fit is file='onnx/model_q4f16\.onnx' \(1\.0 GB\)$"):
        ow.LanguageModel(NAME)
    hub.sizes["onnx/model_q4f16.onnx"] *= 2
    with pytest.raises(ow.DeviceError, match=r"up to 2\.4 billion weights in 4 bits"):
        ow.LanguageModel(NAME)
    assert not hub.models


def test_a_model_that_fits_leaves_no_memory_held(device):
    before = device.executor.memory.allocated_bytes
    fitting.check_fits(NAME, fitting.LEAST_BYTES, {}, device)
    assert device.executor.memory.allocated_bytes == before


def test_a_gated_repository_says_to_log_in(monkeypatch):
    message = "401 Client Error.\n\nCannot access gated repo.\nPlease log in."
    error = GatedRepoError(message, response=mock.MagicMock())
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock.Mock(side_effect=error))
    with pytest.raises(ow.InvalidArgumentError, match=r"gated repo\. Please log in\.$"):
        ow.LanguageModel("maker/model")
