"""Picks a language model among the files of a repository."""

import os
import re
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple, NoReturn

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.config import Config
from onnx_wgpu.language.files import TEMPLATE_FILES, TEXT_FILES, read_record
from onnx_wgpu.language.repository import HUB_NAME, Repository, local_path

#: In order of preference. float32 comes before float16, which overflows in some models.
_FORMS = "_q4", "_q4f16", ""
ONNX_FILES = (
    "model.onnx",
    "decoder_model_merged.onnx",
    *(f"onnx/{name}{form}.onnx" for form in _FORMS for name in ("model", "decoder_model_merged")),
)
DECODER_FILE = re.compile(r"(^|/)(decoder_model_merged|model)[^/]*$")
CHECKPOINT_FILES = "model.safetensors", "model.safetensors.index.json"
_BUILDERS = "genai_config.json"
_SMALL_FILES = _BUILDERS, "config.json", "generation_config.json", *TEXT_FILES
#: Among several whole folders, the words that speak for one, from the weightiest.
_PREFERRED = "int4", "webgpu", r"\bgpu", "cpu"


class Source(NamedTuple):
    """Only its small files have been fetched."""

    repository: Repository
    file: str
    #: The model that turns ids into what the decoder takes, if that is a file of its own.
    embedding: str | None

    @property
    def name(self) -> str:
        return self.repository.name if self.repository.is_on_hub else str(self.path)

    @property
    def path(self) -> Path:
        return (self.repository.folder / self.file).absolute()

    @property
    def is_checkpoint(self) -> bool:
        return _is_checkpoint(self.file)

    @property
    def onnx_files(self) -> dict[str, int]:
        """With their sizes."""
        models = filter(None, (self.file, self.embedding))
        return {name: n for x in models for name, n in self.repository.with_weights(x).items()}


def is_language_model(source: str) -> bool:
    """Whether it is a folder with a model's config, or else looks like a name on the hub."""
    folder = Path(source)
    if folder.is_dir():
        return (folder / "config.json").is_file() or bool(Repository(folder).ending_in(_BUILDERS))
    if folder.exists():
        return _is_checkpoint(source) or source.endswith(".gguf")
    return bool(HUB_NAME.fullmatch(source)) and folder.suffix.lower() not in (".json", ".txt")


def find_model(
    source: str | os.PathLike[str], file: str | None, *, wants_checkpoint: bool = False
) -> Source:
    if not isinstance(source, str | os.PathLike) or not isinstance(file, str | None):
        raise InvalidArgumentError("the source is a folder or a name on the hub, and file a name")
    if (path := local_path(source).absolute()).is_file() and file is None:
        source, file = path.parent.parent, f"{path.parent.name}/{path.name}".lstrip("/")
    repository = Repository(source)
    if file and file.endswith(".gguf"):
        _refuse_gguf(repository)
    home = _home(repository, file)
    repository.fetch(join(home, name) for name in (*_SMALL_FILES, *TEMPLATE_FILES.values()))
    config = Config()
    if join(home, _BUILDERS) in repository:
        config = read_record(repository.folder / home / _BUILDERS, Config)

    onnx_files = [config.file] if config.file else ONNX_FILES
    usual = (
        (*CHECKPOINT_FILES, *onnx_files) if wants_checkpoint else (*onnx_files, *CHECKPOINT_FILES)
    )
    wanted = [file] if file and file != home else [join(home, name) for name in usual]
    found = next((name for name in wanted if name in repository), None)
    if found is None:
        _refuse_missing(repository, wanted[0])
    embedding = join(home, config.embedding) if config.embedding else _embedding(repository, found)
    return Source(repository, found, embedding)


def _is_checkpoint(file: str) -> bool:
    return file.endswith((".safetensors", ".safetensors.index.json"))


def _home(repository: Repository, file: str | None) -> str:
    """The folder of the model's small files. `file` may name that."""
    if file is not None:
        near = file, dirname(file), dirname(dirname(file))
        has_config = (any(join(x, name) in repository for name in _SMALL_FILES[:2]) for x in near)
        return next((x for x, has in zip(near, has_config, strict=True) if has), "")
    if any(name in repository for name in (_BUILDERS, *ONNX_FILES, *CHECKPOINT_FILES)):
        return ""
    homes = map(dirname, repository.ending_in(_BUILDERS))
    return min(homes, key=lambda x: [not re.search(word, x) for word in _PREFERRED], default="")


def _embedding(repository: Repository, decoder: str) -> str | None:
    """The hub's layout has it beside the decoder, and best in the same form."""
    if match := re.fullmatch(r"decoder_model_merged(.*)\.onnx", basename(decoder)):
        names = (join(dirname(decoder), f"embed_tokens{form}.onnx") for form in (match[1], *_FORMS))
        return next((name for name in names if name in repository), None)
    return None


def _refuse_missing(repository: Repository, wanted: str) -> NoReturn:
    if others := [*repository.ending_in(".onnx"), *repository.ending_in(".safetensors")]:
        raise InvalidArgumentError(
            f"{repository.name} has no {wanted}; name one of its files: {', '.join(others)}"
        )
    if repository.ending_in(".gguf"):
        _refuse_gguf(repository)
    hint = ""
    if "pytorch_model.bin" in repository or "pytorch_model.bin.index.json" in repository:
        hint = "; transformers' `save_pretrained` writes its weights as those"
    raise InvalidArgumentError(f"{repository.name} has no .onnx file and no safetensors{hint}")


def _refuse_gguf(repository: Repository) -> NoReturn:
    example = repository.base_model() or "HuggingFaceTB/SmolLM2-135M-Instruct"
    raise UnsupportedError(
        "GGUF files are not read; name the checkpoint that this one was made from, as in "
        f"`onnx-wgpu chat {example} --quantize 4`"
    )
