"""Every Python under `onnx-wgpu exec` imports this as it starts, since its folder is on the path.

It patches ONNX Runtime once that is imported, and hands itself on to further processes. A Python as
old as 3.8 may run it, with or without this package, and most never need it: so it imports little.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

#: Holds "on", and "fallback" and "precision=..." if they were given. Empty turns the patch off.
VARIABLE = "ONNX_WGPU_EXEC"
#: Lines: the folder from which the plugins are found, and then each of them.
PLUGINS = "ONNX_WGPU_EXEC_PLUGINS"
FOLDER = os.path.dirname(os.path.abspath(__file__))


def handed_on(environment: Mapping[Any, Any], settings: Mapping[str, str]) -> dict[str, str]:
    """A child's environment, with what it lacks of our settings, and with this folder."""
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    paths = own["PYTHONPATH"].split(os.pathsep) if own.get("PYTHONPATH") else []
    path = os.pathsep.join([FOLDER, *(each for each in paths if each != FOLDER)])
    return {**settings, **own, "PYTHONPATH": path}


class _AfterImport:
    """A finder that finds nothing itself, but has a module's action follow its import."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._action)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Callable[[Any], None]) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)


def _install(settings: Mapping[str, str]) -> None:
    options = dict(word.partition("=")[::2] for word in settings[VARIABLE].split())

    def patch(_: Any) -> None:
        try:
            from onnx_wgpu import patch_onnxruntime
            from onnx_wgpu.core.discovery import import_plugin
        except ImportError as error:
            problem = f"onnx-wgpu cannot be imported by {sys.executable} ({error})"
            if "fallback" not in options:
                raise SystemExit(f"{problem}; install it there, or use --fallback") from None
            print(f"{problem}, so that leaves its models to ONNX Runtime", file=sys.stderr)
        else:
            patch_onnxruntime("fallback" in options, precision=options.get("precision"))
            folder, *plugins = settings.get(PLUGINS, "").split("\n")
            for plugin in plugins:
                import_plugin(plugin, folder)

    def hand_on(owner: Any, name: str, position: int) -> None:
        """Programs give their children environments of their own."""
        original = getattr(owner, name)

        def start(*arguments: Any, **keywords: Any) -> Any:
            is_named = len(arguments) <= position
            given = keywords.get("env") if is_named else arguments[position]
            own = handed_on(os.environ if given is None else given, settings)
            if given is None and own == os.environ:
                pass  # It inherits what C has set, too.
            elif is_named:
                keywords["env"] = own
            else:
                arguments = (*arguments[:position], own, *arguments[position + 1 :])
            return original(*arguments, **keywords)

        start.__wrapped__ = original  # type: ignore[attr-defined]
        setattr(owner, name, start)

    for name in {"execve", "posix_spawn", "posix_spawnp"} & set(vars(os)):
        hand_on(os, name, 2)
    actions: dict[str, Callable[[Any], None]] = {
        "onnxruntime": patch,
        "subprocess": lambda module: hand_on(module.Popen, "__init__", 11),
    }
    for name, action in actions.items():
        if name in sys.modules:
            action(sys.modules[name])
        else:
            sys.meta_path.insert(0, _AfterImport(name, action))


def _import_the_one_that_this_hides() -> None:
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != FOLDER]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if os.environ.get(VARIABLE):
        # A program may withhold its environment from a child because of such a key.
        ours = {name for name in os.environ if name.startswith("ONNX_WGPU_")} - {
            "ONNX_WGPU_API_KEY"
        }
        _install({name: os.environ[name] for name in ours})
    _import_the_one_that_this_hides()
