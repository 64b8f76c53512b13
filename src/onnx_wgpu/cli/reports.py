"""`report` and `compare`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from onnx_wgpu.cli.destinations import check_destinations, is_chart, is_report
from onnx_wgpu.cli.output import FAILED, complain, figure, grouped, say, table
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

ResultsFile = Annotated[Path, typer.Argument(help="A file that `bench --json` wrote.")]


def report(
    results: ResultsFile,
    output: Annotated[Path, typer.Option("-o", "--output", help="The page.")] = Path("report.html"),
    chart: Annotated[Path | None, typer.Option(help="Write the first chart as SVG too.")] = None,
) -> None:
    """Write results as one self-contained web page."""
    from onnx_wgpu.bench.report import NO_CHARTS, can_draw, render
    from onnx_wgpu.bench.results import Results, write_text

    loaded = Results.load(results)
    check_destinations((output, is_report), (chart, is_chart), read=[results])
    write_text(output, render(loaded))
    say(f"Wrote {output}")
    if chart:
        if not can_draw():
            raise UnsupportedError(NO_CHARTS)
        if not any(case.floor_multiple for case in loaded.cases):
            raise InvalidArgumentError(f"{results} has no times to chart")
        from onnx_wgpu.bench.report.charts import floor_multiples

        write_text(chart, floor_multiples(loaded))
        say(f"Wrote {chart}")


def compare(
    old: ResultsFile,
    new: ResultsFile,
    threshold: Annotated[float, typer.Option(min=0, help="The least change, in percent.")] = 5,
) -> None:
    """Say which cases became faster or slower. Exits with 1 on a regression."""
    from onnx_wgpu.bench import comparison
    from onnx_wgpu.bench.results import Results, geometric_mean

    before, after = Results.load(old), Results.load(new)
    if before.adapter.name != after.adapter.name:
        complain(f"the adapters differ: {before.adapter.name}, {after.adapter.name}", "warning")
    changes = comparison.compare(before, after, threshold / 100)
    rows = (
        [c.op, c.name, figure(c.old_us, 2), figure(c.new_us, 2), figure(c.ratio, 2), c.verdict]
        for c in changes
    )
    table(["case", "old us", "new us", "new / old", "verdict"], grouped(rows))
    say()
    counts = Counter(change.verdict for change in changes)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "No cases")
    if mean := geometric_mean(change.ratio for change in changes):
        say(f"Cold time, new / old: geometric mean {mean.value:.3f}")
    if any(change.is_regression for change in changes):
        raise typer.Exit(FAILED)
