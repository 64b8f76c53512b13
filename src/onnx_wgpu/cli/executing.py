"""`exec`."""

import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from onnx_wgpu.cli.selection import Precision
from onnx_wgpu.core.errors import InvalidArgumentError

#: All that follows the program's name is the program's.
SETTINGS = {"allow_interspersed_args": False}
Program = Callable[[], object]


def execute(
    program: Annotated[str, typer.Argument(help="A Python script; or after -m, a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="For the program.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="The program is a module.")] = False,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Leave unsupported models to ONNX Runtime.")
    ] = False,
    precision: Precision = None,
) -> None:
    """Run a Python program with its ONNX Runtime sessions on the GPU."""
    from onnx_wgpu.graph.session.patch import patch_onnxruntime

    if not is_module and not Path(program).exists():
        raise InvalidArgumentError(f"there is no script {program}; for a module, use -m")
    patch_onnxruntime(fallback, precision=precision)
    # As Python itself would set them.
    sys.argv = [program, *(arguments or ())]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else str(Path(program).resolve().parent)
    if not is_module:
        raise Handover(partial(runpy.run_path, os.path.abspath(program), run_name="__main__"))
    if not program or program.startswith(".") or not find_spec(program.partition(".")[0]):
        raise InvalidArgumentError(f"there is no module {program}")
    raise Handover(partial(runpy.run_module, program, run_name="__main__", alter_sys=True))


class Handover(BaseException):
    """Leaves the command, so that none of its handlers of errors and signals is the program's."""

    def __init__(self, program: Program) -> None:
        self.program = program
