"""The `onnx-wgpu` command. Its modules import the rest only when a command runs."""

import signal
import sys
import warnings

import typer

from onnx_wgpu.cli import (
    benchmarks,
    chatting,
    devices,
    executing,
    exporting,
    models,
    reports,
    serving,
    tuning,
)
from onnx_wgpu.cli.output import BAD_INPUT, FAILED, complain
from onnx_wgpu.core.errors import Error, InvalidArgumentError

app = typer.Typer(
    help="ONNX operators and models on any GPU, through WebGPU.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    devices.devices,
    benchmarks.bench,
    benchmarks.check,
    tuning.tune,
    reports.report,
    reports.compare,
    models.inspect,
    models.run,
    exporting.export,
):
    app.command()(command)
app.command("exec", context_settings=executing.SETTINGS)(executing.execute)
app.command()(chatting.chat)
app.command()(serving.serve)


@app.callback()
def _prepare(context: typer.Context) -> None:
    if context.invoked_subcommand == "exec":
        return  # The process is its program's.
    # A polite kill is treated as Ctrl-C, so that finished results are kept.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: complain(str(message), "warning")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def main() -> None:
    try:
        app(prog_name="onnx-wgpu")
    except Error as error:
        complain(str(error))
        sys.exit(BAD_INPUT if isinstance(error, InvalidArgumentError) else FAILED)
    except OSError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
    except MemoryError:
        complain("out of memory")
        sys.exit(FAILED)
