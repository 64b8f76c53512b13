"""`exec`."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from onnx_wgpu.cli.selection import Plugins, Precision
from onnx_wgpu.cli.startup.sitecustomize import PLUGINS, VARIABLE, handed_on
from onnx_wgpu.core.errors import InvalidArgumentError

#: All that follows the program's name is the program's.
SETTINGS = {"allow_interspersed_args": False}


def execute(
    program: Annotated[
        str, typer.Argument(help="A Python script or a command; after -m a module; after -c code.")
    ],
    arguments: Annotated[list[str] | None, typer.Argument(help="For the program.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="The program is a module.")] = False,
    is_code: Annotated[bool, typer.Option("-c", help="The program is Python code.")] = False,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Leave unsupported models to ONNX Runtime.")
    ] = False,
    precision: Precision = None,
    plugins: Plugins = None,
) -> None:
    """Run a Python program, and all that it starts, with its ONNX Runtime sessions on the GPU."""
    if is_module and is_code:
        raise InvalidArgumentError("give -m or -c, not both")
    if precision is not None:
        from onnx_wgpu.operators.linalg.precision import check_precision

        check_precision(precision)
    if is_code:
        command = [sys.executable, "-c", program]
    else:
        command = _module(program) if is_module else _script_or_command(program)
    words = ["on", *["fallback"] * fallback, *[f"precision={precision}"] * bool(precision)]
    settings = {VARIABLE: " ".join(words)}
    if plugins:  # They are found from here, though a child may work in another folder.
        settings[PLUGINS] = "\n".join([os.getcwd(), *plugins])
    environment = handed_on({**os.environ, **settings}, {})
    _become([*command, *(arguments or ())], environment)


def _module(name: str) -> list[str]:
    top = name.partition(".")[0]
    if not top or not (find_spec(top) or PathFinder.find_spec(top, [os.getcwd()])):
        raise InvalidArgumentError(f"there is no module {name}")
    return [sys.executable, "-m", name]


def _script_or_command(name: str) -> list[str]:
    """A folder here may have a command's name, as a project's often does."""
    path = Path(name)
    if (path / "__main__.py").exists() or (
        path.exists() and not path.is_dir() and not _is_command(path)
    ):
        return [sys.executable, "--", name]
    # Its environment need not be active.
    found = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if not found:
        raise InvalidArgumentError(f"there is no script or command {name}; for a module, use -m")
    return [found]


def _is_command(path: Path) -> bool:
    """Rather than a script for this Python."""
    if sys.platform == "win32":
        return path.suffix.lower() in (".exe", ".bat", ".cmd")
    if path.suffix in (".py", ".pyc", ".pyz") or not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:
        line = file.readline(256)
    return b"python" not in line if line.startswith(b"#!") else b"\0" in line


def _become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """So the signals and the exit code are the program's."""
    if sys.platform != "win32":
        for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores them, and a shell would inherit that.
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        os.execve(command[0], command, environment)
    else:
        # Windows cannot replace a process. Its console sends Ctrl-C to both, and a job ends the
        # program if this is killed.
        signal.signal(signal.SIGINT, lambda *_: None)
        kernel, limits = ctypes.windll.kernel32, (ctypes.c_uint32 * 36)()
        limits[4] = 0x3000  # KILL_ON_JOB_CLOSE and SILENT_BREAKAWAY_OK, as in Python's launcher.
        job = kernel.CreateJobObjectW(None, None)
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        process = subprocess.Popen(command, env=environment)
        kernel.AssignProcessToJobObject(job, process._handle)
        sys.exit(ctypes.c_int32(process.wait()).value)
