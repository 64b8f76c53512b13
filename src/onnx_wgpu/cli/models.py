"""`inspect` and `run`."""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.destinations import ARCHIVE_COMMENT, check_destinations, is_arrays, is_trace
from onnx_wgpu.cli.output import FAILED, complain, figure, say, table
from onnx_wgpu.core.errors import UnsupportedError

if TYPE_CHECKING:
    from onnx_wgpu.bench.models import Span
    from onnx_wgpu.bench.timing import Feeds, Timing, Unseen
    from onnx_wgpu.core.dtypes import Array
    from onnx_wgpu.graph.support import Refusal

PLACES_LISTED = 3
ModelFile = Annotated[Path, typer.Argument(help="An .onnx file.")]


def inspect(
    model: ModelFile,
    plugins: pick.Plugins = None,
) -> None:
    """Say whether a model is supported, and if not, what is missing. Needs no GPU."""
    from onnx_wgpu.graph.loading import load_proto, naming, read_model
    from onnx_wgpu.graph.ordering import pruned
    from onnx_wgpu.graph.support import refusals

    with naming(model):
        proto = load_proto(model)
        loaded = read_model(proto, model)
    graph = pruned(loaded.graph, loaded.graph.outputs)
    weights = sum(data.nbytes for data in graph.constants.values())
    opsets = ", ".join(f"{domain or 'ai.onnx'} {n}" for domain, n in graph.opsets.items())
    say(f"{len(graph.nodes)} nodes, {weights / 1e6:.1f} MB of weights, opsets: {opsets}")
    counts = Counter(node.op for node in graph.nodes)
    say(", ".join(f"{op} {count}" for op, count in sorted(counts.items())))
    say()
    arguments = [("input", arg) for arg in loaded.inputs.values()]
    arguments += [("output", arg) for arg in loaded.outputs]
    rows = [[kind, arg.name, arg.type, str(arg.shape)] for kind, arg in arguments]
    table(["", "name", "type", "shape"], rows, 4)
    say()
    refused = refusals(graph, proto)
    _print_refusals(refused)
    say(f"Not supported: {len(refused)} of the nodes cannot run." if refused else "Supported.")
    if refused:
        raise typer.Exit(FAILED)


def _print_refusals(refused: Sequence["Refusal"]) -> None:
    places: dict[tuple[str, str], list[str]] = {}
    for refusal in refused:
        places.setdefault((refusal.node.full_op, refusal.reason), []).append(refusal.place)
    for (op, reason), own in sorted(places.items()):
        say(f"{op}, {len(own)} {'node' if len(own) == 1 else 'nodes'}: {reason}")
        more = len(own) - PLACES_LISTED
        say("  " + "; ".join(own[:PLACES_LISTED]) + f"; and {more} more" * (more > 0))


def run(
    model: ModelFile,
    inputs: pick.Feeds = None,
    size: pick.Sizes = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(help="Also time unseen sizes: AXIS=LOW..HIGH, or AXIS=LOW..HIGH:STEP."),
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=10_000, help="How many sizes --vary tries.")
    ] = 20,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the outputs to this .npz file.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Show GPU time by node.")] = False,
    trace: Annotated[
        Path | None,
        typer.Option(help="Where --profile writes its Perfetto trace. Default: NAME.trace.json."),
    ] = None,
    against: Annotated[
        list[str] | None, typer.Option(help="Also time and compare: ort-webgpu, ort-cpu.")
    ] = None,
    fuse: Annotated[bool, typer.Option(help="Fuse nodes into one another.")] = True,
    precision: pick.Precision = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to time for.")] = 1,
    plugins: pick.Plugins = None,
) -> None:
    """Run a model on given or random inputs, and time it from NumPy to NumPy."""
    from onnx_wgpu.bench import models, variation
    from onnx_wgpu.bench.peers.ort_model import check_peer, run_peer
    from onnx_wgpu.bench.results import write_text
    from onnx_wgpu.bench.timing import time_session
    from onnx_wgpu.graph.session import InferenceSession, refuse_sequences
    from onnx_wgpu.runtime.device import default_device

    peers = [peer.strip() for listed in against or () for peer in listed.split(",")]
    for peer in peers:
        check_peer(peer)
    session = InferenceSession(model, fuse=fuse, precision=precision)
    refuse_sequences(session)
    names = [arg.name for arg in session.get_outputs()]
    trace = trace or (Path(f"{model.stem}.trace.json") if profile else None)
    if output or trace:
        destinations = (output, partial(is_arrays, names)), (trace, is_trace)
        check_destinations(*destinations, read=pick.files_read([model], inputs))
    variations = variation.read_variations(vary or (), session.get_inputs())
    feeds = pick.feeds_for(session, inputs, size, variation.middles(variations))
    outputs = session.run(None, feeds)
    unseen = variation.unseen_feeds(session.get_inputs(), feeds, variations, count)
    named = dict(zip(names, outputs, strict=True))
    if output:
        _write_arrays(output, named)
    rows = [[name, array.dtype.name, str(list(array.shape))] for name, array in named.items()]
    table(["output", "type", "shape"], rows, 3)
    ours = time_session(lambda: session, feeds, unseen, seconds, least=1)
    say()
    say(f"{figure(ours.milliseconds, 2)} ms a run on {default_device().name}")
    if unseen:
        _print_unseen(ours)
    if trace:
        spans = models.LoadedModel(session, feeds, default_device()).profile()
        _print_profile(spans)
        write_text(trace, json.dumps(models.trace_events(spans)))
        say(f"Open {trace} in Perfetto.")
    if peers:
        rivals = {peer: partial(run_peer, peer, model) for peer in peers}
        if precision:  # Beside it, what the rounding alone costs and gains.
            exact = partial(InferenceSession, model, fuse=fuse)
            rivals["ours-float32"] = partial(time_session, exact, least=1)
        _compare(rivals, feeds, unseen, seconds, ours)


def _write_arrays(path: Path, arrays: Mapping[str, "Array"]) -> None:
    """Not `numpy.savez`, which takes some names for its own options."""
    import numpy as np

    from onnx_wgpu.core.dtypes import as_dtype
    from onnx_wgpu.core.files import write_atomically

    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.comment = ARCHIVE_COMMENT
        for name, array in arrays.items():
            if array.dtype.isbuiltin != 1:  # The format has no bfloat16 or int4.
                array = array.astype(np.float32 if as_dtype(array.dtype).is_float else np.int8)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
    write_atomically(path, data.getvalue())


def _print_unseen(timing: "Timing") -> None:
    worst = timing.unseen_worst
    say(
        f"{figure(timing.unseen_mean, 2)} ms on average at {len(timing.unseen)} unseen sizes; "
        f"the worst took {figure(worst.milliseconds, 2)} ms, at {worst.label}"
    )
    rows = [[run.label, reason] for run in timing.unseen for reason in run.traces]
    if rows:
        say()
        table(["traced again at", "because of"], rows, 2)
    else:
        say("None of them was traced again.")


def _print_profile(spans: Sequence["Span"]) -> None:
    by_node: dict[str, list[Span]] = {}
    for span in spans:
        by_node.setdefault(span.node, []).append(span)
    times = {node: sum(span.microseconds for span in own) for node, own in by_node.items()}
    total, rows = sum(times.values()), []
    for node in sorted(times, key=times.__getitem__, reverse=True):
        kernels = "+".join(dict.fromkeys(span.variant for span in by_node[node]))
        rows.append([node, kernels, figure(times[node]), figure(100 * times[node] / (total or 1))])
    say()
    table(["node, with what is fused into it", "kernels", "GPU us", "%"], rows, 2)
    say(f"{figure(total)} us in {len(spans)} dispatches, each timed in a pass of its own.")


def _compare(
    peers: Mapping[str, Callable[["Feeds", "Unseen", float], "Timing"]],
    feeds: "Feeds",
    unseen: "Unseen",
    seconds: float,
    ours: "Timing",
) -> None:
    def beside(theirs: float, own: float) -> list[str]:
        return [figure(theirs, 2), figure(theirs / own, 2)]

    rows = []
    for peer, measure in peers.items():
        try:
            theirs = measure(feeds, unseen, seconds)
        except UnsupportedError as error:
            complain(str(error))
            continue
        row = [peer, *beside(theirs.milliseconds, ours.milliseconds)]
        if unseen:
            row += beside(theirs.unseen_mean, ours.unseen_mean)
            row.append(figure(theirs.unseen_worst.milliseconds, 2))
        rows.append([*row, f"{ours.difference(theirs):.1e}"])
    if rows:
        more = ["unseen ms", "times ours", "worst ms"] if unseen else []
        say()
        table(["peer", "ms", "times ours", *more, "difference / largest value"], rows)
    if len(rows) < len(peers):
        raise typer.Exit(FAILED)
