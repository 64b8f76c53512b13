"""`bench` and `check`."""

import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.destinations import check_destinations, is_results
from onnx_wgpu.cli.output import BAD_INPUT, FAILED, INTERRUPTED, complain, progress
from onnx_wgpu.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from onnx_wgpu.bench.cases.case import Case
    from onnx_wgpu.bench.peers import Peer
    from onnx_wgpu.bench.results import Results
    from onnx_wgpu.bench.runner import Options

#: The results file is rewritten this often, so that even a hard kill loses little.
SAVE_SECONDS = 2

Against = Annotated[
    str, typer.Option(help="Peers to time too: torch,torch-compile,ort-webgpu,ort-cpu.")
]
Untuned = Annotated[bool, typer.Option("--untuned", help="Ignore the stored tunings.")]
Forced = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Force a tunable wherever it is allowed."),
]
SelfTest = Annotated[
    bool,
    typer.Option("--self-test", help="Test every kernel on this GPU, and print a short verdict."),
]


def bench(
    paths: pick.Paths = None,
    suite: pick.Suite = None,
    op: pick.Op = None,
    preset: pick.Preset = None,
    primary: pick.Primary = False,
    match: pick.Match = None,
    sample: pick.Sample = None,
    json: pick.JsonFile = None,
    against: Against = "",
    untuned: Untuned = False,
    forced: Forced = None,
    plugins: pick.Plugins = None,
) -> None:
    """Check cases against the oracle, then time them on the GPU."""
    peers, settings = _peers(against), _settings(forced)
    check_destinations((json, is_results), read=pick.files_read(paths))
    cases, faults = pick.select(paths, suite, op, preset, primary, match, sample)

    from onnx_wgpu.bench.runner import Options

    profiled = any(peer.name == "ort-webgpu" for peer in peers)
    options = Options(use_store=not untuned, forced=settings, pass_per_dispatch=profiled)
    _run(cases, options, peers, json, faults)


def check(
    paths: pick.Paths = None,
    suite: pick.Suite = None,
    op: pick.Op = None,
    preset: pick.Preset = None,
    primary: pick.Primary = False,
    match: pick.Match = None,
    sample: pick.Sample = None,
    json: pick.JsonFile = None,
    untuned: Untuned = False,
    forced: Forced = None,
    self_test: SelfTest = False,
    plugins: pick.Plugins = None,
) -> None:
    """Check cases against the oracle, without timing. Reads test.json files too."""
    settings = _settings(forced)
    if self_test:
        if paths or suite or settings:
            raise InvalidArgumentError("--self-test takes no paths, --suite or --set")
        suite, untuned = pick.SuiteName.SELF_TEST, True
    check_destinations((json, is_results), read=pick.files_read(paths, tests=True))
    cases, faults = pick.select(paths, suite, op, preset, primary, match, sample, tests=True)

    from onnx_wgpu.bench.runner import Options

    options = Options(timed=False, use_store=not untuned, forced=settings)
    _run(cases, options, [], json, faults, is_self_test=self_test)


def _settings(pairs: list[str] | None) -> dict[str, int | str]:
    settings: dict[str, int | str] = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not name or not value:
            raise InvalidArgumentError(f"--set takes NAME=VALUE, not {pair!r}")
        settings[name] = int(value) if value.isdecimal() and len(value) < 20 else value
    return settings


def _peers(against: str) -> list["Peer"]:
    from onnx_wgpu.bench.peers import PEERS, Peer

    peers = []
    for name in dict.fromkeys(against.lower().replace(",", " ").split()):
        if name not in PEERS:
            raise InvalidArgumentError(f"--against: no peer {name!r}; there are {', '.join(PEERS)}")
        if (peer := Peer(name)).is_installed:
            peers.append(peer)
        else:
            complain(f"{name} is left out: {PEERS[name]} is not installed", "warning")
    return peers


def _run(
    cases: Sequence["Case"],
    options: "Options",
    peers: Sequence["Peer"],
    json: Path | None,
    faults: int,
    *,
    is_self_test: bool = False,
) -> None:
    from onnx_wgpu.bench import self_test
    from onnx_wgpu.bench.runner import Runner
    from onnx_wgpu.cli.tables import print_results
    from onnx_wgpu.cli.verdict import print_verdict
    from onnx_wgpu.runtime.device import default_device

    device = default_device()
    if is_self_test:
        cases, device = self_test.prepare(cases, device)
    runner = Runner(device, options)
    results = runner.new_results(shlex.join(["onnx-wgpu", *sys.argv[1:]]))
    labels = [f"{case.op} {case.name}" for case in cases]

    def steps() -> Iterator[None]:
        for result in progress(runner.run(cases), labels, "case"):
            results.cases.append(result)
            yield
        if peers:
            device.executor.release_idle()
        for peer in peers:
            timings = progress(peer.measure(cases), labels, peer.name)
            for result, theirs in zip(results.cases, timings, strict=True):
                result.peers[peer.name] = theirs
                results.versions[peer.name] = peer.version
                yield

    try:
        _save_as_it_goes(steps(), results, json)
    finally:
        if is_self_test:
            print_verdict(results, len(cases))
        else:
            print_results(results, len(cases), faults)
    if not results.complete:
        raise typer.Exit(INTERRUPTED)
    for name, value in runner.unoffered.items():
        complain(f"--set {name}={value} changed nothing: no kernel that ran offers it", "warning")
    if faults or any(result.status != "ok" for result in results.cases):
        raise typer.Exit(BAD_INPUT if faults else FAILED)


def _save_as_it_goes(steps: Iterator[None], results: "Results", json: Path | None) -> None:
    saved = -float("inf")
    try:
        for _ in steps:
            # A pipe or a terminal takes only the final version.
            replaceable = json and (json.is_file() or not json.exists())
            if json and replaceable and time.monotonic() > saved + SAVE_SECONDS:
                results.save(json)
                saved = time.monotonic()
        results.complete = True
    except KeyboardInterrupt:
        complain("interrupted; the finished results are kept", "note")
    if json:
        results.save(json)
