"""`export`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.output import BAD_INPUT, complain, say
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    from onnx_wgpu.export.capture import Capture, Suite

MAX_NOTES = 3
#: The flags that each kind of source takes.
_FLAGS = {
    ".onnx files": ("--input", "--size", "--fix"),
    "language models": ("--context", "--quantize"),
    "case files": ("--case", "--op", "--preset", "--primary", "--match", "--sample"),
}


def export(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="An .onnx file, a model's folder or name on the hub, or case files."),
    ] = None,
    inputs: pick.Feeds = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            help="AXIS=N or INPUT=NxM, where N may be 1..512 or 32..640:32; or AXIS=AXIS."
        ),
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE makes an input a constant.")
    ] = None,
    file: Annotated[str | None, typer.Option(help="One of a folder's or the hub's files.")] = None,
    context: Annotated[
        int | None, typer.Option(help="A language model's most tokens. By default up to 4096.")
    ] = None,
    quantize: Annotated[int | None, typer.Option(help="Bits for a checkpoint: 8 or 4.")] = None,
    case: Annotated[str | None, typer.Option(help="The case's name, or a part of it.")] = None,
    suite: pick.Suite = None,
    op: pick.Op = None,
    preset: pick.Preset = None,
    primary: pick.Primary = False,
    match: pick.Match = None,
    sample: pick.Sample = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export.")] = False,
    plugins: pick.Plugins = None,
) -> None:
    """Write a model or cases as WGSL, with a module and a page that run it in a browser."""
    from onnx_wgpu.export.capture import Capture
    from onnx_wgpu.export.decoder import capture_language_model
    from onnx_wgpu.export.folder import check_target, write_export
    from onnx_wgpu.export.targets import lowest
    from onnx_wgpu.language.files import text_files
    from onnx_wgpu.language.model import LanguageModel, parts_of
    from onnx_wgpu.language.other_models import find_other_model
    from onnx_wgpu.language.sources import is_language_model

    check_target(output, overwrite=force)
    if not sources and not suite:
        raise InvalidArgumentError("name a model or a case file, or give --suite core")
    filters = op, preset, primary, match, sample
    given: list[list[object]] = [[inputs, size, fix], [context, quantize], [case, *filters]]
    shaping = inputs or [], size or [], fix or []
    paths = list(map(Path, sources or ()))
    models = [x for x in sources or () if x.lower().endswith(".onnx") or is_language_model(x)]
    if models and (suite or len(paths) > 1):
        raise InvalidArgumentError(f"{models[0]} is a model, so it must be exported alone")
    is_repository = models and paths[0].suffix.lower() != ".onnx"
    if file and not is_repository:
        raise InvalidArgumentError("--file is for a model's folder, or its name on the hub")

    captured: Capture | Suite
    if not models:
        _check_flags("case files", given)
        captured = _cases(paths, suite, case, *filters)
    elif not is_repository:
        _check_flags(".onnx files", given)
        captured = _model(paths[0].stem, paths[0], *shaping)
    elif not (context or quantize) and (
        found := find_other_model(models[0], file, even_a_decoder=bool(file and any(shaping)))
    ):
        _check_flags(".onnx files", given)
        captured = _model(paths[0].absolute().name, found, *shaping, text_files(found))
        paths = [found]
    else:
        _check_flags("language models", given)
        model = LanguageModel(models[0], file=file, context=context, quantize=quantize)
        captured = capture_language_model(paths[0].absolute().name, model, context)
        paths = [parts_of(model)[0].path]
    read = pick.files_read(paths, [*(inputs or ()), *(fix or ())], tests=True)
    written = write_export(captured, output, overwrite=force, read=read)
    for note in [note for x in captured.programs.values() for note in lowest(x).notes][:MAX_NOTES]:
        complain(f"a page will refuse some sizes, such as {note}", "note")
    if isinstance(captured, Capture) and any(() not in x for x in captured.programs.values()):
        complain(
            "one of its kernels needs subgroups, so a browser without them will refuse it", "note"
        )
    say(f"Wrote {written.shaders} shaders and {written.weight_bytes / 1e6:.1f} MB to {output}.")
    if written.has_test_page:
        say("To run them, serve that folder (python -m http.server) and open it in a browser.")
    else:
        say("Its index.html is yours, so the test page is left out.")


def _check_flags(kind: str, given: list[list[object]]) -> None:
    for (other, flags), values in zip(_FLAGS.items(), given, strict=True):
        for flag, value in zip(flags, values, strict=True):
            if other != kind and value not in (None, []) and value is not False:
                raise InvalidArgumentError(f"{flag} is for {other}, not for {kind}")


def _model(
    name: str,
    path: Path,
    files: list[str],
    sizes: list[str],
    fixes: list[str],
    companions: Sequence[Path] = (),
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
        feeds = complete_feeds(inputs, given, sample, hint=", where N may be a range LOW..HIGH")
        feeds |= {name: np.full_like(feeds[name], x) for name, x in fixed.items() if not x.ndim}
        if not errors:
            pick.note_made_up(feeds, given | fixed)
        try:
            varied = variation(inputs, feeds, ranges, list(fixed))
            return capture_model(name, session, feeds, varied, companions)
        except InvalidArgumentError as error:
            errors.append(error)
    raise errors[0]


def _cases(
    paths: list[Path],
    suite: pick.SuiteName | None,
    case: str | None,
    op: str | None,
    preset: str | None,
    primary: bool,
    match: str | None,
    sample: int | None,
) -> "Capture | Suite":
    """One case gets a module, as a model does. Several get the page that tests them."""
    from onnx_wgpu.bench.execution import apply_case
    from onnx_wgpu.cli.suite_page import capture_suite
    from onnx_wgpu.export.capture import capture_operator

    if case and match:
        raise InvalidArgumentError("--case picks one case and --match several; give one of them")
    filters = op, preset, primary, case or match, sample
    cases, has_faults = pick.select(paths, suite, *filters, tests=True)
    if has_faults:
        raise typer.Exit(BAD_INPUT)
    if not case and (suite or match or len(cases) > 1):
        return capture_suite(cases)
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
    )
