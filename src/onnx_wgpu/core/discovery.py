"""Imports the modules that register what they define: all of ours, or a user's plugin."""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from pkgutil import walk_packages
from traceback import extract_tb

from onnx_wgpu.core.errors import Error, InvalidArgumentError


def import_all(package: str, path: Iterable[str]) -> None:
    """Every module of a package and of its folders, in the order of their names."""
    for module in walk_packages(path, f"{package}."):
        import_module(module.name)


def import_plugin(name: str, start: str = ".") -> None:
    """A file or a module, which declares users' operators. The search begins in `start`."""
    path = Path(start, name).resolve()
    is_file = path.suffix == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise InvalidArgumentError(f"there is no plugin {name}")
    if (folder := str(path.parent if is_file else Path(start).resolve())) not in sys.path:
        sys.path.append(folder)
    try:
        _import_file(path) if is_file else import_module(name)
    except Exception as error:
        frames = [x for x in extract_tb(error.__traceback__) if x.name == "<module>"]
        place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        problem = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise InvalidArgumentError(f"the plugin {name} failed{place}: {problem}") from error


def _import_file(path: Path) -> None:
    """Under its own name if that leads to it, so that importing it again does nothing."""
    found = path.stem.isidentifier() and find_spec(path.stem)
    if found and found.origin and Path(found.origin).resolve() == path:
        import_module(path.stem)
        return
    name = f"onnx_wgpu_plugin_{len(sys.modules)}"
    spec = spec_from_loader(name, loader := SourceFileLoader(name, str(path)))
    assert spec
    sys.modules[name] = module_from_spec(spec)
    loader.exec_module(sys.modules[name])
