"""The arguments that pick cases, a model or its inputs, which several commands share."""

from collections.abc import Container, Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli.output import BAD_INPUT, complain
from onnx_wgpu.core.discovery import import_plugin
from onnx_wgpu.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from onnx_wgpu.bench.cases.case import Case
    from onnx_wgpu.core.dtypes import Array
    from onnx_wgpu.graph.session import InferenceSession

MAX_WARNINGS = 20


class SuiteName(StrEnum):
    CORE = "core"
    SWEEP = "sweep"
    PATTERNS = "patterns"
    SELF_TEST = "self-test"


Paths = Annotated[
    list[Path] | None,
    typer.Argument(help="Case files, or folders of them. Default: the built-in core suite."),
]
Suite = Annotated[SuiteName | None, typer.Option(help="A built-in suite.", case_sensitive=False)]
Op = Annotated[
    str | None, typer.Option(help="Only this operator; also names it for a file that does not.")
]
Preset = Annotated[str | None, typer.Option(help="Only this preset: smoke, edge, stress or model.")]
Primary = Annotated[bool, typer.Option("--primary", help="Only the cases marked primary.")]
Match = Annotated[str | None, typer.Option(help="Only the cases whose name contains this.")]
Sample = Annotated[int | None, typer.Option(min=1, help="Only this many cases, evenly spread.")]
JsonFile = Annotated[Path | None, typer.Option("--json", help="Write the results to this file.")]
Precision = Annotated[
    str | None,
    typer.Option(metavar="float16", help="Round the operands of float32 products, for speed."),
]
Feeds = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="A model's inputs: FILE.npz, FILE.npy or NAME=FILE.npy."),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", help="For a model's random inputs: AXIS=N, or INPUT=NxM."),
]
LanguageSource = Annotated[str, typer.Argument(help="A folder, or a name on the hub.")]
LanguageFile = Annotated[str | None, typer.Option(help="One of its .onnx or .safetensors files.")]
Quantize = Annotated[int | None, typer.Option(help="Bits for a checkpoint: 8 or 4.")]


def _plug_in(names: list[str] | None) -> list[str] | None:
    for name in names or ():
        import_plugin(name)
    return names


#: They are imported as the arguments are read, so a command need only declare this.
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin", metavar="FILE_OR_MODULE", callback=_plug_in, help="Declares your own operators."
    ),
]


def feeds_for(
    session: "InferenceSession",
    files: list[str] | None,
    sizes: list[str] | None,
    defaults: dict[str, int] | None = None,
) -> dict[str, "Array"]:
    from onnx_wgpu.bench.feeds import complete_feeds, read_feeds

    inputs = session.get_inputs()
    given = read_feeds(files or (), inputs)
    feeds = complete_feeds(inputs, given, sizes or (), defaults)
    note_made_up(feeds, given)
    return feeds


def files_read(
    paths: Iterable[Path] | None, feeds: Iterable[str] | None = None, *, tests: bool = False
) -> list[Path]:
    """Those behind a command's cases, or its models with their weights, and its feeds."""
    from onnx_wgpu.bench.cases.reader import case_files
    from onnx_wgpu.bench.feeds import named_file
    from onnx_wgpu.graph.loading import load_proto, naming
    from onnx_wgpu.graph.loading.external import ExternalData

    files = [file for path in paths or () for file in case_files(path, tests=tests)]
    for model in [file for file in files if file.suffix.lower() == ".onnx" and file.is_file()]:
        with naming(model):
            files += ExternalData(model).files(load_proto(model).graph)
    return files + [named_file(feed)[1] for feed in feeds or ()]


def note_made_up(feeds: Iterable[str], given: Container[str]) -> None:
    if made_up := [name for name in feeds if name not in given]:
        complain(f"random values stand in for {', '.join(made_up)}", "note")


def select(
    paths: list[Path] | None,
    suite: SuiteName | None,
    op: str | None,
    preset: str | None,
    primary: bool,
    match: str | None,
    sample: int | None,
    *,
    tests: bool = False,
) -> tuple[list["Case"], int]:
    """The cases, and how many files or cases could not be read. Prints what is amiss."""
    from onnx_wgpu.bench.cases.reader import Reading, Selection
    from onnx_wgpu.bench.suites import add_suite

    reading = Reading(Selection(op, preset, primary, match, sample))
    for path in paths or ():
        reading.add_path(path, tests=tests)
    if suite or not paths:
        add_suite(reading, suite or SuiteName.CORE)
    for warning in reading.warnings[:MAX_WARNINGS]:
        complain(warning, "warning")
    if len(reading.warnings) > MAX_WARNINGS:
        complain(f"and {len(reading.warnings) - MAX_WARNINGS} more", "warning")
    if reading.foreign_tunables:
        names = ", ".join(sorted(reading.foreign_tunables))
        complain(f"these tunables belong to other shaders and are ignored: {names}", "note")
    for fault in reading.faults:
        complain(fault)
    if not reading.cases:
        if reading.faults:
            raise typer.Exit(BAD_INPUT)
        filtered = op or preset or primary or match
        raise InvalidArgumentError("no case matches the filters" if filtered else "no cases found")
    return reading.selected(), len(reading.faults)
