"""`tune`."""

import json as json_format
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.destinations import check_destinations, is_results
from onnx_wgpu.cli.hardware import calibrated
from onnx_wgpu.cli.output import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    complain,
    figure,
    grouped,
    progress,
    say,
    table,
)
from onnx_wgpu.core.errors import Error

if TYPE_CHECKING:
    from onnx_wgpu.bench.cases.case import Case
    from onnx_wgpu.bench.tuner import Outcome

CASE_SECONDS, MODEL_SECONDS = 3, 60


def tune(
    paths: pick.Paths = None,
    suite: pick.Suite = None,
    op: pick.Op = None,
    preset: pick.Preset = None,
    primary: pick.Primary = False,
    match: pick.Match = None,
    sample: pick.Sample = None,
    json: pick.JsonFile = None,
    budget: Annotated[
        float | None,
        typer.Option(min=0, help="Seconds of search: 3 for each case, or 60 for each model."),
    ] = None,
    inputs: pick.Feeds = None,
    size: pick.Sizes = None,
    plugins: pick.Plugins = None,
) -> None:
    """Measure this adapter, find faster settings for it, and store them for ordinary calls.

    The paths may also be .onnx models, with their inputs given as for `run`.
    """
    check_destinations((json, is_results), read=pick.files_read(paths, inputs))
    models = [path for path in paths or () if path.suffix.lower() == ".onnx"]
    files = [path for path in paths or () if path not in models]
    cases: list[Case] = []
    faults = 0
    if files or suite or not models:
        cases, faults = pick.select(files, suite, op, preset, primary, match, sample)

    from onnx_wgpu.bench import tuner
    from onnx_wgpu.bench.models import LoadedModel
    from onnx_wgpu.bench.results import write_text
    from onnx_wgpu.graph.session import InferenceSession
    from onnx_wgpu.runtime import tuning_store
    from onnx_wgpu.runtime.device import default_device

    device = default_device()
    outcomes: list[Outcome] = []
    labels = [f"{case.op} {case.name}" for case in cases]
    stopped: Error | None = None
    try:
        device = calibrated(device)
        tuned = tuner.tune(cases, device, CASE_SECONDS if budget is None else budget)
        outcomes.extend(progress(tuned, labels, "tune"))
        for path in models:
            session = InferenceSession(path, device=device)
            loaded = LoadedModel(session, pick.feeds_for(session, inputs, size), device)
            seconds = MODEL_SECONDS if budget is None else budget
            outcomes.append(tuner.tune_model(loaded, path, device, seconds))
    except KeyboardInterrupt:
        complain("interrupted; the winners so far are stored", "note")
    except Error as error:
        if not outcomes:
            raise
        stopped = error  # The trials so far may have taken minutes, so they are reported first.

    headings = ["case", "winner", "tried", "default us", "best us"]
    table(headings, grouped(map(_row, outcomes)), 2)
    say()
    _print_problems(outcomes)
    stored = sum(outcome.stored for outcome in outcomes)
    total = len(cases) + len(models)
    say(f"{stored} of {total} cases have a winner in {tuning_store.folder(device.identity)}")
    if json:
        entries = [outcome.model_dump() for outcome in outcomes]
        hardware = device.executor.capabilities.hardware._asdict()
        document = {"adapter": device.identity, "hardware": hardware, "cases": entries}
        write_text(json, json_format.dumps(document, indent=1))
    if stopped:
        raise stopped
    if len(outcomes) < total:
        raise typer.Exit(INTERRUPTED)
    if faults or any(outcome.failure for outcome in outcomes):
        raise typer.Exit(BAD_INPUT if faults else FAILED)


def _spelled(overrides: dict[str, dict[str, int | str]]) -> str:
    return " ".join(f"{k}={v}" for settings in overrides.values() for k, v in settings.items())


def _row(outcome: "Outcome") -> list[str]:
    winner = "failed" if outcome.failure else _spelled(outcome.winner) or "default"
    times = figure(outcome.default_us, 2), figure(outcome.best_us, 2)
    return [outcome.op, outcome.name, winner, str(len(outcome.trials)), *times]


def _print_problems(outcomes: list["Outcome"]) -> None:
    for outcome in outcomes:
        where = f"{outcome.source}: case {outcome.name!r}"
        if outcome.failure:
            say(f"failed: {where}: {outcome.failure}")
        for trial in outcome.trials[1:]:
            if trial.rejected:
                say(f"rejected: {where}: {_spelled(trial.overrides)}: {trial.rejected}")
    if sizes := sorted({size for outcome in outcomes for size in outcome.unusable_workgroup_sizes}):
        say(f"WORKGROUP_SIZE {sizes} was left out for the kernels that do not offer it.")
    if settings := dict.fromkeys(x for outcome in outcomes for x in outcome.unusable_settings):
        say(f"Left out, since no kernel offers them: {', '.join(settings)}.")
