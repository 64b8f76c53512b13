"""Telling apart the ways in which a device stops working."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.gpu import webgpu

_opened_in: int | None = None


def refuse_after_fork() -> None:
    """A driver that was loaded before a fork hangs in the child."""
    global _opened_in
    _opened_in = _opened_in or os.getpid()
    if _opened_in != os.getpid():
        raise DeviceError(
            "the GPU cannot be used after fork; start processes with the 'spawn' method"
        )


def is_after_fork() -> bool:
    return _opened_in not in (None, os.getpid())


def in_forked_children(action: Callable[[], object]) -> None:
    """A child must not enter the driver even to free something: it would wait for threads that it
    lacks, or free what the parent still uses."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _skip_the_drivers_exit_handlers() -> None:
    """NVIDIA's waits for its threads. Handlers run last to first, after Python has finalized, so
    these two flush C's streams and end the child before the parent's handlers have their turn."""
    libc = ctypes.CDLL(None)
    if _opened_in and hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)  # It gets the status as its first argument.
        libc["__cxa_atexit"](libc.fflush, None, None)


in_forked_children(_skip_the_drivers_exit_handlers)


def cause(error: BaseException) -> str:
    """The line of the engine's message that says what is wrong. The others only name the call."""
    lines = [line.strip() for line in str(error).strip().splitlines()]
    return next((x for x in lines[::-1] if x and not x.startswith(("- While", "at "))), "")


@contextmanager
def as_device_error(message: str) -> Iterator[None]:
    """Around the start of an engine, which can fail in any way, and then be passed over."""
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        raise DeviceError(f"{message} ({type(error).__name__}: {error})") from error


@contextmanager
def survivable(kind: type[DeviceError], message: str) -> Iterator[None]:
    """Around a call whose failure leaves the device working. A lost device passes through."""
    try:
        yield
    except webgpu.GPUError as error:
        if "is lost" in str(error):
            raise
        raise kind(f"{message} ({' '.join(str(error).split())})") from None
