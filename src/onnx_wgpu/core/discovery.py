"""Finds the modules that register what they define, so that no list has to name them."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import walk_packages


def import_all(package: str, path: Iterable[str]) -> None:
    """Every module of a package and of its folders, in the order of their names."""
    for module in walk_packages(path, f"{package}."):
        import_module(module.name)
