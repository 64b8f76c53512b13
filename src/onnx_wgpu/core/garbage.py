"""Keeps Python's collector of cycles away from where a user waits."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def uncollected(work: Callable[[], T]) -> T:
    """For work that makes many objects and keeps most. Looking them over takes a sixth of a trace.

    This is no context manager, because Ctrl-C can end a Python `__exit__` before its first line.
    """
    if not gc.isenabled():
        return work()
    try:
        gc.disable()
        result = work()
        gc.collect(1)  # Or they would be looked over twice on their way to the oldest generation.
        return result
    finally:
        gc.enable()


def collect_now() -> None:
    """For an idle moment after the heap has grown. The full collection that this has made due takes
    0.1 s beside a language model, and would otherwise strike a later run."""
    if gc.isenabled():
        gc.collect()
