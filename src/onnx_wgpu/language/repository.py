"""A model's files, in a folder or on the hub."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
#: Microsoft's repositories keep whole models up to this many folders down.
MAX_DEPTH = 3


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UnsupportedError(f"this needs {name}: pip install 'onnx-wgpu[llm]'") from None


def local_path(source: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` would raise RuntimeError for a user who does not exist."""
    return Path(os.path.expanduser(source))


class Repository:
    """Its files go by their paths within it, with slashes."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name, self.folder = os.fspath(source), local_path(source)
        self.is_on_hub = not self.folder.is_dir()
        #: Of the hub's files.
        self._sizes: dict[str, int] | None = None
        if self.is_on_hub and not (isinstance(source, str) and HUB_NAME.fullmatch(source)):
            raise InvalidArgumentError(f"there is no folder {source}")
        if self.is_on_hub:
            self.folder = self._download(["config.json", "genai_config.json"])
            hub = library("huggingface_hub")
            # Offline, what was downloaded serves. The kind of error varies with the HTTP library.
            with suppress(Exception):
                entries = hub.list_repo_tree(self.name, recursive=True)
                self._sizes = {x.path: x.size for x in entries if hasattr(x, "size")}

    def __contains__(self, name: str) -> bool:
        return name in (self._sizes or ()) or (self.folder / name).is_file()

    def ending_in(self, ending: str) -> list[str]:
        if self._sizes is not None:
            return sorted(name for name in self._sizes if name.endswith(ending))
        patterns = ("*/" * depth + f"*{ending}" for depth in range(MAX_DEPTH + 1))
        paths = (path for pattern in patterns for path in self.folder.glob(pattern))
        return sorted(path.relative_to(self.folder).as_posix() for path in paths)

    def with_weights(self, model: str) -> dict[str, int]:
        """The sizes of an .onnx file, and of those named after it, such as model.onnx_data."""
        if self._sizes is not None:
            return {name: size for name, size in self._sizes.items() if name.startswith(model)}
        path = self.folder / model
        found = filter(Path.is_file, path.parent.glob(glob.escape(path.name) + "*"))
        return {model + x.name.removeprefix(path.name): x.stat().st_size for x in found}

    def fetch(self, names: Iterable[str]) -> None:
        """Those that it lacks are passed over."""
        if wanted := [glob.escape(name) for name in names if name in (self._sizes or ())]:
            self.folder = self._download(wanted)

    def base_model(self) -> str | None:
        """What its card says that it was made from."""
        if self.is_on_hub:
            with suppress(Exception):  # It may have no card, or one that does not say.
                base = library("huggingface_hub").model_info(self.name).card_data.base_model
                name = base if isinstance(base, str) else base[0]
                return name if HUB_NAME.fullmatch(name) else None
        return None

    def _download(self, patterns: list[str]) -> Path:
        hub = library("huggingface_hub")
        try:
            return Path(hub.snapshot_download(self.name, allow_patterns=patterns))
        except (OSError, ValueError) as error:
            # The first line has only the status. How to get at a gated repository comes after it.
            is_gated = isinstance(error, library("huggingface_hub.errors").GatedRepoError)
            text = str(error).strip()
            reason = " ".join(text.split()) if is_gated else text.partition("\n")[0]
            raise InvalidArgumentError(
                f"{self.name} is no folder, and the hub did not give it: {reason}"
            ) from None
