"""`export`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.output import BAD_INPUT, complain, say
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.hardware import LAPTOP

if TYPE_CHECKING:
    from onnx_wgpu.core.capabilities import Capabilities
    from onnx_wgpu.export.capture import Capture

MAX_NOTES = 3
#: The flags that each kind of source takes.
_FLAGS = {
    ".onnx files": ("--input", "--size", "--fix"),
    "language models": ("--file", "--context", "--quantize"),
    "case files": ("--case", "--op"),
}


def export(
    source: Annotated[
        str,
        typer.Argument(help="An .onnx file, a language model's folder or name, or a case file."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    inputs: pick.Feeds = None,
    size: Annotated[
        list[str] | None,
        typer.Option(help="AXIS=N or INPUT=NxM, where N may be a range, as 1..512; or AXIS=AXIS."),
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE makes an input a constant.")
    ] = None,
    file: Annotated[str | None, typer.Option(help="One of a language model's files.")] = None,
    context: Annotated[
        int | None, typer.Option(help="A language model's most tokens. By default up to 4096.")
    ] = None,
    quantize: Annotated[int | None, typer.Option(help="Bits for a checkpoint: 8 or 4.")] = None,
    case: Annotated[str | None, typer.Option(help="The case's name, or a part of it.")] = None,
    op: pick.Op = None,
    subgroups: Annotated[bool, typer.Option("--subgroups", help="Allow subgroups.")] = False,
    f16: Annotated[
        bool, typer.Option("--f16", help="Allow shader-f16. No kernel needs it at present.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export.")] = False,
    plugins: pick.Plugins = None,
) -> None:
    """Write a model or a case as WGSL, with a module and a page that run it in a browser."""
    from onnx_wgpu.core.capabilities import Capabilities
    from onnx_wgpu.export.decoder import capture_language_model
    from onnx_wgpu.export.folder import check_target, write_export
    from onnx_wgpu.language.model import LanguageModel, parts_of
    from onnx_wgpu.language.sources import is_language_model

    check_target(output, overwrite=force)
    capabilities = Capabilities(subgroups=subgroups, hardware=LAPTOP)
    given: list[list[object]] = [[inputs, size, fix], [file, context, quantize], [case, op]]
    path = Path(source)
    if path.suffix.lower() == ".onnx":
        _check_flags(".onnx files", given)
        captured = _model(path, inputs or [], size or [], fix or [], capabilities)
    elif is_language_model(source):
        _check_flags("language models", given)
        model = LanguageModel(source, file=file, context=context, quantize=quantize)
        captured = capture_language_model(path.absolute().name, model, context, capabilities)
        path = parts_of(model)[0].path
    else:
        _check_flags("case files", given)
        captured = _case(path, case, op, capabilities)
    read = pick.files_read([path], [*(inputs or ()), *(fix or ())], tests=True)
    written = write_export(captured, capabilities, output, overwrite=force, read=read)
    for note in [note for each in captured.programs.values() for note in each.notes][:MAX_NOTES]:
        complain(f"a page will refuse some sizes, such as {note}", "note")
    say(f"Wrote {written.shaders} shaders and {written.weight_bytes / 1e6:.1f} MB to {output}.")
    if written.has_test_page:
        say("To run them, serve that folder (python -m http.server) and open it in a browser.")
    else:
        say("Its index.html is yours, so the test page is left out.")


def _check_flags(kind: str, given: list[list[object]]) -> None:
    for (other, flags), values in zip(_FLAGS.items(), given, strict=True):
        for flag, value in zip(flags, values, strict=True):
            if other != kind and value not in (None, []):
                raise InvalidArgumentError(f"{flag} is for {other}, not for {kind}")


def _model(
    path: Path, files: list[str], sizes: list[str], fixes: list[str], capabilities: "Capabilities"
) -> "Capture":
    import numpy as np

    from onnx_wgpu.bench.feeds import complete_feeds, read_feeds
    from onnx_wgpu.cli.ranges import read_fixed, read_ranges, sample_sizes, tied, variation
    from onnx_wgpu.export.capture import capture_model
    from onnx_wgpu.graph.session import InferenceSession

    session = InferenceSession(path)
    inputs, sizes = tied(session.get_inputs(), sizes)
    ranges, fixed = read_ranges(inputs, sizes), read_fixed(inputs, fixes)
    given = read_feeds(files, inputs) | {name: x for name, x in fixed.items() if x.ndim}
    errors: list[InvalidArgumentError] = []
    for sample in sample_sizes(inputs, sizes, given):
        feeds = complete_feeds(inputs, given, sample, suggested="N or a range LOW..HIGH")
        feeds |= {name: np.full_like(feeds[name], x) for name, x in fixed.items() if not x.ndim}
        if not errors:
            pick.note_made_up(feeds, given | fixed)
        try:
            varied = variation(inputs, feeds, ranges, list(fixed))
            return capture_model(path.stem, session, feeds, capabilities, varied)
        except InvalidArgumentError as error:
            errors.append(error)
    raise errors[0]


def _case(path: Path, case: str | None, op: str | None, capabilities: "Capabilities") -> "Capture":
    from onnx_wgpu.bench.execution import apply_case
    from onnx_wgpu.export.capture import capture_operator

    cases, has_faults = pick.select([path], None, op, None, False, case, None, tests=True)
    if has_faults:
        raise typer.Exit(BAD_INPUT)
    cases = [found for found in cases if found.name == case] or cases
    if len(cases) > 1:
        names = ", ".join(found.name for found in cases[:5]) + ", ..." * (len(cases) > 5)
        raise InvalidArgumentError(f"{len(cases)} cases match; pick one with --case: {names}")
    (chosen,) = cases
    if chosen.unsupported:
        raise UnsupportedError(chosen.unsupported)
    return capture_operator(
        f"{chosen.op} {chosen.name}",
        partial(apply_case, chosen),
        {operand.name: chosen.values(operand) for operand in chosen.inputs if operand},
        [operand.name if operand else None for operand in chosen.outputs],
        capabilities,
    )
