"""Finds a language model's file, in a folder or on the hub."""

import glob
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.config import builder_file

#: In order of preference. float32 comes before float16, which overflows in some models.
USUAL_FILES = (
    "model.onnx",
    "decoder_model_merged.onnx",
    "onnx/model_q4.onnx",
    "onnx/model_q4f16.onnx",
    "onnx/model.onnx",
    "onnx/decoder_model_merged.onnx",
)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UnsupportedError(f"this needs {name}: pip install 'onnx-wgpu[llm]'") from None


def is_language_model(source: str) -> bool:
    """Whether it is a folder with a model's config, or else looks like a name on the hub."""
    folder = Path(source)
    if folder.exists():
        return any((folder / name).is_file() for name in ("genai_config.json", "config.json"))
    return bool(_HUB_NAME.fullmatch(source)) and folder.suffix.lower() not in (".json", ".txt")


def find_model(source: str | os.PathLike[str], file: str | None) -> Path:
    if not isinstance(source, str | os.PathLike) or not isinstance(file, str | None):
        raise InvalidArgumentError("the source is a folder or a name on the hub, and file a name")
    folder = Path(source).expanduser()
    if folder.is_file() and file is None:
        return folder
    is_on_hub = not folder.is_dir() and isinstance(source, str) and _HUB_NAME.fullmatch(source)
    if is_on_hub:
        folder = _download(str(source), ["*.json", "*.jinja"])
    elif not folder.is_dir():
        raise InvalidArgumentError(f"there is no folder {source}")

    named = file or builder_file(folder)
    wanted = [named] if named else USUAL_FILES
    offered = _models_on_hub(str(source)) if is_on_hub else []
    for name in wanted:
        if name in offered:  # The weights may lie beside it, in model.onnx_data or the like.
            _download(str(source), [glob.escape(name) + "*"])
        if (folder / name).is_file():
            return folder / name
    present = [*folder.glob("*.onnx"), *folder.glob("*/*.onnx")]
    others = sorted(offered or (path.relative_to(folder).as_posix() for path in present))
    if not others:
        raise InvalidArgumentError(f"{source} has no .onnx file; it needs an ONNX export")
    raise InvalidArgumentError(
        f"{source} has no {wanted[0]}; name one of its files: {', '.join(others)}"
    )


def _models_on_hub(name: str) -> list[str]:
    hub = library("huggingface_hub")
    try:
        return [file for file in hub.list_repo_files(name) if file.endswith(".onnx")]
    except Exception:  # Offline, what was downloaded serves. The kind varies with the HTTP library.
        return []


def _download(name: str, patterns: list[str]) -> Path:
    hub = library("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        # The first line has only the status. How to get at a gated repository comes after it.
        is_gated = isinstance(error, library("huggingface_hub.errors").GatedRepoError)
        reason = " ".join(str(error).split()) if is_gated else str(error).strip().partition("\n")[0]
        raise InvalidArgumentError(
            f"{name} is no folder, and the hub did not give it: {reason}"
        ) from None
