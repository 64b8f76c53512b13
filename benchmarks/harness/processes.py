"""Starts the contestants' processes, and notes their failures."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import cold_start, contestants


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def attempt(row, process, function, *arguments):
    try:
        return process.submit(function, *arguments).result()
    except (Exception, SystemExit) as error:
        note_failure(row, function, error)
        return None


def note_failure(row, function, error):
    row["error"] = f"{function.__name__}: {type(error).__name__}: {str(error)[:300]}"


def cold_starts(name, model, workload, threads, count):
    """The seconds to the first result, with imports, of some processes that share their caches."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(feeds := Path(folder, "feeds.npz"), **workload.feeds())
        command = [sys.executable, "-m", cold_start.__name__, name, model, str(threads), feeds]
        caches = dict.fromkeys(contestants.CACHES, folder)
        run = partial(subprocess.run, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
        return [float(run(command).stdout.split()[-1]) for _ in range(count)]


def hold_cuda_context():
    """Without one, NVIDIA's driver slows the GPU under a light Vulkan load."""
    with suppress(OSError):
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        return cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return False


def started(stack, names, caches, imports=()):
    """A process for each name, with its imports done. Those take long, so they run side by side."""
    processes = [stack.enter_context(new_process()) for _ in names]
    versions = []
    for name, process in zip(names, processes, strict=True):
        (caches / name).mkdir(exist_ok=True)
        versions.append(process.submit(contestants.start, name, caches / name, imports))
    return processes, [None if version.exception() else version.result() for version in versions]
